"""Reading releases from an index on loopback."""

import os
import random
import struct
import zlib
from pathlib import Path

import pytest
from local_index import tarred, wheel, zipped

from ckptdoctor.remote.index import (
    Cause,
    IndexFailure,
    IndexSettings,
    connection,
    downloads,
    package_index,
    sdists,
)
from ckptdoctor.remote.index.configuration import configuration
from ckptdoctor.remote.index.package_index import PackageIndex

NOISE = random.Random(0).randbytes(300_000)
FILES = {"net/a.py": "A = 1", "net/blob.bin": NOISE, "net/b.py": "B = 2", "net/more.bin": NOISE}


def fresh(url=None, offline=False):
    return PackageIndex(IndexSettings(url, offline))


def failure(action, *arguments):
    with pytest.raises(IndexFailure) as raised:
        action(*arguments)
    return raised.value


def cache_entries():
    return [path for path in Path("own-cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize("has_json", [True, False])
def test_only_the_members_that_are_read_are_fetched_and_only_once(index, capsys, has_json):
    index.has_json = has_json
    index.add("net", "1.0", FILES, requires=["torch>=2"])
    reader = fresh()
    release = reader.open("Net", "1.0.0")
    assert release.names == {*FILES, "net-1.0.dist-info/METADATA"}
    assert (release.read("net/b.py"), release.read("net/c.py")) == (b"B = 2", None)
    assert list(map(str, release.metadata.requirements)) == ["torch>=2"]
    assert reader.requests == len(index.log) == (3 if has_json else 4)
    assert 0 < reader.bytes_fetched < 40_000
    said = capsys.readouterr()
    assert (said.out, said.err.count("Reading net from the package index")) == ("", 1)

    index.log.clear()
    for offline in (False, True):
        assert fresh(offline=offline).open("net", "1.0").read("net/b.py") == b"B = 2"
    assert failure(fresh(offline=True).open("net", "1.0").read, "net/a.py").cause is Cause.OFFLINE
    assert failure(fresh(offline=True).open, "other", "1.0").cause is Cause.OFFLINE
    assert (index.log, capsys.readouterr().err) == ([], "")


def test_neighbours_come_in_one_request(index):
    modules = {
        f"net/m{n}.py": f"N = {n}" + f"\n#{NOISE[n * 3000 :][:3000].hex()}" for n in range(9)
    }
    index.add("net", "1.0", modules | FILES)
    release = fresh().open("net", "1.0")
    index.log.clear()
    release.prefetch(modules)
    assert {path: release.read(path).decode() for path in modules} == modules
    assert len(index.log) == 1


def test_a_server_without_ranges_sends_the_wheel_once_up_to_a_limit(index, monkeypatch):
    index.has_ranges = False
    index.add("net", "1.0", FILES)
    index.add("net", "2.0", FILES)
    assert fresh().open("net", "1.0").read("net/a.py") == b"A = 1"
    assert fresh().open("net", "1.0").read("net/b.py") == b"B = 2"
    assert len(index.log) == 2
    monkeypatch.setattr(downloads, "LARGEST_DOWNLOAD", len(NOISE))
    assert failure(fresh().open, "net", "2.0").cause is Cause.TOO_LARGE


def test_releases_are_listed_and_matched_by_version(index):
    index.add("net", "1.10", {}, requires_python=">=3.9.2")
    index.add("net", "1.9", {"net.py": "yanked"}, yanked=True)
    index.add("net", "1.10+cpu", {})
    index.add_file("net", "net-extras-3.0.tar.gz", b"")
    old, new, _ = fresh().releases("net")
    assert (str(old.version), old.is_yanked, new.is_yanked) == ("1.9", True, False)
    assert new.uploaded.startswith("2024-01-02") and new.files[0].size
    assert new.has_wheel_for((3, 9), "linux") and not new.has_wheel_for((3, 8), "linux")
    assert fresh().open("net", "1.9").read("net.py") == b"yanked"
    opened = [fresh().open("net", v).version for v in ("1.10.0", "1.10+cpu", "1.10+cu118")]
    assert opened == ["1.10", "1.10+cpu", "1.10"]
    for name, version in [("net", "1.1"), ("net", "3.0"), ("nut", "1.9"), ("../net", "1.9")]:
        assert failure(fresh().open, name, version).cause is Cause.MISSING
    assert [path for path in index.log if "simple" in path][-1] == "/simple/nut/"


def test_a_listing_expires_only_for_what_may_have_changed(index, monkeypatch):
    index.add("net", "1.0", {})
    fresh().open("net", "1.0")
    index.add("net", "2.0", {})
    assert len(fresh().releases("net")) == 1
    monkeypatch.setattr(package_index, "NEWEST_SECONDS", -1)
    monkeypatch.setattr(package_index, "MISSING_SECONDS", -1)
    index.log.clear()
    assert fresh().open("net", "1.0").version == "1.0"
    assert len(fresh(offline=True).releases("net")) == 1 and not index.log
    assert fresh().open("net", "2.0").version == "2.0" and len(fresh().releases("net")) == 2


def test_the_wheel_that_suits_is_preferred(index):
    tags = ["cp38-cp38-win_amd64", "cp38-cp38-manylinux1_x86_64", "cp310-abi3-manylinux1_x86_64"]
    index.add_file("net", "net-1.0.tar.gz", tarred({"net-1.0/net.py": "sdist"}))
    for tag in tags:
        index.add("net", "1.0", {"net-1.0.data/platlib/net.py": tag}, tag)
    readers = [((3, 8), "windows"), ((3, 8), "linux"), ((3, 12), "linux"), ((3, 12), "macos")]
    chosen = [fresh().open("net", "1.0", *reader).read("net.py").decode() for reader in readers]
    assert chosen == [*tags, tags[2]]


@pytest.mark.parametrize(("suffix", "pack"), [(".tar.gz", tarred), (".zip", zipped)])
def test_an_sdist_is_read_as_text(index, monkeypatch, suffix, pack):
    files = {
        "my-net-1.0/setup.py": "open('ran', 'w')",
        "my-net-1.0/PKG-INFO": "Requires-Python: >=3.8\n",
        "my-net-1.0/src/net/__init__.py": "A = 1",
        "my-net-1.0/src/net/logo.png": "no text",
        "my-net-1.0/../../outside.py": "",
    }
    index.add_file("my-net", f"my-net-1.0{suffix}", pack(files))
    index.add_file("my-net", f"my-net-2.0{suffix}", pack(files)[:100])
    index.add_file("my-net", f"my-net-3.0{suffix}", pack({"my-net-3.0/zeros": "0" * 2000}))
    for offline in (False, True):
        release = fresh(offline=offline).open("my_net", "1.0")
        assert release.names_in("net") == {"__init__.py", "logo.png"}
        assert (release.read("net/__init__.py"), release.read("net/logo.png")) == (b"A = 1", None)
        assert release.metadata.requires_python == ">=3.8"
    assert os.listdir() == ["own-cache"]
    assert failure(fresh().open, "my-net", "2.0").cause is Cause.BROKEN
    monkeypatch.setattr(sdists, "LARGEST_UNPACKED", 1999)
    assert failure(fresh().open, "my-net", "3.0").cause is Cause.TOO_LARGE


def test_a_broken_wheel_is_a_failure_and_no_missing_file(index):
    good = wheel("net", "1.0", {"net/a.py": "A = 1\n" * 1000})
    changed, understated = bytearray(good), bytearray(good)
    changed[45] ^= 0xFF
    struct.pack_into("<I", understated, good.index(b"PK\1\2") + 24, 10)
    for number, data in enumerate([good[:-30], b"<html>Sign in</html>", changed, understated]):
        index.add_file("net", f"net-{number}-py3-none-any.whl", bytes(data))
    for version in "0123":
        error = failure(lambda version: fresh().open("net", version).read("net/a.py"), version)
        assert error.cause is Cause.BROKEN
        assert str(error).startswith(f"net {version} can't be read: its wheel is broken")


def test_a_wheel_that_was_replaced_is_read_anew(index):
    index.add("net", "1.0", FILES)
    assert fresh().open("net", "1.0").read("net/a.py") == b"A = 1"
    index.listed.clear()
    index.add("net", "1.0", FILES | {"net/a.py": "A = 1234"})
    assert failure(fresh().open("net", "1.0").read, "net/b.py").cause is Cause.BROKEN
    assert fresh().open("net", "1.0").read("net/a.py") == b"A = 1234"


def test_a_large_member_is_not_fetched(index):
    index.add("net", "1.0", {"net/bomb.py": bytes(20_000_001), **FILES})
    release = fresh().open("net", "1.0")
    index.log.clear()
    assert release.read("net/bomb.py") is release.read("net/blob.bin", 1000) is None
    assert not index.log


def test_a_damaged_or_unwritable_cache_is_no_error(index, monkeypatch):
    index.add("net", "1.0", FILES)
    fresh().open("net", "1.0").read("net/a.py")
    for path in cache_entries():
        path.write_bytes(path.read_bytes()[:-1])
    assert fresh().open("net", "1.0").read("net/a.py") == b"A = 1"
    Path("file").touch()
    monkeypatch.setenv("CKPTDOCTOR_CACHE", "file")
    assert fresh().open("net", "1.0").read("net/a.py") == b"A = 1"


def test_a_host_that_gives_no_answer_is_asked_once(index, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_SECONDS", 0.3)
    index.is_silent, reader = True, fresh()
    errors = [failure(reader.open, name, "1.0") for name in ("net", "other", "net")]
    assert all(e.cause is Cause.UNREACHABLE and "no answer in time" in str(e) for e in errors)
    assert reader.requests == 1


def test_a_login_is_used_and_is_never_shown_or_kept(index, capsys, monkeypatch):
    index.login = "me:s3cr/et@x"
    index.add("net", "1.0", FILES)
    index.listed["net"][0]["url"] += "?token=s3cr"
    assert failure(fresh().open, "net", "1.0").cause is Cause.REFUSED
    refused = failure(fresh(index.url.replace("//", "//me:s3cret@")).open, "net", "1.0")
    assert refused.cause is Cause.REFUSED
    url = index.url.replace("//", "//me:s3cr%2Fet%40x@")
    assert fresh(url).open("net", "1.0").read("net/a.py") == b"A = 1"
    host = "127.0.0.1"
    Path("netrc").write_text(f"machine {host} login me password s3cr/et@x\n")
    Path("netrc").chmod(0o600)
    assert fresh().open("net", "1.0").read("net/b.py") == b"B = 2"
    kept = [f"{path}{zlib.decompress(path.read_bytes())}" for path in cache_entries()]
    shown = [refused, IndexSettings(url), configuration(url), *capsys.readouterr()]
    assert kept and "s3cr" not in repr([kept, shown])


def test_extra_indexes_and_folders_of_pip(index, start_index, monkeypatch, tmp_path):
    extra = start_index()
    index.add("net", "1.0", {})
    extra.add("net", "2.0", {})
    for folder, version in [("simple/net", "3.0"), ("wheels", "4.0")]:
        Path(folder).mkdir(parents=True)
        Path(folder, f"net-{version}-py3-none-any.whl").write_bytes(wheel("net", version, FILES))
    Path("simple/net/index.html").write_text('<a href="net-3.0-py3-none-any.whl">x</a>')
    local = (tmp_path / "simple").as_uri()
    Path("pip.conf").write_text(
        f"[global]\nextra-index-url =\n {extra.url}\n {local}\n[install]\nfind_links = wheels\n"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
    monkeypatch.setattr("ckptdoctor.remote.index.configuration._pip_files", lambda: ["pip.conf"])
    assert fresh(offline=True).open("net", "3.0").read("net/a.py") == b"A = 1"
    assert failure(fresh(offline=True).releases, "net").cause is Cause.OFFLINE
    assert [release.version.major for release in fresh().releases("net")] == [1, 2, 3, 4]
    assert [release.version.major for release in fresh(extra.url).releases("net")] == [2]
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    assert [release.version.major for release in fresh().releases("net")] == [4]


def test_the_first_of_uvs_indexes_that_has_a_distribution_wins(start_index, monkeypatch):
    own, default = start_index(), start_index()
    own.login = "me:word"
    own.add("net", "1.0", {})
    default.add("net", "2.0", {})
    default.add("other", "2.0", {})
    Path("pyproject.toml").write_text(f'[[tool.uv.index]]\nname = "our-own"\nurl = "{own.url}"\n')
    monkeypatch.setenv("UV_DEFAULT_INDEX", default.url)
    monkeypatch.setenv("UV_INDEX_OUR_OWN_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OUR_OWN_PASSWORD", "word")
    monkeypatch.setattr("ckptdoctor.remote.index.configuration._system_and_user_folders", list)
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.delenv("PIP_INDEX_URL")
    assert [str(release.version) for release in fresh().releases("net")] == ["1.0"]
    assert fresh().open("other", "2.0").version == "2.0"
    assert "/simple/net/" not in default.log


def test_a_server_leads_to_no_local_file(index, tmp_path):
    index.add("net", "1.0", {})
    (local := tmp_path / "net-1.0-py3-none-any.whl").write_bytes(wheel("net", "1.0", {}))
    index.listed["net"][0]["url"] = local.as_uri()
    assert failure(fresh().open, "net", "1.0").cause is Cause.MISSING


@pytest.mark.parametrize("files", [None, [3], [{"url": "net-1.0.zip", "upload-time": "never"}]])
def test_a_page_that_makes_no_sense(index, files):
    index.listed["net"] = files
    assert failure(fresh().releases, "net").cause is Cause.BROKEN
