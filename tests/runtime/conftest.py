import ctypes
import json
import os
import subprocess
import sys
import textwrap
import threading
import types
from unittest import mock

import pytest
from typer.testing import CliRunner

import ckptdoctor
from ckptdoctor.cli.main import application
from ckptdoctor.runtime import active_guards, doctor


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CKPTDOCTOR_CACHE", str(tmp_path_factory.mktemp("cache")))
    if sys.platform == "win32":  # commands are pasted into cmd, which is known by this variable
        monkeypatch.setenv("PROMPT", "$P$G")
        monkeypatch.delenv("MSYSTEM", raising=False)
    yield
    while active_guards:
        active_guards[-1].undo()


@pytest.fixture(autouse=True)
def door(monkeypatch):
    """Runs the tool's command line in this process, which is quicker. `door.undo()` ends that."""
    one_at_a_time, real = threading.Lock(), doctor.ask

    def ask(command, flags, path):
        if doctor.TOOL_VARIABLE in os.environ:
            return real(command, flags, path)
        with one_at_a_time, mock.patch("signal.signal"):
            words = [command, "--json", *flags, "--", os.path.abspath(path)]
            done = CliRunner().invoke(application(command), words, catch_exceptions=False)
        return doctor.ToolReport(json.loads(done.stdout)["files"][0])

    monkeypatch.setattr(doctor, "ask", ask)
    return types.SimpleNamespace(undo=lambda: monkeypatch.setattr(doctor, "ask", real))


@pytest.fixture
def is_wine():
    return sys.platform == "win32" and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")


@pytest.fixture
def native_errors(is_wine):
    """For a test in which torch's C++ code raises."""
    if is_wine:
        pytest.skip("Wine corrupts the heap when torch's C++ code raises, also without the guard")


@pytest.fixture
def guarded():
    with ckptdoctor.guard() as guard:
        yield guard


@pytest.fixture
def questions(monkeypatch):
    """The commands that the runtime has put to the tool."""
    asked, ask = [], doctor.ask
    monkeypatch.setattr(doctor, "ask", lambda *call: asked.append(call[0]) or ask(*call))
    return asked


@pytest.fixture
def no_tool(monkeypatch):
    """A tool that isn't there, which also spares a test the time that it takes."""
    monkeypatch.setenv(doctor.TOOL_VARIABLE, '{"command": ["no-such-tool"], "pythonpath": null}')


@pytest.fixture
def program(tmp_path):
    """Runs source text as a script: through `ckptdoctor run` if `run` lists its options."""

    def start(source, *arguments, python=sys.executable, run=None, **options):
        (tmp_path / "train.py").write_text(textwrap.dedent(source))
        prefix = [] if run is None else [sys.executable, "-m", "ckptdoctor", "run", *run, "--"]
        command = [*prefix, str(python), "train.py", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)

    return start
