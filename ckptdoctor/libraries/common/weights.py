"""Reads a model's weights: one file, or an index with its shards."""

import json
import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ckptdoctor.formats import detect, safetensors, shard_sets, small_files
from ckptdoctor.formats.graph import Reading
from ckptdoctor.formats.safetensors import SafetensorsRecord
from ckptdoctor.formats.small_files import Flaws
from ckptdoctor.model.facts import Facts, Part, TensorHeader
from ckptdoctor.model.library_records import Flaw, FlawKind, WrongField
from ckptdoctor.model.source import File
from ckptdoctor.pickles.nodes import pairs


class Weights(NamedTuple):
    """One weight file, or an index with its shards. Its faults matter only to who reads it."""

    name: str
    files: tuple[str, ...] = ()  # each is a part of the folder's facts
    flaws: tuple[Flaw, ...] = ()
    wrong_fields: tuple[WrongField, ...] = ()
    is_sharded: bool = False
    with_empty_metadata: frozenset[str] = frozenset()  # `{}`, which differs from having none
    variant: str | None = None  # such as `fp16`
    is_outside: bool = False  # the name leads out of the folder, so the file was not read
    unlisted: tuple[str, ...] = ()  # the keys that are in a shard, but not in the index

    def parts_in(self, facts: Facts) -> list[Part]:
        by_member = {part.member: part for part in facts.parts}
        return [by_member[member] for member in self.files]

    def headers_in(self, facts: Facts) -> list[TensorHeader] | None:
        """None unless every file is there, and holds a dict of tensors."""
        parts = self.parts_in(facts)
        if self.flaws or self.wrong_fields or any(part.headers is None for part in parts):
            return None
        return [header for part in parts for header in part.headers or ()]


def headers_of(reading: Reading) -> tuple[TensorHeader, ...] | None:
    """The tensors at the top of a dict. Another value has a header without a dtype."""
    graph = reading.graph
    entries = pairs(graph.pickle.root) if graph and not reading.facts.damage else None
    if graph is None or entries is None or not all(isinstance(key, str) for key, _ in entries):
        return None
    headers = []
    for key, node in entries:
        tensor = graph.tensor(node)
        dtype, shape = (tensor.dtype, tensor.shape) if tensor else (None, ())
        headers.append(TensorHeader(str(key), dtype, shape))
    return tuple(headers)


def _has_empty_metadata(file: File, facts: Facts) -> bool:
    if not isinstance(facts.record, SafetensorsRecord) or facts.record.metadata:
        return False
    if not safetensors.matches(file.read(0, detect.HEAD)):  # it lies in a compressed file
        return False
    length = int.from_bytes(file.read(0, safetensors.LENGTH_SIZE), "little")
    header = json.loads(file.read(safetensors.LENGTH_SIZE, length))
    return bool(header.get("__metadata__") == {})


def _listed_shards(index: str) -> Iterable[str]:
    return map(os.fspath, small_files.json_object(index)["weight_map"].values())


def read_weights(
    folder: str,
    name: str,
    parts: list[Part],
    named_by: str = "",
    shards_of: Callable[[str], Iterable[str]] = _listed_shards,
) -> Weights:
    """The file of this name or, for an index, its shards. Adds what they hold to `parts`."""
    flaws, is_sharded = Flaws(), shard_sets.is_weights_index(name)
    members = [name]
    if is_sharded and os.path.lexists(os.path.join(folder, name)):
        members, named_by = [], name
        with flaws.noting(name):
            members = sorted(set(shards_of(os.path.join(folder, name))))
            if not members:
                flaws.append(Flaw(FlawKind.MISSING, "", f"{name} names no shard"))
    files, with_empty_metadata = [], set()
    for member in members:
        path = os.path.join(folder, member)
        if os.path.isfile(path):
            with File.open(path) as file:
                reading = detect.read(file)
                files.append(member)
                parts.append(Part(member, reading.facts, headers=headers_of(reading)))
                if _has_empty_metadata(file, reading.facts):
                    with_empty_metadata.add(member)
        elif os.path.lexists(path) and not os.path.isdir(path):
            with flaws.noting(member):
                small_files.require(path)
        else:
            kind = "shard" if named_by == name else "file"
            flaws.append(Flaw(FlawKind.MISSING, member, f"{named_by} names this {kind}"))
    return Weights(
        name,
        tuple(files),
        tuple(flaws),
        flaws.wrong_fields,
        is_sharded,
        frozenset(with_empty_metadata),
    )
