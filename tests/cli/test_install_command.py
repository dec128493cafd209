import json
import os
import shlex
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

from ckptdoctor.model import installation
from ckptdoctor.model.library_records import Flaw, FlawKind
from ckptdoctor.rules.checks.library_files import report_flaw

pytestmark = pytest.mark.usefixtures("two_files")

PIP = [sys.executable, "-m", "pip", "install"]
UV_PIP = ["uv", "pip", "install", "--python", sys.executable]
METADATA = """\
Metadata-Version: 2.1
Name: ckptdoctor
Version: 0.1.0
Provides-Extra: arrow
Provides-Extra: remote
Requires-Dist: rich>=13
Requires-Dist: tomli; python_version > '3'
Requires-Dist: pyarrow; extra == 'arrow'
Requires-Dist: fsspec[http]>=2024.6; extra == 'remote'
Requires-Dist: s3fs; extra == 'remote'
"""
GIT = {"vcs": "git", "commit_id": "0" * 40}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes the records that an installer leaves, and makes them those of this process."""
    prefix = tmp_path / "ckptdoctor-2"
    records = prefix / "ckptdoctor-0.1.0.dist-info"
    records.mkdir(parents=True)
    monkeypatch.setattr(sys, "prefix", str(prefix))
    monkeypatch.setattr(metadata, "distribution", lambda name: metadata.Distribution.at(records))

    def write(direct_url, installer="pip", beside=()):
        (records / "METADATA").write_text(METADATA)
        (records / "INSTALLER").write_text(installer + "\n")
        if direct_url:
            (records / "direct_url.json").write_text(json.dumps(direct_url))
        for name, text in dict(beside).items():
            (prefix / name).write_text(text)

    return write


@pytest.fixture
def clone(tmp_path):
    (folder := tmp_path / "my clone's").mkdir()
    return folder


def words(extra="remote"):
    line = installation.install_command(extra)
    if os.name == "nt":
        return [word.strip('"') for word in shlex.split(line, posix=False)]
    return shlex.split(line)


@pytest.mark.parametrize(("editable", "option"), [(False, []), (True, ["--editable"])])
def test_from_a_folder(install, clone, editable, option):
    install({"url": clone.as_uri(), "dir_info": {"editable": editable}})
    assert words() == [*PIP, *option, f"{clone}[remote]"]


@pytest.mark.parametrize(
    ("record", "url"),
    [
        ({"url": "https://host/c.git", "vcs_info": GIT}, "git+https://host/c.git"),
        (
            {
                "url": "ssh://git@host/c.git",
                "vcs_info": GIT | {"requested_revision": "v1"},
                "subdirectory": "tool",
            },
            "git+ssh://git@host/c.git@v1#subdirectory=tool",
        ),
        ({"url": "https://host/c.tar.gz", "archive_info": {}}, "https://host/c.tar.gz"),
    ],
)
def test_from_a_url(install, record, url):
    install(record)
    assert words() == [*PIP, f"ckptdoctor[remote] @ {url}"]


@pytest.mark.parametrize("has_record", [False, True])
def test_without_its_source_the_packages_are_named(install, clone, has_record):
    install(has_record and {"url": (clone / "gone").as_uri(), "dir_info": {}})
    assert words() == [*PIP, "fsspec[http]>=2024.6", "s3fs"]


def test_by_pipx(install, clone):
    install({"url": clone.as_uri(), "dir_info": {}}, beside={"pipx_metadata.json": "{}"})
    assert words() == ["pipx", "runpip", "ckptdoctor-2", "install", f"{clone}[remote]"]


def test_by_uv_tool_the_earlier_extras_and_the_python_stay(install, clone):
    receipt = '[tool]\nrequirements = [{ name = "ckptdoctor", extras = ["arrow"] }]'
    install({"url": clone.as_uri(), "dir_info": {}}, "uv", {"uv-receipt.toml": receipt})
    python = "{}.{}".format(*sys.version_info)
    assert words() == ["uv", "tool", "install", "--python", python, f"{clone}[arrow,remote]"]


@pytest.mark.parametrize(
    "beside",
    [{}, {"uv-receipt.toml": '[tool]\nrequirements = [{ name = "ckptdoctor" }, { name = "x" }]'}],
)
def test_by_uv_with_other_packages_nothing_is_removed(install, clone, beside):
    install({"url": clone.as_uri(), "dir_info": {}}, "uv", beside)
    assert words() == [*UV_PIP, f"{clone}[remote]"]


def test_from_a_clone_that_is_not_installed(monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "distribution", absent)
    assert words() == [*PIP, "--editable", f"{Path(__file__).resolve().parents[2]}[remote]"]


def test_pip_resolves_the_command_without_an_index(install, clone):
    pytest.importorskip("pip")
    pytest.importorskip("pyarrow")
    wheel = clone / "ckptdoctor-0.1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("ckptdoctor-0.1.0.dist-info/METADATA", METADATA.replace("> '3'", "< '3'"))
        archive.writestr("ckptdoctor-0.1.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    install({"url": wheel.as_uri(), "archive_info": {}})
    line = installation.install_command("arrow") + " --dry-run --no-index"
    done = subprocess.run(line, shell=True, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    assert "Requirement already satisfied: pyarrow" in done.stdout


@pytest.mark.parametrize("what", ["ckptdoctor[arrow]", "pyarrow>=14.0.1, from ckptdoctor[arrow]"])
def test_the_finding_for_a_missing_extra_gives_the_command(what):
    assert report_flaw(Flaw(FlawKind.EXTRA, "", what)).advice == (
        installation.install_command("arrow"),
    )
