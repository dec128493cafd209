"""An output replaces only the regular files that it writes, and never an input."""

import argparse
import os
import stat
from pathlib import Path

import pytest
import torch
from kit import OLD
from trees import WEIGHTS, legacy, model_folder, needs_links, needs_posix, put, snapshot


def test_force_into_a_folder_leaves_its_other_files_and_the_input(doctor):
    model_folder("models/a")
    put("models/notes.txt", "precious")
    before = snapshot()
    code, said = doctor("convert models/a -o models", OLD)
    assert code == 1 and "--force" in said["files"][0]["reason"] and snapshot() == before

    assert doctor("convert models/a -o models --force", OLD)[0] == 0
    after = snapshot()
    assert after.items() >= before.items()
    assert after.keys() - before.keys() == {"models/config.json", "models/pytorch_model.bin"}


def test_a_folder_in_the_way_of_a_file_stays(doctor):
    model_folder("m")
    put("out/config.json/notes.txt", "precious")
    before = snapshot()
    assert doctor("convert m -o out --force", OLD)[0] == 1
    assert snapshot() == before


@pytest.mark.parametrize("output", ["d/k.pt", "./d/../d/k.pt", "hard.pt"])
def test_an_input_is_known_under_any_name(refused_usage, output):
    put("d/k.pt")
    os.link("d/k.pt", "hard.pt")
    assert "is an input" in refused_usage(f"convert d/k.pt -o {output} --force")


@needs_links
@pytest.mark.parametrize("output", ["link/../k.pt", "soft.pt"])
def test_an_input_is_known_through_links(refused_usage, output):
    put("d/k.pt")
    os.mkdir("d/sub")
    os.symlink("d/sub", "link")
    os.symlink("d/k.pt", "soft.pt")
    assert "is an input" in refused_usage(f"convert d/k.pt -o {output} --force")


def test_an_input_is_known_in_another_case(refused_usage):
    put("a.pt")
    if not os.path.exists("A.pt"):
        pytest.skip("this file system tells upper case from lower")
    assert "is an input" in refused_usage("convert a.pt -o A.pt --force")


@needs_posix
def test_a_pipe_is_not_replaced(doctor):
    put("a.pt")
    os.mkfifo("pipe")
    code, said = doctor("convert a.pt -o pipe --force", OLD)
    assert code == 1 and "no regular file" in said["files"][0]["reason"]
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)


@needs_links
def test_a_link_to_another_file_is_not_replaced(doctor):
    put("a.pt")
    put("notes.txt", "precious")
    os.symlink("notes.txt", "out.pt")
    before = snapshot()
    assert doctor("convert a.pt -o out.pt --force", OLD)[0] == 1
    assert snapshot() == before


@pytest.mark.parametrize("where", ["-o out", "--out-dir out", "--out-dir m/out", "--in-place"])
def test_a_second_run_on_a_folder_does_nothing(doctor, where):
    model_folder("m", WEIGHTS, {"v": torch.ones(2)})
    assert doctor(f"convert m {where}", OLD)[0] == 0
    first = snapshot()
    code, said = doctor(f"convert m {where}", OLD)
    assert code == 0 and {file["status"] for file in said["files"]} == {"skipped"}
    assert snapshot() == first


@pytest.mark.parametrize("path", ["m", "m/pytorch_model.bin"])
@pytest.mark.parametrize(
    "flags",
    [
        "--drop v",
        "--strip-prefix model.",
        "--rename-key w=inner.w",
        "--rename-key w=v --rename-key v=w",
        "--rename-key w=inner.w --cast float32=float64",  # in a folder, the config changes too
    ],
)
def test_a_second_run_of_an_edit_in_place_does_nothing(doctor, path, flags):
    model_folder("m", {"model.model.w": torch.ones(1), "v": torch.zeros(1)})
    put("m/config.json", '{"dtype": "float32"}')
    line = f"convert {path} --in-place {flags}"
    assert doctor(line)[0] == 0
    first = snapshot()
    code, said = doctor(line)
    assert (code, said["files"][0]["status"], snapshot()) == (0, "skipped", first)


def test_in_place_leaves_a_file_that_needs_nothing(doctor):
    put("run/optimizer.pt")
    put("run/args.pt", argparse.Namespace(rate=1))
    assert doctor("convert run --plain --in-place")[0] == 0
    assert sorted(os.listdir("run")) == ["args.pt", "args.pt.bak", "optimizer.pt"]


def test_an_earlier_backup_stays(doctor):
    original = put("a.pt")
    earlier = put("a.pt.bak", legacy({"earlier": 1}))
    assert doctor("convert a.pt --in-place", OLD)[0] == 0
    assert (Path("a.pt.bak").read_bytes(), Path("a.pt.2.bak").read_bytes()) == (earlier, original)


def test_in_place_keeps_extended_attributes(doctor):
    put("a.pt")
    try:
        os.setxattr("a.pt", "user.origin", b"run 7")
    except (AttributeError, OSError):
        pytest.skip("there are no extended attributes here")
    assert doctor("convert a.pt --in-place --no-backup", OLD)[0] == 0
    assert os.getxattr("a.pt", "user.origin") == b"run 7"
