import argparse
import json
import os
import signal
import subprocess
import sys
import warnings

import pytest
import specimens
import torch
from kit import INSIDE, NEW, OLD
from trees import snapshot
from typer.testing import CliRunner

from ckptdoctor.cli.main import application
from ckptdoctor.model.errors import CkptDoctorError

pytest_plugins = ["recorded.fixtures", "stacks", "local_index"]


@pytest.fixture(scope="session")
def old_python():
    """Python 3.6 with torch 1.4.0."""
    path = os.environ.get("CKPTDOCTOR_OLD_PYTHON")
    if not path:
        pytest.skip("set CKPTDOCTOR_OLD_PYTHON to a Python 3.6 that has torch 1.4.0")
    return path


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ.setdefault("CKPTDOCTOR_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session", autouse=True)
def _no_real_index(tmp_path_factory):
    """Unless a test names an index, there is only an empty one, in a folder."""
    for name in list(os.environ):
        if name.startswith(("UV_", "PIP_")):
            del os.environ[name]
    os.environ["PIP_INDEX_URL"] = tmp_path_factory.mktemp("index").as_uri()
    os.environ["PIP_CONFIG_FILE"] = os.devnull
    os.environ["UV_NO_CONFIG"] = "1"


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def new_files(tmp_path_factory):
    """Every value, saved in every way by the torch that runs the tests."""
    folder = tmp_path_factory.mktemp("new")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        specimens.save_all(folder)
    return sorted(path for path in folder.iterdir() if ".zip." not in path.name)


@pytest.fixture(scope="session")
def old_files(tmp_path_factory, old_python):
    folder = tmp_path_factory.mktemp("old")
    subprocess.run([old_python, "-B", "-W", "ignore", INSIDE / "specimens.py", folder], check=True)
    return sorted(path for path in folder.iterdir() if ".legacy." not in path.name)


@pytest.fixture
def load_in_old(old_python):
    def load(paths):
        command = [old_python, "-B", INSIDE / "portrait.py", *paths]
        lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
        return dict(zip(paths, map(json.loads, lines), strict=True))

    return load


@pytest.fixture
def weights(tmp_path):
    """A state_dict, which is also saved as `weights.pt`."""
    value = {f"layer{n}.weight": torch.arange(1.0, 101) + 100 * n for n in range(4)}
    torch.save(value, "weights.pt")
    return value


@pytest.fixture
def cli():
    def run(*arguments, **options):
        command = [sys.executable, "-m", "ckptdoctor", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=100, **options)
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture
def doctor(monkeypatch):
    """Runs a command line in this process, and gives its exit code and its JSON."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(line, target=NEW):
        words = [*line.split(), "--json"]
        words += [] if words[0] in ("shard", "diff") else ["--target", target]
        done = CliRunner().invoke(application(words[0]), words, catch_exceptions=False)
        return done.exit_code, json.loads(done.stdout)

    return run


@pytest.fixture
def refused_usage(doctor):
    """Runs a command line that must exit 2 and change nothing, and gives its message."""

    def run(line):
        before = snapshot()
        with pytest.raises(CkptDoctorError) as raised:
            doctor(line, OLD)
        assert snapshot() == before
        return str(raised.value)

    return run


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
def inspect_command():
    def run(*arguments):
        command = [sys.executable, "-m", "ckptdoctor", "inspect", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=100)

    return run


@pytest.fixture
def two_files():
    """The healthy files `a.pt` and `b.pt`."""
    for name in ("a.pt", "b.pt"):
        torch.save({"w": torch.ones(2)}, name)
