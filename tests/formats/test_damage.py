"""What happens to a file between the save and the load, and what `repair` gets back."""

import bz2
import gzip
import hashlib
import io
import lzma
import pickle
import struct
import tarfile
import zipfile
from pathlib import Path

import pytest
import safetensors.torch
import torch
from kit import NEW, assert_same_tensors, codes, converted, inspect

import ckptdoctor
from ckptdoctor.knowledge.collector import handmade


def rezipped(data, rename=str, extra=(), change=bytes):
    source, out = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in filter(rename, source.namelist()):
            archive.writestr(rename(name), change(source.read(name)))
        for name in extra:
            archive.writestr(name, b"x")
    return out.getvalue()


def tarred(data):
    out, member = io.BytesIO(), tarfile.TarInfo("weights.pt")
    member.size = len(data)
    with tarfile.open(fileobj=out, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(data))
    return out.getvalue()


def spoil(change):
    Path("bad.pt").write_bytes(change(Path("weights.pt").read_bytes()))
    with pytest.raises(Exception):  # noqa: B017 (any error shows that the damage is real)
        torch.load("bad.pt")
    return inspect("bad.pt")


@pytest.mark.parametrize(
    "code, change",
    [
        ("wrapped", gzip.compress),
        ("wrapped", bz2.compress),
        ("wrapped", lzma.compress),
        ("wrapped", tarred),
        ("wrapped", lambda data: handmade.zipped([("README", b"hi"), ("run/best.pt", data)])),
        ("archive-layout", lambda data: rezipped(data, lambda name: name.partition("/")[2])),
        ("archive-layout", lambda data: rezipped(data, lambda name: "download/" + name)),
        ("archive-layout", lambda data: rezipped(data, extra=["__MACOSX/._weights"])),
        ("truncated", lambda data: data[: data.index(b"PK\1\2")]),
        ("line-ends", lambda data: data.replace(b"\n", b"\r\n")),
    ],
)
def test_repair_gets_every_value_back(weights, code, change):
    assert codes(spoil(change))[0] == code
    (outcome,) = ckptdoctor.repair("bad.pt", "good.pt", target=NEW)
    assert outcome.status == "converted"
    assert_same_tensors(torch.load("good.pt", mmap=True), weights)


@pytest.mark.parametrize(
    "content, code, said",
    [
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 4200\n",
            "lfs-pointer",
            "4,200",
        ),
        (
            b"\xef\xbb\xbfversion https://git-lfs.github.com/spec/v1\r\nsize 7\r\n",
            "lfs-pointer",
            "7 bytes",
        ),
        (b"/annex/objects/SHA256E-s9000--ab.pt\n", "annex-pointer", "9,000"),
        (b"outs:\n- md5: ab\n  size: 12\n  path: model.pt\n", "dvc-pointer", "model.pt"),
        (b"\n<!DOCTYPE html><title>Sign in &amp; retry</title>", "web-page", "Sign in & retry"),
        (b'{"error": "Repository not found"}', "web-page", "Repository not found"),
        (
            b"<?xml version='1.0'?><Error><Code>AccessDenied</Code></Error>",
            "web-page",
            "AccessDenied",
        ),
        (b"", "empty-file", ""),
        (bytes(5000), "zero-filled", ""),
        (b"epoch,loss\n1,0.5\n", "not-a-checkpoint", "epoch,loss"),
        (b"GGUF\3\0\0\0" + bytes(16), "wrong-loader", ""),
    ],
)
def test_what_is_no_checkpoint(weights, content, code, said):
    file = spoil(lambda data: content)
    assert codes(file) == [code]
    assert said in str(file.findings[0].details)
    assert "weights_only=False" not in str(file.findings[0].advice)


@pytest.mark.parametrize("is_zip", [True, False])
def test_salvage_keeps_whole_tensors_and_fills_in_nothing(weights, is_zip):
    torch.save(weights, "weights.pt", _use_new_zipfile_serialization=is_zip)
    data = Path("weights.pt").read_bytes()
    starts = {key: data.index(tensor.numpy().tobytes()) for key, tensor in weights.items()}
    cut = sorted(starts.values())[2] + 100
    file = spoil(lambda data: data[:cut])
    whole = {key: tensor for key, tensor in weights.items() if starts[key] + 400 <= cut}
    assert codes(file) == ["truncated"] and "2 tensors" in dict(file.findings[0].details)["whole"]
    assert ckptdoctor.repair("bad.pt", "good.pt", target=NEW)[0].status == "refused"
    (outcome,) = ckptdoctor.repair("bad.pt", "good.pt", target=NEW, salvage=True)
    assert_same_tensors(torch.load("good.pt"), whole)
    assert {change.key_path for change in outcome.changes} == weights.keys() - whole.keys()


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_save_that_died(is_zip):
    with pytest.raises((AttributeError, pickle.PicklingError)):
        torch.save([lambda: 0], "died.pt", _use_new_zipfile_serialization=is_zip)
    assert codes(inspect("died.pt")) == ["save-died"]


