import json
import signal

import pytest
from kit import NEW, OLD
from trees import snapshot
from typer.testing import CliRunner

from ckptdoctor.cli.main import application
from ckptdoctor.model.errors import CkptDoctorError


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # the commands run in this process
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def doctor():
    """Runs a command line, and gives its exit code and its JSON."""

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
