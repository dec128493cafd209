import json
import subprocess
import sys
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor

import pytest

import ckptdoctor
from ckptdoctor.diagnosis import inputs, tasks
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.remote import failures, ranged

pytestmark = pytest.mark.usefixtures("two_files")

NEW = "torch==2.6.0,python==3.12"
PROGRAM = """
import {module}
from ckptdoctor.cli.main import main

def faulty(*arguments, **named):
    raise {error}

{module}.{function} = faulty
main()
"""


def run_with_a_bug(place, error, *words):
    module, _, function = f"ckptdoctor.{place}".rpartition(".")
    program = PROGRAM.format(module=module, function=function, error=error)
    command = [sys.executable, "-c", program, *words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert "Traceback" not in done.stderr
    return done


@pytest.mark.parametrize("threads", [0, 2])
def test_a_bug_in_reading_one_file_is_ours_and_spares_the_rest(monkeypatch, threads):
    opened = inputs.opened
    monkeypatch.setattr(inputs, "opened", lambda path: {"b.pt": opened}[path](path))
    executor = ThreadPoolExecutor(threads) if threads else None
    first, second = ckptdoctor.inspect(["a.pt", "b.pt"], target=NEW, executor=executor).files
    assert (first.verdict, second.verdict) == ("unknown", "loads")
    (finding,) = first.findings
    assert finding.code == "internal-error"
    assert finding.message == "a bug in ckptdoctor stopped the work on a.pt (KeyError: 'a.pt')"
    assert dict(finding.details)["raised at"].startswith("diagnosis/examination.py:")
    assert ckptdoctor.__version__ in dict(finding.details)["version"]


def test_the_finding_exits_2_and_says_how_to_report_it():
    words = "inspect", "a.pt", "--target", NEW, "--json"
    done = run_with_a_bug("formats.detect.read", "KeyError(1)", *words)
    (finding,) = json.loads(done.stdout)["files"][0]["findings"]
    assert (done.returncode, finding["code"]) == (2, "internal-error")
    assert "Please report it" in finding["help"][0]


@pytest.mark.parametrize("error", [PermissionError(), MemoryError(), BrokenExecutor()], ids=repr)
def test_a_fault_of_the_machine_is_no_bug(error):
    assert tasks.failed("a.pt", error).findings[0].code == "unreadable"


@pytest.mark.parametrize(
    ("error", "line"),
    [
        ("KeyError(1)", f"inspect a.pt --target {NEW}"),
        ("KeyError(1)", f"convert a.pt -o c.pt --target {NEW}"),
        ("ValueError('\\x1b[2J')", "diff a.pt b.pt"),
        ("EOFError()", "diff a.pt b.pt"),
    ],
)
def test_a_bug_anywhere_in_a_command_exits_2(error, line):
    done = run_with_a_bug("report.terminal.Terminal", error, *line.split())
    assert done.returncode == 2
    assert done.stderr.startswith("error[internal-error]: a bug in ckptdoctor stopped the command")
    assert "raised at  cli/" in done.stderr
    assert "Please report it" in done.stderr
    assert "\x1b" not in done.stderr


@pytest.mark.parametrize(
    ("error", "said"),
    [("MemoryError()", "ran out of memory"), ("BrokenPipeError(32, 'to a child')", "to a child")],
)
def test_a_fault_of_the_machine_in_a_command_is_a_plain_error(error, said):
    done = run_with_a_bug("report.terminal.Terminal", error, "diff", "a.pt", "b.pt")
    assert done.returncode == 2
    assert done.stderr.startswith("error: ") and said in done.stderr


@pytest.mark.parametrize("command", [["inspect", "--target", NEW], ["diff", "a.pt"]])
def test_the_message_holds_no_credentials(command):
    url = "https://me:hunter2@127.0.0.1/a.pt"
    done = run_with_a_bug("remote.access.open_file", f"KeyError({url!r})", *command, url)
    assert "internal-error" in done.stdout + done.stderr
    assert "hunter2" not in done.stdout + done.stderr


def test_a_bug_of_ours_in_reading_a_url_is_not_blamed_on_the_server():
    with pytest.raises(TypeError):
        ranged.Ranged("s3://bucket/a.pt", 10, request=None).read(0, 1)
    with pytest.raises(Unreadable, match="JSONDecodeError"), failures.explained("s3://bucket/a.pt"):
        json.loads("what a client library makes of an odd answer")
