import sys
from typing import Annotated

import typer

from ckptdoctor.cli import exits
from ckptdoctor.cli.flags import Run, judging
from ckptdoctor.model.findings import Verdict
from ckptdoctor.report.terminal import Terminal

CODES = {Verdict.LOADS: exits.FINE, Verdict.UNKNOWN: exits.UNKNOWN}


@judging
def command(
    run: Run,
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files or folders.")],
    given: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="NAME", help="A further distribution to pin. Repeats."),
    ] = None,
) -> None:
    """Print the requirements of an environment that loads the files. --target holds parts fixed."""
    from ckptdoctor.operations.pinning import find_pins
    from ckptdoctor.report import as_json, passed_over, pins

    found = find_pins(paths, run.options, given or ())
    if run.as_json:
        as_json.emit(**pins.fields(found, run.invocation))
    else:
        show = pins.show_requirements if found.lines else pins.show_failure
        # Without pins, nothing goes where the requirements would be saved.
        show(Terminal(None if found.lines else sys.stderr), found, run.invocation)
        passed_over.show(Terminal(sys.stderr), found.passed_over)
    if any(misfit.report.is_unreadable for misfit in found.misfits):
        raise typer.Exit(exits.USAGE)
    raise typer.Exit(CODES.get(found.verdict, exits.PROBLEM))
