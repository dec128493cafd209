"""The changes that need a flag, and `diff`."""

import argparse
import collections
import datetime
import pathlib

import numpy
import own_code
import pytest
import safetensors.torch
import specimens
import torch
from kit import NEW, OLD, assert_same_tensors, convert, converted, inspect
from torch import nn

import ckptdoctor


def test_plain_lists_each_change_and_the_default_load_takes_the_result():
    args = argparse.Namespace(lr=0.1, out=pathlib.Path("a/b"), norm=nn.LayerNorm)
    run = {
        "args": args,
        "same": args,
        "best": numpy.float32(0.25),
        "mean": numpy.asfortranarray(numpy.arange(6, dtype=">i4").reshape(2, 3)),
        "names": numpy.array(["cat", "é"]),
        "history": collections.defaultdict(list, loss=[1.0]),
        "day": datetime.date(2021, 3, 4),
        "own": [own_code.Window(1, 2), own_code.Split.TRAIN, own_code.Table(a=1)],
        "labelled": specimens.labelled(torch.ones(1)),
    }
    torch.save(run, "run.pt")
    assert "--plain" in convert("run.pt").reason
    plain = converted("run.pt", plain=True)
    assert plain["same"] is plain["args"]
    assert plain.pop("mean").tolist() == [[0, 1, 2], [3, 4, 5]]
    assert vars(plain.pop("labelled")) == {}
    assert plain == {
        "args": {"lr": 0.1, "out": "a/b", "norm": "torch.nn.modules.normalization.LayerNorm"},
        "same": plain["args"],
        "best": 0.25,
        "names": ["cat", "é"],
        "history": {"loss": [1.0]},
        "day": "2021-03-04",
        "own": [(1, 2), "train", {"a": 1}],
    }
    changes = {c.key_path: c.what for c in convert("run.pt", "again.pt", plain=True).changes}
    assert changes.keys() >= {"args", "args.out", "best", "mean", "history", "own[2]", "labelled"}
    assert 'x["name"]' in changes["args"]


def test_state_dict_gives_torch_s_own_keys_without_the_class():
    shared = own_code.Scaled()
    shared.register_buffer("cache", torch.ones(1), persistent=False)
    model = nn.DataParallel(nn.Sequential(shared, nn.BatchNorm1d(2), shared, nn.LSTM(2, 2)))
    torch.save({"model": model, "epoch": 3}, "run.pt")
    loaded = converted("run.pt", state_dict=True)
    assert_same_tensors(loaded["model"], model.state_dict())
    assert loaded["epoch"] == 3 and not any(t.requires_grad for t in loaded["model"].values())


def test_state_dict_says_what_a_class_s_own_code_could_add():
    counting = own_code.Scaled()
    counting.steps = 7
    model = nn.Sequential(nn.Linear(1, 1), counting, nn.utils.spectral_norm(nn.Linear(1, 1)))
    torch.save({"model": model}, "run.pt")
    changes = {c.key_path: c.what for c in convert("run.pt", state_dict=True).changes}
    assert list(changes) == ["model", "model.1", "model.2"]
    assert "_extra_state is left out, along with steps" in changes["model.1"]
    assert "hooks are not run" in changes["model.2"]


def test_a_fix_that_restructures_keys_lists_their_path():
    hooked = nn.utils.spectral_norm(nn.Linear(1, 1))
    torch.save({"random": numpy.random.RandomState(5), "hooked": hooked}, "run.pt")
    paths = [change.key_path or "" for change in convert("run.pt", target=OLD).changes]
    assert "random" in paths
    assert any(path.startswith("hooked._load_state_dict_pre_hooks[") for path in paths)


def test_salvage_lists_a_lost_storage_that_no_tensor_holds():
    torch.save({"w": torch.ones(2), "raw": torch.ones(5000).untyped_storage()}, "run.pt")
    pathlib.Path("cut.pt").write_bytes(pathlib.Path("run.pt").read_bytes()[:-9000])
    assert ("lost, and left out", "raw") in convert("cut.pt", salvage=True).changes
    assert list(torch.load("out.pt")) == ["w"]


def test_python_2_keys_that_are_not_ascii():
    start, text_key = b"\x80\x02}U\x05words}(U\x02\xc3\xa9K\x01", b"X\x02\0\0\0\xc3\xa9K\x02"
    pathlib.Path("one.pkl").write_bytes(start + b"us.")
    assert "words" in [change.key_path for change in convert("one.pkl", "out.pkl").changes]
    pathlib.Path("both.pkl").write_bytes(start + text_key + b"us.")
    assert "would become one key" in convert("both.pkl", "other.pkl").reason


