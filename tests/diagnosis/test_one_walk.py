"""Every command finds the same files, names those that it passes over, and condemns no stranger."""

import ast
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from kit import ROOT
from trees import WEIGHTS, legacy, model_folder, put, saved, tarred, zipped

HDF5 = b"\x89HDF\r\n\x1a\n" + bytes(200)
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 99\n"
RAW = struct.pack("<99f", *np.linspace(0.1, 9, 99))


def posix(path):
    return Path(path).as_posix()


def verdicts(said):
    return {posix(file["path"]): file["verdict"] for file in said["files"]}


@pytest.fixture
def mixed():
    put("top/a.pt")
    put("top/deep/cached_train", legacy(WEIGHTS))
    put("top/pointer/pytorch_model.bin", POINTER)
    model_folder("top/m")
    put("top/b.h5", HDF5)
    put("top/.hidden.pt")
    put("top/a.pt.bak")
    put("top/runs.zip", zipped({"x.txt": b"x"}))
    put("top/.git/x.pt")
    put("top/._a.pt", b"\0\5\26\7")
    put("top/notes.txt", "no model")


@pytest.mark.parametrize("line", ["inspect top", "convert top --out-dir out", "cache top"])
def test_the_commands_see_the_same(doctor, mixed, line):
    code, said = doctor(line)
    found = {posix(file["path"]).removeprefix("top/") for file in said["files"]}
    wanted = {"a.pt", "deep/cached_train", "pointer/pytorch_model.bin", "m", "m/pytorch_model.bin"}
    assert (code, found) == (1, wanted)
    reasons = {posix(each["path"]): each["reason"] for each in said["passed_over"]}
    if "convert" in line:
        assert reasons.pop("top/notes.txt") == "it is no checkpoint, and is not copied"
    assert reasons == {
        "top/.hidden.pt": "it is hidden",
        "top/a.pt.bak": "it is a backup",
        "top/b.h5": "its format is not read: HDF5 file",
        "top/runs.zip": "an archive is looked into only when it is named",
    }


def test_diff_finds_the_checkpoint_of_a_folder(doctor):
    model_folder("m")
    put("a.pt")
    assert doctor("diff m a.pt --deep")[0] == 0


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.keras", zipped({"metadata.json": b"{}", "config.json": b"{}"})),
        ("a.nemo", tarred({"config.yaml": b"a: 1", "w.ckpt": saved(WEIGHTS)})),
        ("openvino_model.bin", RAW),
        ("model.bin", bytes(400)),
        ("model.weights", b"\x80\x02" + RAW),
        ("vectors.model", "a 0.1 0.2\n"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_an_unrecognised_file_is_unknown_unless_a_loader_is_meant(doctor, name, content):
    put(name, content)
    put("a.pt", content)
    assert verdicts(doctor(f"inspect {name} a.pt")[1]) == {name: "unknown", "a.pt": "fails"}
    assert verdicts(doctor(f"inspect {name} --loader torch.load")[1]) == {name: "fails"}


def test_an_empty_npz_loads(doctor):
    np.savez("a.npz")
    assert list(np.load("a.npz")) == []
    assert verdicts(doctor("inspect a.npz")[1]) == {"a.npz": "loads"}


def test_an_absent_shard_is_seen_without_an_index(doctor):
    put("set/model-00001-of-00002.bin")
    assert doctor("inspect set")[0] == 1
    put("set/model-00002-of-00002.bin", {"v": torch.ones(1)})
    assert doctor("inspect set")[0] == 0


def _files_that_use(*names):
    """The source files, but for the guard's, that use a function or a method of these names."""
    found = set()
    for path in (ROOT / "ckptdoctor").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Attribute) and {ast.unparse(node), node.attr} & set(names):
                found.add(path.relative_to(ROOT / "ckptdoctor").as_posix())
    return {name for name in found if not name.startswith("runtime/")}


def test_one_file_renames_besides_the_guard():
    renames = "os.rename", "os.renames", "os.replace", "shutil.move"
    assert _files_that_use(*renames) == {"conversion/moving.py"}


def test_one_file_walks_folders():
    walks = "os.walk", "os.fwalk", "os.scandir", "glob.glob", "glob.iglob", "rglob"
    assert _files_that_use(*walks) == {"model/tree.py"}
