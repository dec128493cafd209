"""Other writers, signals and kills in the middle of a command."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import trees
from kit import OLD
from trees import WEIGHTS, legacy, model_folder, needs_posix, put, snapshot

import ckptdoctor
from ckptdoctor.conversion import disk

# A real process that stops at one point, because the test's own would end with it.
PROGRAM = """
import os, signal, sys
from ckptdoctor.cli.main import main

real, left = os.{function}, {number}

def interrupted(*arguments):
    global left
    left -= 1
    if not left:
        {ending}
    return real(*arguments)

os.{function} = interrupted
main()
"""


def run_until(function, number, ending, line):
    program = PROGRAM.format(function=function, number=number, ending=ending)
    command = [sys.executable, "-c", program, *line.split(), "--target", OLD]
    return subprocess.run(command, capture_output=True, timeout=100).returncode


@pytest.fixture
def meanwhile(monkeypatch):
    """Does something once the first output has been written under its hidden name."""

    def arrange(action):
        actions, copy = [action], disk.copy

        def copy_and_act(*arguments):
            yield from copy(*arguments)
            while actions:
                actions.pop()()

        monkeypatch.setattr(disk, "copy", copy_and_act)

    return arrange


def assert_gave_up(result):
    code, said = result
    assert code == 1 and "changed meanwhile" in said["files"][0]["reason"]


@pytest.mark.parametrize("where", ["--in-place", "--in-place --no-backup", "-o out.pt"])
def test_a_source_that_is_saved_again(doctor, meanwhile, where):
    put("a.pt", legacy(WEIGHTS))
    newer = legacy({"w": torch.ones(3)})
    meanwhile(lambda: put("a.pt", newer))
    assert_gave_up(doctor(f"convert a.pt --format zip {where}"))
    assert snapshot() == {"a.pt": newer}


@pytest.mark.parametrize("existed", [False, True])
def test_an_output_that_somebody_else_writes(doctor, meanwhile, existed):
    original = put("a.pt")
    if existed:
        put("out.pt", "earlier")
    meanwhile(lambda: put("out.pt", "precious"))
    assert_gave_up(doctor("convert a.pt -o out.pt --force", OLD))
    assert snapshot() == {"a.pt": original, "out.pt": b"precious"}


@pytest.mark.parametrize("name", ["config.json", "added.txt"])
def test_a_folder_that_changes(doctor, meanwhile, name):
    model_folder("m")
    before = snapshot()
    meanwhile(lambda: put(f"m/{name}", "{ }"))
    assert_gave_up(doctor("convert m -o out", OLD))
    assert snapshot() == before | {f"m/{name}": b"{ }"}


@needs_posix
@pytest.mark.parametrize("name", ["SIGHUP", "SIGTERM"])
@pytest.mark.parametrize(("function", "number"), [("fsync", 1), ("replace", 4)])
def test_a_signal_leaves_no_trace(name, function, number):
    model_folder("m", WEIGHTS, {"v": torch.ones(2)})
    before = snapshot()
    ending = f"os.kill(os.getpid(), signal.{name})"
    code = run_until(function, number, ending, "convert m --in-place --no-backup")
    assert (code, snapshot()) == (128 + getattr(signal, name), before)


def test_a_kill_between_renames_is_seen_and_undone(doctor):
    model_folder("m", WEIGHTS, {"v": torch.ones(2)})
    model_folder("clean", WEIGHTS, {"v": torch.ones(2)})
    doctor("convert clean --in-place --no-backup", OLD)

    assert run_until("replace", 5, "os._exit(9)", "convert m --in-place --no-backup") == 9
    code, said = doctor("inspect m", OLD)
    assert code == 2 and "interrupted" in said["files"][0]["findings"][0]["message"]

    assert doctor("convert m --in-place --no-backup", OLD)[0] == 0
    assert snapshot("m") == snapshot("clean")


@pytest.mark.parametrize("failure", ["full disk", "interrupt"])
def test_a_folder_in_place_is_finished_or_put_back_at_every_write(doctor, failure):
    def files(top):
        return {name: data for name, data in snapshot(top).items() if ".ckptdoctor" not in name}

    model_folder("done", WEIGHTS, {"v": torch.ones(2)})
    before = files("done")
    doctor("convert done --in-place --no-backup", OLD)
    ends = []
    for number in range(1, 100):
        model_folder(folder := f"m{number}", WEIGHTS, {"v": torch.ones(2)})
        with trees.failing(number, failure) as has_failed:
            ckptdoctor.convert(folder, in_place=True, backup=False, target=OLD)
        ends.append([before, files("done")].index(files(folder)))
        if not has_failed():
            break
    assert ends[0] == 0 and ends[-1] == 1


def test_a_journal_leads_nowhere_else(refused_usage):
    model_folder("m")
    mark = os.stat(Path("m/config.json"))
    move = ["../stolen.json", "config.json", [mark.st_size, mark.st_mtime_ns]]
    put("m/.ckptdoctor-journal", str({"schema": 1, "moves": [move]}).replace("'", '"'))
    assert "no journal that this ckptdoctor wrote" in refused_usage("convert m --in-place")
