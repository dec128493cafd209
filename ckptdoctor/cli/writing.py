"""What `convert` and `repair` share: their flags, the progress bar and the exit code."""

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from ckptdoctor.cli import exits, signals
from ckptdoctor.cli.flags import Run
from ckptdoctor.report.terminal import Terminal
from ckptdoctor.runtime.wording import printable

if TYPE_CHECKING:
    from ckptdoctor.conversion.changes import Requests
    from ckptdoctor.conversion.outcome import WriteOptions
    from ckptdoctor.conversion.publishing import Progress
    from ckptdoctor.operations.routing import Destination

LONG_WORK = 200_000_000  # bytes

Paths = Annotated[list[str], typer.Argument(metavar="PATH...", help="Files or folders.")]
Output = Annotated[str | None, typer.Option("-o", "--output", metavar="FILE", help="The result.")]
OutDir = Annotated[
    str | None, typer.Option("--out-dir", metavar="DIR", help="A folder for the results.")
]
InPlace = Annotated[bool, typer.Option("--in-place", help="Replace the file, and keep a backup.")]
NoBackup = Annotated[bool, typer.Option("--no-backup", help="With --in-place, keep no backup.")]
Force = Annotated[bool, typer.Option("--force", help="Replace an output that exists.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the plan and the space it needs.")]
Verify = Annotated[
    bool, typer.Option("--verify", help="Really load the result. This runs the file.")
]
DropExtras = Annotated[
    bool,
    typer.Option(
        "--drop-extras",
        help="Leave out other members or trailing bytes that the result can't hold.",
    ),
]
Salvage = Annotated[bool, typer.Option("--salvage", help="Keep the whole tensors of a cut file.")]


@contextlib.contextmanager
def _progress_bar() -> Iterator["Progress | None"]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.TextColumn("{task.description}", markup=False), progress.BarColumn()
    bar = progress.Progress(
        *columns, progress.DownloadColumn(), console=Console(stderr=True), transient=True
    )
    task = bar.add_task("")

    def advance(name: str, done: int, total: int) -> None:
        if total >= LONG_WORK:
            bar.update(task, description=printable(name), completed=done, total=total)
            bar.start() if done < total else bar.stop()

    try:
        yield advance
    finally:
        bar.stop()


def carry_out(
    run: Run,
    paths: list[str],
    destination: "Destination",
    requests: "Requests",
    write_options: "WriteOptions",
) -> None:
    from ckptdoctor.conversion.outcome import REFUSED
    from ckptdoctor.diagnosis.judge import Judge
    from ckptdoctor.operations.converting import Conversion
    from ckptdoctor.report import as_json, outcomes, passed_over

    signals.exit_cleanly()
    judge, done = Judge(run.options), []
    work = Conversion(paths, destination, judge, requests, write_options)
    with _progress_bar() as progress:
        if run.as_json:
            done = list(work.outcomes(progress))
            as_json.emit(
                targets=judge.labels,
                dry_run=write_options.dry_run,
                files=[outcomes.json_of(outcome, run.invocation) for outcome in done],
                passed_over=passed_over.json_of(work.passed_over),
            )
        else:
            out = Terminal()
            for outcome in work.outcomes(progress):
                done.append(outcome)
                outcomes.show(out, outcome, run.invocation, write_options.dry_run)
            passed_over.show(out, work.passed_over)
            outcomes.show_summary(out, done, judge.labels, write_options.dry_run)
    code = run.exit(outcome.report for outcome in done).exit_code
    is_refused = any(outcome.status == REFUSED for outcome in done)
    raise typer.Exit(exits.PROBLEM if is_refused and code != exits.USAGE else code)