def test_a_missing_member(weights):
    file = spoil(lambda data: rezipped(data, lambda name: "" if name.endswith("data/1") else name))
    assert codes(file) == ["member-missing"]
    assert "layer1.weight" in dict(file.findings[0].details)["lost"]


def test_an_unpacked_archive_and_its_loose_pickle(weights):
    zipfile.ZipFile("weights.pt").extractall()
    assert codes(inspect("weights")) == ["unpacked"]
    assert codes(inspect("weights/data.pkl")) == ["loose-pickle"]
    ckptdoctor.repair("weights", "good.pt", target=NEW)
    assert_same_tensors(torch.load("good.pt"), weights)


def test_a_text_pickle_with_changed_line_ends():
    Path("notes.pkl").write_bytes(pickle.dumps({"a": [1.5, "b"]}, 0).replace(b"\n", b"\r\n"))
    assert codes(inspect("notes.pkl")) == ["line-ends"]
    ckptdoctor.repair("notes.pkl", "good.pkl", target=NEW)
    assert pickle.loads(Path("good.pkl").read_bytes()) == {"a": [1.5, "b"]}


def test_a_changed_byte_is_found_by_deep_by_hash_and_by_convert(weights):
    data = Path("weights.pt").read_bytes()
    digest = hashlib.sha256(data).hexdigest()
    assert inspect("weights.pt", deep=True, sha256=digest).verdict == "loads"
    Path("weights.pt").write_bytes(data.replace(struct.pack("<f", 102), struct.pack("<f", 7)))
    assert inspect("weights.pt").verdict == "loads"
    assert codes(inspect("weights.pt", deep=True)) == ["checksum-mismatch"]
    assert codes(inspect("weights.pt", sha256=digest)) == ["checksum-mismatch"]
    for options in ({"target": "torch==1.4.0"}, {"target": NEW, "format": "safetensors"}):
        (outcome,) = ckptdoctor.convert("weights.pt", "out", **options)
        assert "checksum" in outcome.reason and not Path("out").exists()


def test_healthy_files_under_the_wrong_loader(weights):
    safetensors.torch.save_file(weights, "flat.pt")
    Path("plain.pt").write_bytes(pickle.dumps(weights))
    for path in ("flat.pt", "plain.pt"):
        assert codes(inspect(path))[0] == "wrong-loader"
        assert_same_tensors(converted(path), weights)
    assert codes(inspect("weights.pt", loader="torch.jit.load")) == ["wrong-loader"]
    ckptdoctor.convert("weights.pt", "out.pkl", target=NEW, loader="pickle.load")
    assert_same_tensors(pickle.loads(Path("out.pkl").read_bytes()), weights)


def test_the_tar_format():
    Path("early.pth").write_bytes(handmade.early_tar([1.5, -2.0]))
    assert torch.load("early.pth", weights_only=False).tolist() == [1.5, -2.0]
    assert inspect("early.pth", weights_only=False).verdict == "loads"
    assert codes(inspect("early.pth")) == ["weights-only"]
    assert converted("early.pth").tolist() == [1.5, -2.0]


def test_big_endian_tensors():
    file = handmade.Checkpoint(legacy=False)
    storage = file.storage("torch.FloatStorage", 2, struct.pack(">2f", 1.5, -2))
    members = file.members(handmade.tensor(storage, (2,)), 3, ["data"])
    Path("big.pt").write_bytes(handmade.zipped([*members, ("archive/byteorder", b"big")]))
    assert inspect("big.pt").verdict == "loads"
    assert codes(inspect("big.pt", target="torch==1.13.1")) == ["byte-order"]
    assert converted("big.pt", target="torch==1.13.1").tolist() == [1.5, -2]
    assert zipfile.ZipFile("out.pt").read("archive/byteorder") == b"little"
