"""`cache --fix` sets aside only proven damage, with or without links, and can be undone."""

import hashlib
import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from kit import OLD
from trees import WEIGHTS, legacy, model_folder, put, saved, snapshot, zipped

COMMIT = "a" * 40
REPOSITORY = "hub/models--own--m"
SNAPSHOT = f"{REPOSITORY}/snapshots/{COMMIT}"


def without_links(name, content, published=None):
    """As huggingface_hub lays it out on Windows. `published` is what its listing describes."""
    put(f"{REPOSITORY}/refs/main", COMMIT)
    put(f"{SNAPSHOT}/{name}", content)
    if published is not None:
        row = {"size": len(published), "lfs_sha256": hashlib.sha256(published).hexdigest()}
        put(f"{REPOSITORY}/trees/{COMMIT}.json", json.dumps({"files": {name: row}}))


def set_aside(said):
    return [Path(each["path"]).name for each in said["actions"] if each["action"] == "set aside"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("openvino_model.bin", struct.pack("<99f", *np.linspace(0.1, 9, 99))),
        ("model.bin", bytes(400)),
        ("model.bin", b"\x80\x02 no pickle"),
        ("model.pt", zipped({"graph.json": b"{}"})),
        ("model.ckpt", b"SQLite format 3\0" + bytes(99)),
        ("weights.pt", saved({"mean": np.float32(1)})),
    ],
    ids=range(6),
)
def test_a_file_that_is_not_proven_damaged_stays(doctor, name, content):
    without_links(name, content)
    before = snapshot()
    assert set_aside(doctor("cache hub --fix --deep --idle 0")[1]) == []
    assert snapshot() == before


def test_a_cut_file_without_a_link_is_set_aside(doctor):
    without_links("pytorch_model.bin", saved({"w": torch.ones(999)})[:2000])
    assert set_aside(doctor("cache hub --fix")[1]) == ["pytorch_model.bin"]


def test_a_changed_file_without_a_link_is_found_by_its_hash(doctor):
    whole = legacy(WEIGHTS)
    without_links("weights.pt", whole, published=whole)
    assert doctor("cache hub --deep")[0] == 0
    without_links("weights.pt", whole[:-1] + b"\1", published=whole)
    assert set_aside(doctor("cache hub --deep --fix")[1]) == ["weights.pt"]


def test_a_name_that_looks_like_a_hash_proves_nothing(doctor):
    put("torch/hub/checkpoints/efficientnet_b0-3dd342df.pth")
    code, said = doctor("cache torch --deep --fix")
    assert (code, set_aside(said)) == (0, [])


@pytest.mark.parametrize(
    "content",
    [saved({"mean": np.float32(1)}), zipped({"inner.pth": legacy(WEIGHTS)})],
    ids=["numpy", "zipped"],
)
def test_a_download_is_judged_by_the_call_of_torch_hub(doctor, content):
    put("torch/hub/checkpoints/net.pth", content)
    put("elsewhere/net.pth", content)
    assert (doctor("cache torch")[0], doctor("inspect elsewhere")[0]) == (0, 1)
    assert torch.hub.load_state_dict_from_url("file:///net.pth", "torch/hub/checkpoints")


def test_a_partial_download_into_a_local_folder_is_seen(doctor):
    model_folder("m")
    put("m/.cache/huggingface/download/Ab_c=.123.incomplete", "half")
    assert set_aside(doctor("cache m --fix --idle 0")[1]) == ["Ab_c=.123.incomplete"]


def test_two_fixes_at_once_can_be_undone(doctor):
    for number in range(30):
        put(f"hub/models--own--m{number}/refs/main", COMMIT)
        put(f"hub/models--own--m{number}/snapshots/{COMMIT}/w.pt", {"w": torch.ones(number)})
    before = snapshot()
    command = [sys.executable, "-m", "ckptdoctor", "cache", "hub", "--fix", "--json"]
    runs = [subprocess.Popen([*command, "--target", OLD], stdout=subprocess.PIPE) for _ in "ab"]
    counts = [len(json.loads(run.communicate()[0])["actions"]) for run in runs]
    assert sorted(counts) == [0, 30]
    doctor("cache restore hub")
    doctor("cache purge hub")
    assert snapshot() == before and os.listdir() == ["hub"]
