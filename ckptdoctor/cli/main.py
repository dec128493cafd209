"""The program: finds the commands, and turns errors into messages and exit codes."""

import importlib
import os
import sys
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from ckptdoctor import __version__
from ckptdoctor.cli import commands, exits, shortcut, streams
from ckptdoctor.model import bugs
from ckptdoctor.model.errors import CkptDoctorError, Refusal
from ckptdoctor.remote import urls
from ckptdoctor.runtime.wording import printable

FIRST = ("inspect", "convert", "repair", "explain")  # in the help; the rest follow by name
WITH_SHORTCUT = ("inspect", "convert", "repair")  # these must start quickly; see `shortcut.py`


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"ckptdoctor {__version__}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Says whether a checkpoint loads in an environment and why not, and converts it so that it
    does. It never runs the file.

    Exit codes: 0 loads, 1 a problem was found, 2 wrong usage, an unreadable path or a bug in
    ckptdoctor, 3 can't tell, 141 the output's pipe was closed.
    """


def _describe_bug(error: Exception) -> list[str]:
    said = bugs.summary(error)
    for word in sys.argv[1:]:
        said = urls.scrubbed(said, word)
    return [
        f"error[{bugs.INTERNAL_ERROR}]: a bug in ckptdoctor stopped the command ({said})",
        *(f"    {label:9}  {text}" for label, text in bugs.details(error)),
        f"  help: {bugs.HOW_TO_REPORT}",
    ]


def _fail(error: Exception) -> NoReturn:
    if isinstance(error, CkptDoctorError | OSError):
        lines = [f"error: {error}"]
    elif isinstance(error, MemoryError):
        lines = ["error: ckptdoctor ran out of memory"]
    else:
        lines = _describe_bug(error)
    print(*map(printable, lines), sep="\n", file=sys.stderr)
    sys.exit(exits.PROBLEM if isinstance(error, Refusal) else exits.USAGE)


class _Commands(TyperGroup):
    def invoke(self, context: Any) -> Any:
        """typer would exit 1 on these two, also if they come from a file or a child process."""
        try:
            return super().invoke(context)
        except (EOFError, BrokenPipeError) as error:
            _fail(error)


def application(wanted: str | None = None) -> typer.Typer:
    """With only the wanted command, if there is such a one, because that starts faster."""
    app = typer.Typer(
        name="ckptdoctor",
        cls=_Commands,
        callback=_top,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    files = sorted(os.listdir(commands.__path__[0]))
    names = [file[:-3] for file in files if file.endswith(".py") and not file.startswith("_")]
    names.sort(key=lambda name: FIRST.index(name) if name in FIRST else len(FIRST))
    for name in [wanted] if wanted in names else names:
        module = importlib.import_module(f"{commands.__name__}.{name}")
        if isinstance(module.command, typer.Typer):
            app.add_typer(module.command, name=name)
            continue
        for alias in (name, *getattr(module, "ALIASES", ())):
            context = getattr(module, "CONTEXT", None)
            app.command(alias, context_settings=context, hidden=alias != name)(module.command)
    return app


def _run(words: list[str]) -> None:
    wanted = next(iter(words), None)
    if wanted in WITH_SHORTCUT:
        command = importlib.import_module(f"{commands.__name__}.{wanted}").command
        if (arguments := shortcut.arguments(command, words[1:])) is not None:
            sys.exit(shortcut.exit_code(command, arguments))
    # On Windows typer expands `*.pt` and `%NAME%`. After `run`, that is the program's business.
    application(wanted)(prog_name="ckptdoctor", windows_expand_args=wanted != "run")


def main() -> None:
    streams.prepare()
    try:
        try:
            _run(sys.argv[1:])
        except Exception as error:
            _fail(error)
        finally:
            sys.stdout.flush()  # while a failure can still set the exit code
    except OSError as error:
        _fail(error)
