"""The shortcut must read a command line as typer does, or leave it to typer."""

import functools
import importlib
from typing import Annotated

import pytest
import typer
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ckptdoctor.cli import main, shortcut

VALUES = ["a.pt", "b c.pt", "2", "007", "1.5", "", "-", "--", "-x", "torch==1.4,os=linux", "é"]


def command_of(name):
    return importlib.import_module(f"ckptdoctor.cli.commands.{name}").command


@functools.cache
def by_typer(name):
    """A function from words to what typer passes to the command, and the command's flags."""

    @functools.wraps(command_of(name))
    def recorder(**given):
        return given

    app = typer.Typer(add_completion=False)
    app.command()(recorder)
    built = typer.main.get_command(app)
    flags = [flag for each in built.params for flag in (*each.opts, *each.secondary_opts)]
    return functools.partial(built.main, standalone_mode=False), flags


@pytest.mark.parametrize("name", main.WITH_SHORTCUT)
def test_the_usual_line_takes_the_shortcut(name):
    words = ["a.pt", "--json", "--target=torch==1.4", "--no-weights-only", "--path", "src", "b.pt"]
    assert shortcut.arguments(command_of(name), words) == by_typer(name)[0](words)


@pytest.mark.parametrize("name", main.WITH_SHORTCUT)
@settings(deadline=None, max_examples=80, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_any_line_is_read_as_typer_reads_it_or_not_at_all(name, data):
    read, flags = by_typer(name)
    flag, value = st.sampled_from([*flags, "--help", "--jso"]), st.sampled_from(VALUES)
    part = (
        st.tuples(flag) | st.tuples(flag, value) | st.tuples(st.tuples(flag, value).map("=".join))
    )
    words = ["a.pt", *(word for words in data.draw(st.lists(part, max_size=3)) for word in words)]
    quick = shortcut.arguments(command_of(name), words)
    assert quick is None or quick == read(words)


def test_a_parameter_with_checks_of_its_own_is_left_to_typer():
    def command(
        paths: Annotated[list[str], typer.Argument()],
        jobs: Annotated[int, typer.Option(min=1)] = 1,
    ): ...

    assert shortcut.arguments(command, ["a.pt"]) is None
