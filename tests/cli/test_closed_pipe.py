import os
import subprocess
import sys

import pytest
import torch

pytestmark = pytest.mark.usefixtures("two_files")

TARGET = "--target=torch==1.4.0,python==3.6"


def run(words, variables=(), **streams):
    command = [sys.executable, "-m", "ckptdoctor", *words]
    environment = {**os.environ, "PYTHONUNBUFFERED": "", **dict(variables)}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    return subprocess.run(command, env=environment, timeout=100, **streams)


@pytest.fixture
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


@pytest.mark.parametrize(
    "line",
    [
        f"inspect a.pt {TARGET}",
        f"inspect a.pt {TARGET} --json",
        f"inspect a.pt b.pt {TARGET} --jsonl --jobs 2",
        f"inspect {TARGET} --json -- a.pt",  # past the shortcut
        f"convert a.pt {TARGET} -o c.pt",
        f"repair a.pt {TARGET} -o c.pt --json",
        f"env {TARGET}",
        f"cache . {TARGET}",
        "diff a.pt b.pt",
        "shard a.pt --memory 1GB --dry-run",
        "explain",
        "explain --json",
        "--help",
        "inspect --help",
        "--version",
    ],
)
def test_every_command_exits_141_and_says_nothing(closed_pipe, line):
    done = run(line.split(), stdout=closed_pipe)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("variable", ["FORCE_COLOR", "PYTHONUNBUFFERED"])
def test_also_in_colour_and_without_a_buffer(closed_pipe, variable):
    done = run(["inspect", "a.pt", TARGET], {variable: "1", "TERM": "xterm"}, stdout=closed_pipe)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_reader_that_leaves_after_the_first_line():
    torch.save({f"{n:0200}": torch.ones(1) for n in range(2000)}, "a.pt")
    command = [sys.executable, "-m", "ckptdoctor", "inspect", "a.pt", "--tensors", TARGET]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"a.pt: fails")
        process.stdout.close()
        assert (process.stderr.read(), process.wait(100)) == (b"", 141)


@pytest.mark.parametrize("words", [["inspect", "--no-such-flag"], ["diff", "a.pt", "absent.pt"]])
def test_a_closed_stderr_leaves_the_exit_code(closed_pipe, words):
    assert run(words, stderr=closed_pipe).returncode == 2


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_full_disk_is_an_error_that_is_said_once(flags):
    with open("/dev/full", "wb") as full:
        done = run(["inspect", "a.pt", TARGET, *flags], stdout=full)
    assert (done.returncode, done.stderr) == (2, b"error: [Errno 28] No space left on device\n")
