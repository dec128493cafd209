"""What `convert` and `repair` share: their flags, the progress bar and the exit code."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from ckptdoctor.cli import exits
from ckptdoctor.cli.flags import Run
from ckptdoctor.report.text import printable

if TYPE_CHECKING:
    from ckptdoctor.conversion.changes import Requests
    from ckptdoctor.conversion.job import Manner
    from ckptdoctor.conversion.publishing import Progress
    from ckptdoctor.operations.converting import Destination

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
    run: Run, paths: list[str], destination: "Destination", requests: "Requests", manner: "Manner"
) -> None:
    from ckptdoctor.conversion.job import REFUSED
    from ckptdoctor.diagnosis.judge import Judge
    from ckptdoctor.operations.converting import each_outcome
    from ckptdoctor.report import as_json, outcomes

    # An exit, unlike the default, removes the temporary file.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    judge, done = Judge(run.options), []
    with _progress_bar() as progress:
        results = each_outcome(paths, destination, judge, requests, manner, progress)
        if run.as_json:
            done = list(results)
            files = [outcomes.json_of(outcome, run.invocation) for outcome in done]
            as_json.emit(targets=judge.labels, dry_run=manner.dry_run, files=files)
        else:
            from ckptdoctor.report.terminal import Terminal

            out = Terminal()
            for outcome in results:
                done.append(outcome)
                outcomes.show(out, outcome, run.invocation, manner.dry_run)
            outcomes.show_summary(out, done, judge.labels, manner.dry_run)
    code = run.exit(outcome.report for outcome in done).exit_code
    is_refused = any(outcome.status == REFUSED for outcome in done)
    raise typer.Exit(exits.PROBLEM if is_refused and code != exits.USAGE else code)
