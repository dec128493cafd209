import argparse
import subprocess
import sys

import pytest
import torch


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def store(tmp_path):
    """The folder `store`: three files that load anywhere, and one each of three other kinds."""
    folder = tmp_path / "store"
    (folder / "old").mkdir(parents=True)
    weights = {"w": torch.ones(2)}
    for name in ("a.pt", "b.pt", "old/c.pt"):
        torch.save(weights, folder / name, _use_new_zipfile_serialization=False)
    torch.save(weights, folder / "zip.pt")
    torch.save(weights | {"run": {"args": argparse.Namespace(lr=1)}}, folder / "args.pt")
    (folder / "cut.pt").write_bytes((folder / "zip.pt").read_bytes()[:600])
    return folder


@pytest.fixture
def cli():
    def run(*arguments):
        command = [sys.executable, "-m", "ckptdoctor", "inspect", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=100)

    return run
