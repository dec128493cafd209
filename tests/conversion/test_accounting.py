"""Every member, trailing byte and key of an input is in the output, or a flag dropped it."""

import gzip
import pickle
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from kit import OLD, assert_same_tensors
from trees import WEIGHTS, legacy, members_of, put, saved, snapshot, tarred, zipped

from ckptdoctor.conversion import planning
from ckptdoctor.formats import detect
from ckptdoctor.pickles.nodes import Dict

MEMBERS = members_of(saved(WEIGHTS))
WITH_MORE = {
    "tar bundle": (tarred({"config.yaml": b"precious", "w.ckpt": saved(WEIGHTS)}), "config.yaml"),
    "zip bundle": (zipped({"README": b"precious", "w.pt": saved(WEIGHTS)}), "README"),
    "added member": (zipped(MEMBERS | {"archive/extra/vocab.txt": b"precious"}), "vocab.txt"),
    "member outside": (zipped(MEMBERS | {"vocab.txt": b"precious"}), "vocab.txt"),
    "comment": (zipped(MEMBERS, comment=b"precious"), "comment"),
    "text after": (saved(WEIGHTS) + b"precious", "bytes"),
}


@pytest.mark.parametrize("kind", WITH_MORE)
def test_what_the_output_cant_hold_needs_a_flag_and_is_listed(doctor, kind):
    data, name = WITH_MORE[kind]
    put("a.pt", data)
    code, said = doctor("convert a.pt --in-place --no-backup", OLD)
    reason = said["files"][0]["reason"]
    assert code == 1 and name in reason and "--drop-extras" in reason
    assert snapshot() == {"a.pt": data}

    code, said = doctor("convert a.pt -o out.pt --drop-extras", OLD)
    assert code == 0 and any(name in change["what"] for change in said["files"][0]["changes"])
    assert_same_tensors(torch.load("out.pt"), WEIGHTS)


@pytest.mark.parametrize("kind", ["added member", "member outside", "comment"])
def test_a_zip_takes_members_along(doctor, kind):
    put("a.pt", WITH_MORE[kind][0])
    assert doctor("convert a.pt -o out.pt --rename-key w=v")[0] == 0
    assert b"precious" in members_of(Path("out.pt").read_bytes()).values()
    assert list(torch.load("out.pt")) == ["v"]


@pytest.mark.parametrize("first", [legacy(WEIGHTS), pickle.dumps({"w": 1}, 2)], ids=len)
def test_a_second_value_is_not_dropped(doctor, first):
    put("a.pt", first + first)
    code, said = doctor("convert a.pt -o out.pt --rename-key w=v")
    assert code == 1 and "after the first value" in said["files"][0]["reason"]


@pytest.mark.parametrize("first", [saved(WEIGHTS), gzip.compress(saved(WEIGHTS))], ids=len)
def test_a_second_archive_is_not_dropped(doctor, first):
    data = put("a.pt", first + saved({"precious": 1}))
    assert doctor("convert a.pt --in-place --no-backup", OLD)[0] == 1
    assert snapshot() == {"a.pt": data}


@pytest.mark.parametrize("flags", ["", "--drop-extras"])
def test_another_librarys_bundle_stays_a_bundle(doctor, flags):
    data = put("asr.nemo", WITH_MORE["tar bundle"][0])
    doctor(f"repair asr.nemo --in-place --no-backup {flags}")
    assert snapshot() == {"asr.nemo": data}
    assert doctor("inspect asr.nemo")[1]["files"][0]["verdict"] == "unknown"


def test_a_file_managers_litter_goes_without_a_flag_and_is_listed(doctor):
    put("a.pt", zipped({"__MACOSX/._w.pt": b"\0\5\26\7", "w.pt": saved(WEIGHTS)}))
    code, said = doctor("repair a.pt -o out.pt")
    assert code == 0 and any("._w.pt" in change["what"] for change in said["files"][0]["changes"])


def test_a_reader_that_lists_no_extras_gets_no_output(doctor, monkeypatch):
    read = detect.read
    monkeypatch.setattr(detect, "read", lambda *given: replace(read(*given), extras=None))
    put("a.pt")
    code, said = doctor("convert a.pt -o out.pt", OLD)
    assert code == 1 and "is not known" in said["files"][0]["reason"]


def test_a_writer_that_loses_a_key_gets_no_output(doctor, monkeypatch):
    store = planning.storing.store

    def store_without_the_last_key(bench, work, was):
        return store(bench, replace(work, root=Dict(bench.graph.pickle.root.items[:-2])), was)

    monkeypatch.setattr(planning.storing, "store", store_without_the_last_key)
    put("a.pt", {"w": torch.ones(1), "epoch": 3})
    code, said = doctor("convert a.pt -o out.pt", OLD)
    assert code == 1 and "epoch" in said["files"][0]["reason"]


@pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
)
@pytest.mark.parametrize(
    "spell",
    [
        lambda name: name.replace("/", "\\"),
        lambda name: f"./{name}",
        lambda name: f"Downloads\\{name}",
        lambda name: name.partition("/")[2],
    ],
    ids=["backslashes", "dot", "deeper", "flat"],
)
def test_a_zip_that_another_tool_packed_is_repaired_whole(doctor, spell, method):
    members = MEMBERS | {"archive/extra/vocab.txt": b"precious"}
    put("a.pt", zipped({spell(name): data for name, data in members.items()}, method))
    assert doctor("repair a.pt -o out.pt")[0] == 0
    assert_same_tensors(torch.load("out.pt"), WEIGHTS)
    assert b"precious" in members_of(Path("out.pt").read_bytes()).values()


def _deflate64(data):
    deflater = pytest.importorskip("inflate64").Deflater()
    return deflater.deflate(data) + deflater.flush()


def _zstandard(data):
    return pytest.importorskip("backports.zstd").compress(data)


@pytest.mark.parametrize(("method", "pack"), [(9, _deflate64), (93, _zstandard)])
def test_compressions_of_the_extra(doctor, monkeypatch, method, pack):
    class Compressor:
        def __init__(self):
            self.data = b""

        def compress(self, data):
            self.data += data
            return b""

        def flush(self):
            return pack(self.data)

    pack(b"")
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "_check_compression", lambda method: None)
        patch.setattr(zipfile, "_get_compressor", lambda *_: Compressor())
        put("a.pt", zipped(MEMBERS, method))
    assert doctor("inspect a.pt")[0] == 1
    assert doctor("repair a.pt -o out.pt")[0] == 0
    assert_same_tensors(torch.load("out.pt"), WEIGHTS)
