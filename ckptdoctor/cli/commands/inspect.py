import os
from typing import Annotated

import typer

from ckptdoctor.cli.flags import Run, judging

MOST_IN_FULL = 3  # files; in a longer list, a healthy one takes a line


@judging
def command(
    run: Run,
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files or folders.")],
    tensors: Annotated[bool, typer.Option("--tensors", help="List keys and shapes.")] = False,
    deep: Annotated[bool, typer.Option("--deep", help="Read everything; check the CRCs.")] = False,
    sha256: Annotated[
        str | None, typer.Option(metavar="HEX", help="The hash that the file should have.")
    ] = None,
    matrix: Annotated[
        bool, typer.Option("--matrix", help="Draw a grid of files by torch releases.")
    ] = False,
) -> None:
    """Say whether files load in an environment, and why not."""
    from ckptdoctor.diagnosis.judge import Judge
    from ckptdoctor.diagnosis.options import Depth
    from ckptdoctor.operations.inspection import each_report

    depth, judge = Depth(tensors, deep, sha256), Judge(run.options)
    reports = map(run.shown, each_report(paths, judge, depth))
    if run.as_json:
        from ckptdoctor.report import as_json

        done = list(reports)
        as_json.emit(targets=judge.labels, files=[as_json.of_file(f, run.invocation) for f in done])
        raise run.exit(done)

    from ckptdoctor.report import files
    from ckptdoctor.report.terminal import Terminal

    out, done = Terminal(), []
    is_many = len(paths) > MOST_IN_FULL or any(map(os.path.isdir, paths))
    for report in reports:
        done.append(report)
        if not matrix or report.survey is None:
            files.show(out, report, run.invocation, brief=is_many)
    if matrix:
        files.show_matrix(out, done)
    files.show_summary(out, done, judge.labels, run.invocation)
    raise run.exit(done)
