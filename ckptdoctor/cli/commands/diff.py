from typing import Annotated

import typer

from ckptdoctor.cli import exits
from ckptdoctor.cli.flags import JsonFlag, program
from ckptdoctor.report.commands import Invocation
from ckptdoctor.report.terminal import Terminal


def command(
    first: Annotated[str, typer.Argument(metavar="A")],
    second: Annotated[str, typer.Argument(metavar="B")],
    deep: Annotated[bool, typer.Option("--deep", help="Compare the values too.")] = False,
    atol: Annotated[
        float | None,
        typer.Option(metavar="X", help="Compare the values across dtypes, and allow this gap."),
    ] = None,
    rtol: Annotated[
        float | None, typer.Option(metavar="X", help="The same, for a gap relative to B's value.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare the settings and tensors of two files or folders, whatever their formats."""
    from ckptdoctor.operations.comparing import diff
    from ckptdoctor.report import comparisons
    from ckptdoctor.report.as_json import emit
    from ckptdoctor.report.progress import watching_reads

    with watching_reads("Comparing"):
        found = diff(first, second, deep=deep, atol=atol, rtol=rtol)
    if as_json:
        emit(**comparisons.json_fields(found))
    else:
        is_exact = atol is None and rtol is None
        comparisons.show(Terminal(), found, (first, second), is_exact, Invocation(program()))
    is_open = {d.kind for d in found.differences} == {"not-compared"} and not any(found.prefixes)
    raise typer.Exit(exits.FINE if found.is_same else exits.UNKNOWN if is_open else exits.PROBLEM)
