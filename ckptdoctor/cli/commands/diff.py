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
    as_json: JsonFlag = False,
) -> None:
    """Compare the keys, shapes and dtypes of two files' tensors, whatever their formats."""
    from ckptdoctor.operations.comparing import diff

    found = diff(first, second, deep=deep)
    if as_json:
        from ckptdoctor.report.as_json import emit

        differences = [difference._asdict() for difference in found.differences]
        emit(
            same=found.is_same,
            shared=found.shared,
            prefixes=found.prefixes,
            differences=differences,
        )
    else:
        from ckptdoctor.report import comparisons

        comparisons.show(Terminal(), found, (first, second), deep, Invocation(program()))
    is_open = {d.kind for d in found.differences} == {"not-compared"} and not any(found.prefixes)
    raise typer.Exit(exits.FINE if found.is_same else exits.UNKNOWN if is_open else exits.PROBLEM)
