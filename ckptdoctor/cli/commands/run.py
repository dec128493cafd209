from typing import Annotated

import typer

CONTEXT = {"allow_interspersed_args": False}  # the command's own options need no `--` before them


def command(
    words: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="Such as python x.py.")
    ],
    fix: Annotated[
        bool, typer.Option("--fix", help="Load a converted copy of a file that doesn't load.")
    ] = False,
    target: Annotated[
        str | None, typer.Option(metavar="SPEC", help="Make every saved file load there.")
    ] = None,
) -> None:
    """Run a program with the guard in each of its Pythons, from 3.6 on.

    Failed loads say why, saves are atomic, and a DataLoader names what it can't send to its
    workers. The exit code is the program's.
    """
    from ckptdoctor.operations.running import run

    raise typer.Exit(run(words, fix, target))
