import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from ckptdoctor.cli import exits
from ckptdoctor.cli.flags import Run, judging
from ckptdoctor.diagnosis.options import Depth
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.model.errors import UsageError
from ckptdoctor.report.terminal import Terminal

if TYPE_CHECKING:
    from ckptdoctor.operations.inspection import Inspection

MOST_IN_FULL = 3  # files; in a longer list, a healthy one takes a line


def _print_json(run: Run, reports: Iterable[FileReport], work: "Inspection", lines: bool) -> None:
    from ckptdoctor.report import as_json, passed_over, summary_json

    files = (summary_json.file_fields(file, run.invocation) for file in reports)
    if lines:
        for file in files:
            as_json.emit(**file)
        if work.passed_over:  # each line of the output is a file's verdict
            passed_over.show(Terminal(sys.stderr), work.passed_over)
        return
    baseline = {"baseline": work.baseline_labels} if work.baseline_labels else {}
    listed, summary = list(files), summary_json.summary_fields(work.summary)
    as_json.emit(
        targets=work.judge.labels,
        **baseline,
        files=listed,
        passed_over=passed_over.json_of(work.passed_over),
        summary=summary,
    )


def _print_text(
    run: Run, reports: Iterable[FileReport], work: "Inspection", matrix: bool, brief: bool
) -> None:
    from ckptdoctor.diagnosis.summary import Summary
    from ckptdoctor.report import files, folding, passed_over, summary_text

    out, in_matrix, summary = Terminal(), [], Summary()
    for each in map(folding.Folded, reports) if matrix else folding.folded(reports):
        summary.add(each.report)
        if matrix and each.report.survey:
            in_matrix.append(each.report)
        else:
            files.show(out, each.report, run.invocation, brief, each.healthy_parts)
    files.show_matrix(out, in_matrix)
    passed_over.show(out, work.passed_over)
    summary_text.show(out, summary, work.judge.labels, work.baseline_labels, run.invocation)


@judging
def command(
    run: Run,
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Files, folders, URLs or prefixes.")
    ],
    tensors: Annotated[bool, typer.Option("--tensors", help="List keys and shapes.")] = False,
    deep: Annotated[bool, typer.Option("--deep", help="Read everything; check the CRCs.")] = False,
    values: Annotated[
        bool, typer.Option("--values", help="Read the numbers; find NaN and zeroed weights.")
    ] = False,
    sha256: Annotated[
        str | None, typer.Option(metavar="HEX", help="The hash that the file should have.")
    ] = None,
    matrix: Annotated[
        bool, typer.Option("--matrix", help="Draw a grid of files by torch releases.")
    ] = False,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="SPEC|PY", help="The environment before an upgrade. Only new faults exit 1."
        ),
    ] = None,
    jsonl: Annotated[
        bool, typer.Option("--jsonl", help="Print a line of JSON for each file, as it is done.")
    ] = False,
    jobs: Annotated[
        int | None,
        typer.Option("--jobs", "-j", metavar="N", help="Files at once. Default: one per core."),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Read the files on a Dask cluster.")
    ] = None,
) -> None:
    """Say whether files load in an environment, and why not."""
    from ckptdoctor.diagnosis.targets import Targets

    if jsonl and run.as_json:
        raise UsageError("--json and --jsonl exclude each other")
    depth, asked = Depth(tensors, deep, sha256, values), Targets(run.options)

    from ckptdoctor.diagnosis.baseline import counted
    from ckptdoctor.diagnosis.judge import Judge
    from ckptdoctor.operations.inspection import Inspection
    from ckptdoctor.report.progress import tracked

    work = Inspection(paths, Judge(run.options, asked), depth, baseline, run.ignored)
    codes = set()

    def shown(reports: Iterable[FileReport]) -> Iterator[FileReport]:
        for report in reports:
            codes.add(exits.code_for(counted(report), run.ignored))
            yield run.shown(report)

    with contextlib.ExitStack() as stack:
        executor = None
        if scheduler is not None:
            from ckptdoctor.diagnosis import cluster

            executor = stack.enter_context(cluster.connected(scheduler))
            jobs = (executor.threads or None) if jobs is None else jobs
        reports = stack.enter_context(contextlib.closing(work.reports(jobs, executor)))
        watched = tracked(shown(reports), len(work.paths), not run.as_json, by_reads=values)
        stack.callback(watched.close)
        if jsonl or run.as_json:
            _print_json(run, watched, work, jsonl)
        else:
            brief = len(work.paths) > MOST_IN_FULL or any(map(os.path.isdir, paths))
            _print_text(run, watched, work, matrix, brief)
    gravest_first = (exits.USAGE, exits.PROBLEM, exits.UNKNOWN)
    raise typer.Exit(next((code for code in gravest_first if code in codes), exits.FINE))
