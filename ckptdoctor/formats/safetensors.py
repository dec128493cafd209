"""safetensors: an eight-byte length, a JSON header, and the tensors' bytes end to end."""

import functools
import json
import math
import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ckptdoctor.formats import census, elements, extras, self_description
from ckptdoctor.formats.extras import Extra
from ckptdoctor.formats.graph import Graph, Reading, Storage, Tensor, dense_node, row_major, unread
from ckptdoctor.formats.registry import FileFormat, Writer
from ckptdoctor.model import dtypes, limits
from ckptdoctor.model.assembly import Joined
from ckptdoctor.model.call import SAFETENSORS_LOAD, SAFETENSORS_NUMPY_LOAD, Loader
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.facts import Damage, DamageKind, Facts, Format, Record, TensorSummary
from ckptdoctor.model.fixes import Container
from ckptdoctor.model.source import Source
from ckptdoctor.pickles.nodes import Dict, Pickle

LENGTH_SIZE = 8
SUB_BYTE_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}


@dataclass(frozen=True)
class SafetensorsRecord(Record):
    dtypes: tuple[str, ...]  # as the header spells them
    metadata: tuple[tuple[str, str], ...] = field(default=(), compare=False)


def matches(head: bytes) -> bool:
    return head[4:9] == b"\0\0\0\0{" and head[:4] != bytes(4)


def _check(key: str, entry: Any, position: int) -> int:
    """Returns where the tensor ends."""
    start, end = entry["data_offsets"]
    numbers = [start, end, *entry["shape"]]
    if not isinstance(entry["shape"], list) or any(
        type(n) is not int or not 0 <= n < 1 << 63 for n in numbers
    ):
        raise ValueError(f"{key} has a shape or an offset that is no count")
    if start != position or end < start:
        raise ValueError(f"{key} starts at {start:,}, and the one before ends at {position:,}")
    known = dtypes.BY_SAFETENSORS.get(entry["dtype"])
    bits = 8 * known.size if known else SUB_BYTE_BITS.get(entry["dtype"])
    if bits and math.prod(entry["shape"]) * bits != 8 * (end - start):
        raise ValueError(f"{key} has {end - start:,} bytes, which its shape doesn't fill")
    return int(end)


def read(source: Source) -> Reading:
    facts = Facts(Format.SAFETENSORS, source.size)
    length = int.from_bytes(source.read(0, LENGTH_SIZE), "little")
    limits.DESCRIPTION.check(length)
    base = LENGTH_SIZE + length
    if base > source.size:
        damage = Damage(
            DamageKind.TRUNCATED, "it ends inside the header", missing_bytes=base - source.size
        )
        return Reading(replace(facts, damage=(damage,)))
    try:
        header = json.loads(source.read(LENGTH_SIZE, length).decode("utf-8"))
        metadata = header.pop("__metadata__", None) or {}
        if not all(isinstance(value, str) for value in metadata.values()):
            raise ValueError("its metadata holds something other than text")
        ordered = sorted(header.items(), key=lambda item: item[1]["data_offsets"])
        size = 0
        for key, entry in ordered:
            size = _check(key, entry, size)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        what = str(error) if isinstance(error, ValueError) else "an entry is incomplete"
        return unread(facts, DamageKind.CORRUPT, f"the header is wrong: {what}")

    graph = Graph(Pickle(source, root=Dict([])))
    kinds: Counter[str] = Counter()
    for key, entry in ordered:
        start, end = entry["data_offsets"]
        dtype = dtypes.BY_SAFETENSORS.get(entry["dtype"]) or dtypes.named(str(entry["dtype"]))
        storage = Storage(key, dtype, "cpu", (end - start) // dtype.size)
        if base + end <= source.size:
            storage.content = functools.partial(source.slice, base + start, end - start)
        shape = tuple(entry["shape"])
        graph.pickle.root.items += [
            key,
            dense_node(graph.add(storage), dtype, 0, shape, row_major(shape)),
        ]
        kinds[dtype.name] += 1

    surplus, found = source.size - base - size, []
    if surplus < 0:
        cut = Damage(DamageKind.TRUNCATED, "it ends inside the tensors", missing_bytes=-surplus)
        found.append(census.with_losses(cut, graph))
    elif surplus:
        found.append(
            Damage(DamageKind.CORRUPT, f"{surplus:,} bytes follow the last tensor", repairable=True)
        )
    stored = tuple(sorted({str(entry["dtype"]) for _, entry in ordered}))
    facts = replace(
        facts,
        record=SafetensorsRecord(stored, tuple(metadata.items())),
        damage=tuple(found),
        prefixes=tuple(self_description.prefixes(graph)),
        tensors=TensorSummary(len(ordered), size, tuple(kinds.most_common())),
    )

    def listing() -> Iterator[Extra]:
        for key, text in metadata.items():
            if key != "format":
                yield Extra(f"__metadata__.{key}", len(text), is_key=True)
        yield from extras.from_bytes(source.slice(base + size), "after the last tensor")

    return Reading(facts, graph, extras=listing)


def write(tensors: Sequence[tuple[str, Tensor]], metadata: Iterable[tuple[str, str]]) -> Source:
    """The widest elements go first, so that every tensor is aligned."""
    header: dict[str, object] = {"__metadata__": {"format": "pt", **dict(metadata)}}
    parts, position = [], 0
    for key, tensor in sorted(tensors, key=lambda entry: -dtypes.named(entry[1].dtype).size):
        spelled = dtypes.named(tensor.dtype).safetensors
        if spelled is None or key in header:
            raise Refusal(f"safetensors can't hold {key}, a tensor of {tensor.dtype}")
        parts.append(elements.in_order(tensor))
        offsets = [position, position := position + parts[-1].size]
        header[key] = {"dtype": spelled, "shape": tensor.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return Joined([struct.pack("<Q", len(text)), text, *parts])


LOAD, NUMPY_LOAD = Loader(SAFETENSORS_LOAD), Loader(SAFETENSORS_NUMPY_LOAD)
FORMAT = FileFormat(
    Format.SAFETENSORS,
    "safetensors",
    (SAFETENSORS_LOAD, SAFETENSORS_NUMPY_LOAD),
    "a safetensors file",
    is_announced_by=matches,
    read_file=lambda source, head, read_part: read(source) if matches(head) else None,
    writers=(Writer(Container.SAFETENSORS, "safetensors", None),),
)
