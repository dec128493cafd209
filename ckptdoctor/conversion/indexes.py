"""Keeps the names and the index of a set of shards true to the shards."""

import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from ckptdoctor.formats import shard_sets, small_files
from ckptdoctor.formats.graph import Reading
from ckptdoctor.model import assembly
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.source import Memory, Source
from ckptdoctor.pickles.nodes import fields
from ckptdoctor.runtime import shard_index

FLAT, PICKLED = ".safetensors", ".bin"
FLAT_STEM, PICKLED_STEM = "model", "pytorch_model"


class Inventory(NamedTuple):
    """What an index records of one shard."""

    keys: tuple[str, ...]
    tensor_bytes: int
    parameters: int
    file_bytes: int


class ShardChange(NamedTuple):
    name: str  # the new one
    before: Inventory
    after: Inventory


def inventory(reading: Reading) -> Inventory:
    graph, facts = reading.graph, reading.facts
    entries = fields(graph.pickle.root) if graph else {}
    tensors = filter(None, map(graph.tensor, entries.values())) if graph else ()
    parameters = sum(math.prod(tensor.shape) for tensor in tensors)
    return Inventory(tuple(entries), facts.tensors.bytes, parameters, facts.size)


def name_in_format(name: str, is_flat: bool) -> str:
    """What a library calls these weights or their index, in safetensors or torch's format."""
    if (FLAT in name) == is_flat:
        return name
    old, new = (PICKLED, FLAT) if is_flat else (FLAT, PICKLED)
    old_stem, new_stem = (PICKLED_STEM, FLAT_STEM) if is_flat else (FLAT_STEM, PICKLED_STEM)
    if name.startswith((f"{old_stem}.", f"{old_stem}-")):
        name = new_stem + name.removeprefix(old_stem)
    if shard_sets.is_weights_index(name):
        return name.replace(f"{old}.", f"{new}.")
    return os.path.splitext(name)[0] + new


def _weight_map(old: Mapping[str, str], changes: Mapping[str, ShardChange]) -> dict[str, str]:
    """A shard whose keys stay the same keeps its rows."""
    rows = []
    for key, shard in old.items():
        change = changes.get(shard)
        if change is None:
            rows.append((key, shard))
        elif set(change.before.keys) == set(change.after.keys):
            rows.append((key, change.name))
    for change in changes.values():
        if set(change.before.keys) != set(change.after.keys):
            rows += [(key, change.name) for key in change.after.keys]
    homes: dict[str, str] = {}
    for key, shard in rows:
        if homes.setdefault(key, shard) != shard:
            raise Refusal(f"{homes[key]} and {shard} would both hold {key}")
    return homes


def _updated_index(index: dict[str, Any], changes: Mapping[str, ShardChange]) -> dict[str, Any]:
    totals = dict(index.get("metadata") or {})
    for change in changes.values():
        growth = {
            "total_size": change.after.tensor_bytes - change.before.tensor_bytes,
            "total_parameters": change.after.parameters - change.before.parameters,
        }
        for label, amount in growth.items():
            if type(totals.get(label)) is int:
                totals[label] += amount
    updated = index | {"weight_map": _weight_map(index["weight_map"], changes)}
    return updated | {"metadata": totals} if totals else updated


def updated(path: str, changes: Mapping[str, ShardChange]) -> Source | None:
    """The index after these changes to its shards; None if it is right as it is."""
    flaws = small_files.Flaws()
    with flaws.noting(path):
        old = small_files.json_object(path)
        if not shard_sets.is_list_index(path):
            new = _updated_index(old, changes)
            return None if new == old else assembly.json_file(new)
        shards = [shard_index.Shard(**row) for row in old["shards"]]
        sizes = {name: change.after.file_bytes for name, change in changes.items()}
        resized = [shard._replace(bytes=sizes.get(shard.file, shard.bytes)) for shard in shards]
        text = shard_index.encode(shard_index.Index(old["complete"], resized))
        return None if resized == shards else Memory(text)
    raise Refusal(f"{path} can't be brought up to date: {flaws[0].what}")
