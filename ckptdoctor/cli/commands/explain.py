import sys
from typing import Annotated

import typer

from ckptdoctor.cli import exits
from ckptdoctor.cli.flags import JsonFlag, program
from ckptdoctor.report.commands import Invocation
from ckptdoctor.report.terminal import Terminal


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[CODE | ERROR TEXT | -]", help="With -, the text is read from stdin."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Explain a finding's code, or list the possible causes of a pasted error."""
    from ckptdoctor.operations import explaining
    from ckptdoctor.report import explanations
    from ckptdoctor.report.as_json import emit

    text = (
        sys.stdin.buffer.read().decode(errors="replace")
        if words == ["-"]
        else " ".join(words or ())
    )
    rules = explaining.causes(text) if words else explaining.all_rules()
    invocation = Invocation(program())
    if as_json:
        emit(rules=[explanations.as_json(rule) for rule in rules])
    elif not words:
        explanations.show_list(Terminal(), rules)
    elif rules:
        explanations.show(Terminal(), rules, invocation, from_error=text.strip() != rules[0].code)
    else:
        print(f"That is no known code or error. Try: {invocation.line('inspect', 'FILE')}")
    raise typer.Exit(exits.FINE if rules else exits.UNKNOWN)
