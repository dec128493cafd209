"""Flags do to a folder or a set of shards what they do to a file, or are refused."""

import json
import os
from pathlib import Path

import pytest
import torch
from kit import NEW
from trees import WEIGHTS, model_folder, put, snapshot

import ckptdoctor

OTHER = {"head.gamma": torch.ones(2)}
INDEX = "pytorch_model.bin.index.json"
TOKENIZER = '{"version": "1.0", "model": {"type": "WordLevel", "vocab": {}, "unk_token": "a"}}'


def assert_same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


def by_index(folder, index=INDEX, load=torch.load):
    """The tensors as transformers finds them, once the index is seen to fit its shards."""
    content = json.loads(Path(folder, index).read_text())
    shards = {name: load(f"{folder}/{name}") for name in set(content["weight_map"].values())}
    assert {key: name for name, shard in shards.items() for key in shard} == content["weight_map"]
    tensors = {key: shards[name][key] for key, name in content["weight_map"].items()}
    assert content["metadata"]["total_size"] == sum(each.nbytes for each in tensors.values())
    return tensors


@pytest.mark.parametrize(
    ("line", "folder"),
    [
        ("m -o out", "out"),
        ("m --in-place", "m"),
        (f"m/{INDEX} --out-dir out", "out"),
        ("m/pytorch_model-00002-of-00002.bin --in-place", "m"),
    ],
)
def test_the_index_follows_a_renamed_key(doctor, line, folder):
    model_folder("m", WEIGHTS, OTHER)
    assert doctor(f"convert {line} --rename-key gamma=weight")[0] == 0
    assert_same(by_index(folder), WEIGHTS | {"head.weight": torch.ones(2)})


def test_the_index_follows_a_dropped_key_and_a_cast(doctor):
    model_folder("m", WEIGHTS | {"spare": torch.ones(9)}, OTHER)
    assert doctor("convert m -o out --drop spare --cast float32=float16")[0] == 0
    assert_same(by_index("out"), {key: each.half() for key, each in (WEIGHTS | OTHER).items()})


def test_key_flags_leave_the_other_checkpoints_of_a_folder(doctor):
    model_folder("m")
    optimizer = put("m/optimizer.pt")
    assert doctor("convert m -o out --rename-key w=v")[0] == 0
    assert list(torch.load("out/pytorch_model.bin")) == ["v"]
    assert Path("out/optimizer.pt").read_bytes() == optimizer


def test_a_key_that_no_shard_has_is_refused(doctor):
    model_folder("m", WEIGHTS, OTHER)
    code, said = doctor("convert m -o out --drop absent")
    assert code == 1 and "absent" in said["files"][0]["reason"] and not os.path.exists("out")


def test_a_folder_becomes_safetensors(doctor):
    load = pytest.importorskip("safetensors.torch").load_file
    model_folder("one")
    model_folder("two", WEIGHTS, OTHER)
    doctor("convert one two --out-dir out --format safetensors")
    assert sorted(os.listdir("out/one")) == ["config.json", "model.safetensors"]
    assert_same(load("out/one/model.safetensors"), WEIGHTS)
    assert_same(by_index("out/two", "model.safetensors.index.json", load), WEIGHTS | OTHER)


def test_a_new_format_in_place_is_a_usage_error(refused_usage):
    model_folder("m")
    assert "needs -o" in refused_usage("convert m --in-place --format safetensors")


@pytest.mark.parametrize("flag", ["--drop a", "--plain", "--cast float32=float16", "--format zip"])
def test_a_flag_for_tensors_is_not_ignored_on_a_tokenizer(refused_usage, flag):
    put("tokenizer.json", TOKENIZER)
    assert "holds no tensors" in refused_usage(f"convert tokenizer.json --out-dir out {flag}")


def test_a_dry_run_on_a_folder_writes_nothing(doctor):
    model_folder("m", WEIGHTS, OTHER)
    before = snapshot()
    for where in ("-o out", "--in-place"):
        code, said = doctor(f"convert m {where} --dry-run --rename-key w=v")
        assert (code, said["files"][0]["status"], snapshot()) == (0, "converted", before)


@pytest.mark.parametrize(
    "value", [[torch.ones(99) * n for n in range(6)], {f"w{n}": torch.ones(99) for n in range(6)}]
)
def test_a_smaller_set_of_shards_replaces_a_larger_one_whole(doctor, value):
    put("a.pt", value)
    put("out/notes.txt", "precious")
    assert len(doctor("shard a.pt -o out --memory 1kB")[1]["shards"]) > 1
    assert doctor("shard a.pt -o out --memory 1kB")[1]["skipped"]
    _, said = doctor("shard a.pt -o out --memory 1GB --force")
    written = [said["index"], said["shards"][0]["path"], "notes.txt"]
    assert sorted(os.listdir("out")) == sorted(map(os.path.basename, written))


def test_an_interrupted_set_of_shards_is_seen(doctor):
    def items():
        yield from (torch.ones(99) for _ in range(50))
        raise KeyError

    with pytest.raises(KeyError):
        ckptdoctor.save_shards(items(), "train", memory="10kB")
    assert doctor("inspect train", NEW)[0] == 1


def test_older_weights_in_another_format_dont_come_to_be_read(doctor):
    model_folder("sharded", WEIGHTS, OTHER)
    doctor("convert sharded -o m --format safetensors")
    put("m/pytorch_model.bin", {"w": torch.zeros(3)})
    for wanted in ("safetensors", "torch"):
        doctor(f"convert m -o {wanted} --format {wanted}")
        assert snapshot(wanted) == snapshot("m")


@pytest.mark.parametrize("name", ["model.safetensors", "one.bin", "model.safetensors.index.json"])
def test_an_index_gets_no_name_that_would_mislead_its_loader(refused_usage, name):
    model_folder("m", WEIGHTS, OTHER)
    assert "needs a name like" in refused_usage(f"convert m/{INDEX} -o m/{name}")


def test_the_config_follows_a_cast(doctor, monkeypatch):
    model_folder("m")
    put("m/config.json", '{"dtype": "float32", "text_config": {"torch_dtype": "float32"}}')
    before = snapshot("m")
    with monkeypatch.context() as inside:
        inside.chdir("m")
        assert doctor("convert . --in-place --cast float32=float16")[0] == 0
    config = json.loads(Path("m/config.json").read_text())
    assert config == {"dtype": "float16", "text_config": {"torch_dtype": "float16"}}
    assert snapshot("m.bak") == before


def test_a_snapshot_of_the_hub_gets_no_backup_that_passes_for_another(doctor):
    model_folder(folder := f"snapshots/{'a' * 40}")
    put(f"{folder}/config.json", '{"dtype": "float32"}')
    before = snapshot()
    assert doctor(f"convert {folder} --in-place --cast float32=float16")[0] == 1
    assert snapshot() == before
