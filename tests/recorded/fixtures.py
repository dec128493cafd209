"""Fixtures that hand out the recorded samples."""

import functools
import hashlib
import json
import os
from pathlib import Path

import corpus
import pytest
from recorded.folders import samples
from trees import CAN_LINK, put
from typer.testing import CliRunner

from ckptdoctor.cli.main import application
from ckptdoctor.diagnosis import examination
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.options import Depth, Options

PLATFORM = "torch==2.13.0,python==3.11,numpy==2.4,os=linux,device=cpu"


LIBRARIES = "datasets==4.8.5,transformers==5.24.1,tokenizers==0.23.3,spacy==3.8.21"


VARIABLES = "HF_HOME HF_HUB_CACHE HUGGINGFACE_HUB_CACHE TRANSFORMERS_CACHE HF_DATASETS_CACHE"


@pytest.fixture
def _own_home(tmp_path, monkeypatch):
    """No test may find this machine's own caches."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache-home"))
    for name in (*VARIABLES.split(), "TORCH_HOME", "JOBLIB_TEMP_FOLDER"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def sample(tmp_path, _own_home):
    def unpack(case, where=None):
        path = samples.unpack(case, tmp_path / ".unpacked")
        target = tmp_path / (where or path.name)
        target.parent.mkdir(parents=True, exist_ok=True)
        return path.rename(target)

    return unpack


@pytest.fixture
def cache(_own_home):
    """Runs the command, and gives its exit code and its JSON or text."""

    def run(*words, target=f"{LIBRARIES},{PLATFORM}", text=False):
        arguments = ["cache", *map(str, words), "--target", target, *["--json"] * (not text)]
        done = CliRunner().invoke(application("cache"), arguments, catch_exceptions=False)
        return done.exit_code, done.stdout if text else json.loads(done.stdout)

    return run


@pytest.fixture
def repository(tmp_path):
    """Lays out files as huggingface_hub does, and gives the snapshot."""

    def make(name, files, hub=tmp_path / "hub"):
        top = hub / f"models--own--{name}"
        snapshot = top / "snapshots" / ("c" * 40)
        for folder in (snapshot, top / "blobs", top / "refs", hub / ".locks" / top.name):
            folder.mkdir(parents=True)
        (top / "refs" / "main").write_text(snapshot.name)
        listing = {}
        for file in files:
            data = file.read_bytes()
            in_git = hashlib.sha1(b"blob %d\0" % len(data) + data)
            blob = (in_git if file.suffix == ".json" else hashlib.sha256(data)).hexdigest()
            listing[file.name] = {"size": len(data), "blob_id": blob}
            if CAN_LINK:
                put(top / "blobs" / blob, data)
                (snapshot / file.name).symlink_to(Path("..", "..", "blobs", blob))
            else:
                put(snapshot / file.name, data)
                put(top / "trees" / f"{snapshot.name}.json", json.dumps({"files": listing}))
        return snapshot

    return make


@pytest.fixture
def contents():
    """Every file and link under a folder, but for the quarantine."""

    def read(top):
        return {
            path.relative_to(top): os.readlink(path) if path.is_symlink() else path.read_bytes()
            for path in top.rglob("*")
            if not path.is_dir() and ".ckptdoctor-quarantine" not in path.parts
        }

    return read


@pytest.fixture(scope="session")
def pickle_samples(tmp_path_factory):
    """The folder of files that real releases saved."""
    folder = tmp_path_factory.mktemp("samples")
    corpus.unpack(folder)
    return folder


@pytest.fixture(scope="session")
def saved_by(pickle_samples):
    """A sample, by a part of the name of the installation that saved it."""
    return lambda writer, name: next(iter(sorted(pickle_samples.glob(f"*{writer}*/{name}"))))


@pytest.fixture(scope="session")
def judged():
    """The report on a path. Python is 3.11, numpy 2.4 and torch 2.13 unless they are given."""

    @functools.cache
    def judge(target, loader, weights_only):
        return Judge(Options(targets=(target,), loader=loader, weights_only=weights_only))

    def report(path, loader=None, weights_only=None, deep=False, **versions):
        target = corpus.target_of({"python": "3.11"} | versions)
        return examination.examine(str(path), judge(target, loader, weights_only), Depth(deep=deep))

    return report
