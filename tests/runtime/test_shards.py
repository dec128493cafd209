import json
import os
import tracemalloc
from pathlib import Path

import pytest
import torch

import ckptdoctor
from ckptdoctor import CheckpointError


def examples(count, width=4):
    return ({"id": n, "tokens": [f"w{n}-{k}" for k in range(width)]} for n in range(count))


def interrupted(count):
    yield from examples(count)
    raise KeyboardInterrupt


def shards(folder="set"):
    return sorted(Path(folder).glob("*.pt"))


@pytest.mark.parametrize("count", [0, 1, 1000])
def test_items_come_back_in_order_from_plain_torch_files(count):
    assert ckptdoctor.save_shards(examples(count), "set", memory="300kB") == count
    assert list(ckptdoctor.load_shards("set")) == list(examples(count))
    assert [item for path in shards() for item in torch.load(path)] == list(examples(count))
    assert len(shards()) > 2 or count < 2


def test_the_budget_holds_when_the_items_grow():
    def growing():
        yield from examples(3000, width=1)
        yield from examples(200, width=200)

    ckptdoctor.save_shards([1], "set")
    tracemalloc.start()
    try:
        ckptdoctor.save_shards(growing(), "set", memory="2MB")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0.7e6 < peak < 2e6


def test_rows_of_one_tensor_are_saved_without_the_other_rows():
    table = torch.rand(200, 500)
    ckptdoctor.save_shards(iter(table), "set", memory="100kB")
    assert sum(path.stat().st_size for path in shards()) < 1.5 * table.nbytes
    assert torch.equal(torch.stack(list(ckptdoctor.load_shards("set"))), table)


class Picture:
    """Its pixels show only when it is pickled, as if they lay in C."""

    def __reduce__(self):
        return bytes, (bytes(10_000),)


def test_what_an_object_pickles_counts_and_not_only_what_it_holds():
    ckptdoctor.save_shards((Picture() for _ in range(100)), "set", memory="500kB")
    assert max(path.stat().st_size for path in shards()) < 200_000


def test_items_that_share_a_huge_object_dont_get_a_file_each():
    vocabulary = [f"w{n}" for n in range(5000)]
    with pytest.warns(ckptdoctor.CheckpointWarning):
        ckptdoctor.save_shards(((n, vocabulary) for n in range(100)), "set", memory="100kB")
    assert len(shards()) == 1


def test_an_item_above_the_budget_is_saved_with_a_warning():
    with pytest.warns(ckptdoctor.CheckpointWarning, match="one item takes about"):
        ckptdoctor.save_shards(["a", "b" * 100_000, "c"], "set", memory="50kB")
    assert list(ckptdoctor.load_shards("set")) == ["a", "b" * 100_000, "c"]


def test_an_interrupted_set_is_refused_and_a_rerun_clears_it_away():
    with pytest.raises(KeyboardInterrupt):
        ckptdoctor.save_shards(interrupted(500), "set", memory="200kB")
    with pytest.raises(CheckpointError, match="interrupted"):
        ckptdoctor.load_shards("set")
    Path("set/notes.txt").touch()
    ckptdoctor.save_shards([1], "set")
    assert sorted(os.listdir("set")) == ["index.json", "notes.txt", shards()[0].name]


def test_a_complete_set_outlives_an_interrupted_replacement_and_can_feed_its_own():
    ckptdoctor.save_shards(range(3), "set")
    with pytest.raises(KeyboardInterrupt):
        ckptdoctor.save_shards(interrupted(500), "set", memory="200kB")
    assert len(shards()) == 1
    ckptdoctor.save_shards((2 * n for n in ckptdoctor.load_shards("set")), "set")
    assert list(ckptdoctor.load_shards("set")) == [0, 2, 4]


def edit_index(**changes):
    index = Path("set/index.json")
    index.write_text(json.dumps(json.loads(index.read_text()) | changes))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda: shards()[0].unlink(), "lacks its shard"),
        (lambda: os.truncate(shards()[0], 100), "has 100 bytes"),
        (lambda: os.unlink("set/index.json"), "has no index.json"),
        (lambda: os.truncate("set/index.json", 20), "damaged"),
        (lambda: edit_index(shards=[]), "damaged"),
        (lambda: edit_index(shards=[{"file": "../a.pt", "items": 3, "bytes": 1}]), "damaged"),
        (lambda: edit_index(schema=2), "newer ckptdoctor"),
    ],
)
def test_a_harmed_set_is_refused_before_its_first_item(harm, message):
    ckptdoctor.save_shards(range(3), "set")
    harm()
    with pytest.raises(CheckpointError, match=message):
        ckptdoctor.load_shards("set")


def test_bad_requests_touch_nothing():
    Path("index.json").write_text("{}")
    with pytest.raises(CheckpointError, match="no index of shards"):
        ckptdoctor.save_shards([1], ".")
    with pytest.raises(TypeError, match=r"\.items\(\)"):
        ckptdoctor.save_shards({"a": 1}, "set")
    with pytest.raises(ValueError, match="no amount of memory"):
        ckptdoctor.save_shards([1], "set", memory="plenty")
    assert (os.listdir(), Path("index.json").read_text()) == (["index.json"], "{}")
