"""What a release offered is still there, and what it stored still opens."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from released import surface

import ckptdoctor

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/interface.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path, monkeypatch):
    """A copy of the release's files is the current folder. Gives its interface."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "release"))
    return json.loads(Path("interface.json").read_text())


def visible_files(top):
    paths = (path for path in Path(top).rglob("*") if ".ckptdoctor" not in str(path))
    return {path.relative_to(top): path.read_bytes() for path in paths if path.is_file()}


def test_commands_and_flags(release):
    now = surface.commands()
    for command, flags in release["commands"].items():
        assert set(flags) <= set(now[command]), command


def test_exports(release):
    now = surface.exports()
    for name, then in release["exports"].items():
        if "attributes" in then:
            assert set(then["attributes"]) <= set(now[name]["attributes"]), name
            continue
        positional = now[name]["positional"]
        assert positional[: len(then["positional"])] == then["positional"], name
        assert set(then["keywords"]) <= {*positional, *now[name]["keywords"]}, name
        assert set(now[name]["required"]) <= set(then["required"]), name


def test_codes(release):
    assert set(release["codes"]) <= set(surface.codes())


def test_json_fields_and_exit_codes(release, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    now = surface.answers(empty)
    for line, then in release["answers"].items():
        assert now[line]["exit"] == then["exit"], line
        assert set(then["fields"]) <= set(now[line]["fields"]), line


def test_shards(release):
    assert len(list(Path("shards").glob("shard-*"))) > 1
    rows = list(ckptdoctor.load_shards("shards"))
    assert rows == [{"number": n, "text": f"row {n}" * 40} for n in range(60)]
    assert ckptdoctor.inspect("shards", target=surface.NEW).verdict == "loads"


@pytest.mark.parametrize("name", ["stamped-zip.pt", "stamped-legacy.pt"])
def test_stamped_saves(release, name):
    assert torch.equal(ckptdoctor.load(name)["w"], torch.arange(6.0).reshape(2, 3))
    (file,) = surface.run("inspect", name, "--target", surface.NEW)[1]["files"]
    assert file["versions"]["torch"].startswith("2.13") and file["versions"]["python"][:4] == "3.11"


def test_a_quarantine_is_restored(release):
    assert visible_files("cache") != visible_files("cache-before")
    assert surface.run("cache", "restore", "cache", "--idle", "0")[0] == 0
    assert visible_files("cache") == visible_files("cache-before")


def test_a_quarantine_is_purged(release):
    assert len(surface.run("cache", "purge", "cache")[1]["actions"]) == 2
    assert sorted(path.name for path in Path("cache").rglob("*")) == ["inner", "whole.pt"]


def test_a_described_environment_is_a_target(release):
    report = ckptdoctor.inspect("stamped-zip.pt", target="env.json")
    assert report.verdict == "loads"
    assert "torch 2.13" in surface.run("env", "--target", "env.json")[1]["target"].replace(
        "==", " "
    )
