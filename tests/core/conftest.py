import json
import subprocess
import sys
import warnings

import pytest
import specimens
import torch
from kit import INSIDE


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