def test_select_drop_strip_and_rename():
    model = nn.DataParallel(nn.Sequential(nn.Linear(1, 1), nn.BatchNorm1d(1)))
    torch.save({"model": model.state_dict(), "optimizer": {"lr": 1}, "epoch": 3}, "run.pt")
    (note,) = inspect("run.pt").findings
    assert (note.code, note.key_path) == ("key-prefix", "model")
    assert list(converted("run.pt", drop=["optimizer"])) == ["model", "epoch"]
    picked = converted("run.pt", select=["model.*.0.*", "epoch"], rename_key={"bias": "beta"})
    assert list(picked["model"]) == ["module.0.weight", "module.0.beta"] and picked["epoch"] == 3
    stripped = converted("run.pt", strip_prefix=["module."])["model"]
    model.module.load_state_dict(stripped)
    assert stripped._metadata == model.module.state_dict()._metadata
    assert "no key matches optimiser" in convert("run.pt", drop=["optimiser"]).reason
    assert "both become" in convert("run.pt", rename_key={"epoch": "model"}).reason


@pytest.mark.parametrize(
    "old", ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]
)
def test_a_cast_gives_torch_s_value_for_every_byte(old):
    if not hasattr(torch, old):
        pytest.skip(f"torch {torch.__version__} has no {old}")
    tensor = torch.arange(256, dtype=torch.uint8).repeat(2).view(getattr(torch, old))
    torch.save(tensor, "x.pt")
    assert f"--cast {old}=float32" in convert("x.pt", target=OLD).reason
    loaded = converted("x.pt", target=OLD, cast={old: "float32"})
    torch.testing.assert_close(loaded, tensor.float(), rtol=0, atol=0, equal_nan=True)


def test_a_cast_keeps_views_and_refuses_to_round():
    base = torch.tensor([[1, 2], [3, 60000]]).to(torch.uint16)
    torch.save([base, base.t()], "x.pt")
    first, second = converted("x.pt", target=OLD, cast={"uint16": "int32"})
    assert second.tolist() == [[1, 3], [2, 60000]] and first.data_ptr() == second.data_ptr()
    assert "exactly" in convert("x.pt", "short.pt", cast={"uint16": "int16"}).reason
    assert not pathlib.Path("short.pt").exists()


def test_a_container_by_name(weights):
    assert convert("weights.pt", "legacy.pt", format="legacy").report.facts.format == "legacy"
    assert convert("legacy.pt", "zip.pt", format="zip").status == "converted"
    assert_same_tensors(torch.load("zip.pt", mmap=True), weights)
    assert "no container" in convert("legacy.pt", target=OLD, format="zip").reason


def test_safetensors_and_back():
    base = torch.arange(24.0).reshape(2, 3, 4)
    tensors = {
        "base": base,
        "tied": base,
        "turned": base.permute(2, 0, 1),
        "steps": base[1:, ::2, 1::2],
        "spread": torch.ones(3, 1).expand(3, 2),
        "half": nn.Parameter(base.bfloat16()[0]),
        "negated": torch.complex(base, base).conj().imag,
        "scalar": torch.tensor(True),
        "none": torch.zeros(0, 2),
    }
    torch.save({"model": tensors, "epoch": 1}, "run.pt")
    assert "--select" in convert("run.pt", "run.safetensors").reason
    assert convert("run.pt", "run.safetensors", select=["model"]).status == "converted"
    flat = safetensors.torch.load_file("run.safetensors")
    assert_same_tensors({key: flat[key] for key in tensors}, tensors)
    back = converted("run.safetensors", target=OLD)
    assert_same_tensors({key: back[key] for key in tensors}, tensors)
    found = ckptdoctor.diff("run.pt", "run.safetensors", deep=True)
    assert (found.prefixes, found.differences, found.shared) == (("model.", ""), (), 9)


@pytest.mark.filterwarnings("ignore")
def test_diff_finds_what_lies_behind_missing_keys(cli):
    def build(norm):
        return nn.Sequential(norm(nn.Linear(3, 2)), nn.Linear(2, 5))

    old, new = build(nn.utils.weight_norm), build(nn.utils.parametrizations.weight_norm)
    saved = nn.DataParallel(old).state_dict() | {"module.position_ids": torch.arange(9)}
    torch.save(saved, "old.pt")
    torch.save(new.state_dict(), "new.pt")
    found = ckptdoctor.diff("old.pt", "new.pt")
    assert found.prefixes == ("module.", "")
    assert [d.kind for d in found.differences] == ["renamed", "renamed", "only-first"]
    assert cli("convert", "old.pt", *found.flags, "-o", "out.pt", "--target", NEW).returncode == 0
    assert ckptdoctor.diff("out.pt", "new.pt").is_same
    assert {d.kind for d in ckptdoctor.diff("out.pt", "new.pt", deep=True).differences} == {
        "values"
    }


def test_diff_of_shapes_and_dtypes(cli):
    torch.save({"a": torch.ones(2), "b": torch.ones(2)}, "one.pt")
    torch.save({"a": torch.ones(3), "b": torch.ones(2).half()}, "other.pt")
    done = cli("diff", "one.pt", "other.pt")
    assert done.returncode == 1
    assert "a: [2] against [3]" in done.stdout and "b: float32 against float16" in done.stdout
    assert cli("diff", "one.pt", "one.pt", "--deep").returncode == 0
