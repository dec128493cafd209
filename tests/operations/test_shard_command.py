import collections
import json
import os
import pickle
import tracemalloc
from pathlib import Path

import numpy
import pytest
import safetensors.torch
import torch
from typer.testing import CliRunner

import ckptdoctor
from ckptdoctor.cli.main import application
from ckptdoctor.model.errors import Refusal
from ckptdoctor.operations.sharding import shard

SAVERS = {
    "zip": torch.save,
    "legacy": lambda value, path: torch.save(value, path, _use_new_zipfile_serialization=False),
    "pickle": lambda value, path: Path(path).write_bytes(pickle.dumps(value, 4)),
}


def read_list(folder="a.pt.shards"):
    return list(ckptdoctor.load_shards(folder, weights_only=False))


def read_state_dict(index, load=torch.load):
    homes = json.loads(Path(index).read_text())["weight_map"]
    files = {name: load(Path(index).with_name(name)) for name in set(homes.values())}
    assert sum(map(len, files.values())) == len(homes)
    return {key: files[name][key] for key, name in homes.items()}


@pytest.mark.parametrize("saver", SAVERS)
def test_a_list_of_mixed_items_comes_back_equal(saver):
    labels = ["cat", "dog"]
    items = [{"n": n, "labels": labels, "x": torch.full((99,), n)} for n in range(40)]
    SAVERS[saver]([*items, numpy.arange(3), *range(2500)], "a.pt")
    assert len(shard("a.pt", 50_000).shards) > 3
    loaded = read_list()
    assert [(i["n"], i["labels"], i["x"].tolist()) for i in loaded[:40]] == [
        (n, labels, [n] * 99) for n in range(40)
    ]
    assert loaded[0]["labels"] is loaded[1]["labels"]
    assert (loaded[40].tolist(), loaded[41:]) == ([0, 1, 2], list(range(2500)))


@pytest.mark.parametrize("budget", [1_000_000, 7_000_000], ids=["by item", "by run"])
def test_shards_of_a_long_list_load_within_the_budget(budget):
    items = [(f"text {n}", n) for n in range(18_000)]
    torch.save(items, "a.pt")
    first, *others = shard("a.pt", budget).shards
    assert others and read_list() == items
    tracemalloc.start()
    try:
        torch.load(first.path, weights_only=False)
        assert budget / 5 < tracemalloc.get_traced_memory()[1] < budget
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint16])
def test_views_take_only_their_part_of_a_storage_along(dtype):
    table = torch.arange(60_000).to(dtype).reshape(60, 1000)
    torch.save([row[1::2] for row in table], "a.pt")
    split = shard("a.pt", 50_000)
    assert sum(os.path.getsize(each.path) for each in split.shards) < 1.3 * table.nbytes
    assert torch.stack(read_list()).tolist() == table[:, 1::2].tolist()


def test_a_state_dict_gets_the_hugging_face_index_and_keeps_its_ties():
    model = torch.nn.Sequential(*(torch.nn.Linear(100, 100) for _ in range(5)))
    model[4].weight = model[0].weight
    torch.save(model.state_dict(), "pytorch_model.bin")
    split = shard("pytorch_model.bin", 100_000, "out")
    assert sorted(os.listdir("out")) == [
        "pytorch_model-00001-of-00002.bin",
        "pytorch_model-00002-of-00002.bin",
        "pytorch_model.bin.index.json",
    ]
    loaded = read_state_dict(split.index)
    torch.testing.assert_close(loaded, dict(model.state_dict()), rtol=0, atol=0)
    assert loaded["0.weight"].data_ptr() == loaded["4.weight"].data_ptr()
    first = torch.load(split.shards[0].path)
    assert type(first) is collections.OrderedDict and "0" in first._metadata
    assert json.loads(Path(split.index).read_text())["metadata"] == {"total_size": 162_000}


def test_safetensors_stay_safetensors():
    weights = {f"w{n}": torch.rand(10_000) for n in range(4)}
    safetensors.torch.save_file(weights, "model.safetensors")
    split = shard("model.safetensors", 100_000, ".")
    assert (len(split.shards), Path(split.index).name) == (2, "model.safetensors.index.json")
    loaded = read_state_dict(split.index, safetensors.torch.load_file)
    torch.testing.assert_close(loaded, weights, rtol=0, atol=0)


def test_a_training_checkpoint_needs_a_key():
    torch.save({"epoch": 1, "model": {"w": torch.ones(2)}}, "a.pt")
    with pytest.raises(Refusal, match="--key can choose model"):
        shard("a.pt", 10**6)
    assert list(read_state_dict(shard("a.pt", 10**6, key="model").index)) == ["w"]


def cyclic():
    items = [1]
    items.append(items)
    torch.save(items, "a.pt")


def changed():
    torch.save([torch.full((99,), 0x41, dtype=torch.uint8)], "a.pt")
    Path("a.pt").write_bytes(Path("a.pt").read_bytes().replace(b"A" * 99, b"B" * 99))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (cyclic, "contains itself"),
        (changed, "checksum"),
        (lambda: Path("a.pt").write_bytes(pickle.dumps([1]) * 2), "would be lost"),
        (lambda: Path("a.pt").write_bytes(pickle.dumps([1, 2])[:-2]), "damaged"),
        (lambda: Path("a.pt").write_text("<html></html>"), "no list and no state_dict"),
    ],
)
def test_what_cant_be_split_whole_is_refused_and_nothing_is_written(make, message):
    make()
    with pytest.raises(Refusal, match=message):
        shard("a.pt", 10**6)
    assert os.listdir() == ["a.pt"]


def test_the_command_plans_writes_and_replaces_only_by_force(monkeypatch):
    def invoke(*flags):
        return CliRunner().invoke(application("shard"), ["shard", "a.pt", "--memory=1kB", *flags])

    monkeypatch.setattr("signal.signal", lambda *_: None)
    torch.save(["a" * 900, "b" * 900], "a.pt")
    assert len(json.loads(invoke("--dry-run", "--json").stdout)["shards"]) == 2
    assert os.listdir() == ["a.pt"]
    assert "2 items went into 2 shards" in (said := invoke().stdout) and "one item alone" in said
    assert json.loads(invoke("--json").stdout)["skipped"]
    torch.save(["c" * 900, "d" * 900], "a.pt")
    assert "--force replaces" in str(invoke().exception)
    assert invoke("--force").exit_code == 0
    assert len(os.listdir("a.pt.shards")) == 3
