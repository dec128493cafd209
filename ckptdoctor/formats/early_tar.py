"""The tar format of torch 0.1, in which the first torchvision weights are still shipped.

`storages` and `tensors` each hold a pickled count, then per item a pickled header and raw data.
`pickle` holds the value, and refers to them by key.
"""

import functools
import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ckptdoctor.formats import census, extras
from ckptdoctor.formats.extras import Extra
from ckptdoctor.formats.graph import Graph, Reading, Storage, unread
from ckptdoctor.formats.registry import FileFormat
from ckptdoctor.formats.zip_archive import Member
from ckptdoctor.model import dtypes
from ckptdoctor.model.call import TORCH_LOAD
from ckptdoctor.model.facts import Damage, DamageKind, Facts, Format
from ckptdoctor.model.source import Source
from ckptdoctor.pickles.machine import parse
from ckptdoctor.pickles.nodes import Node, Persistent, call, named, sequence
from ckptdoctor.pickles.window import BrokenPickle

MEMBERS = ("pickle", "storages", "tensors")


class _Cursor:
    def __init__(self, source: Source) -> None:
        self.source, self.position = source, 0

    def value(self) -> Node:
        pickle = parse(self.source.slice(self.position))
        self.position += pickle.size
        return pickle.root

    def skip(self, size: int) -> int:
        """Returns where the skipped bytes start."""
        if not 0 <= size <= self.source.size - self.position:
            raise ValueError("an item runs past the end of its member")
        self.position += size
        return self.position - size

    def numbers(self, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}q", self.source.read(self.skip(8 * count), 8 * count))


def _define(graph: Graph, members: Mapping[str, Source]) -> dict[str, Node]:
    """The storages and tensors by key, as the nodes that a later release would write."""
    defined: dict[str, Node] = {}
    cursor = _Cursor(members["storages"])
    for _ in range(cursor.value()):
        key, device, kind = cursor.value()
        dtype = dtypes.BY_STORAGE[path.name if (path := named(kind)) else ""]
        storage = Storage(str(key), dtype, str(device), cursor.numbers(1)[0])
        storage.content = functools.partial(
            cursor.source.slice, cursor.skip(storage.size), storage.size
        )
        defined[storage.key] = graph.add(storage)
    for key, root, start, _ in sequence(cursor.value()) or ():
        view = defined[str(key)] = Persistent(None)
        graph.references[id(view)] = graph.references[id(defined[str(root)])][0], int(start)
        graph.pickle.shared[id(view)] = view

    cursor = _Cursor(members["tensors"])
    for _ in range(cursor.value()):
        key, storage_key, _ = cursor.value()
        rank = cursor.numbers(1)[0] & 0xFFFFFFFF  # the upper half is padding
        shape, strides, (start,) = cursor.numbers(rank), cursor.numbers(rank), cursor.numbers(1)
        stored = defined[str(storage_key)]
        defined[str(key)] = call("torch._utils._rebuild_tensor", stored, start, shape, strides)
    return defined


def _read(members: Mapping[str, Source], size: int, is_cut: bool) -> Reading | None:
    if sum(name in members for name in ("sys_info", *MEMBERS)) < 2 and list(members) != [
        "sys_info"
    ]:
        return None
    facts = Facts(Format.TAR, size)
    if is_cut:
        return Reading(facts)
    if missing := next((name for name in MEMBERS if name not in members), None):
        return unread(facts, DamageKind.MEMBER_MISSING, f"it lacks {missing}")
    try:
        graph = Graph(parse(members["pickle"]))
        defined = _define(graph, members)
        for node in graph.pickle.persistents:
            if named(node) is None:
                graph.stand_ins[id(node)] = defined[str(node.identity)]
    except BrokenPickle as error:
        return unread(facts, DamageKind.CORRUPT, error.what)
    except (ValueError, TypeError, LookupError, RecursionError):
        damage = Damage(DamageKind.CORRUPT, "its lists of storages and tensors don't fit together")
        return Reading(replace(facts, damage=(damage,)))

    def listing() -> Iterator[Extra]:
        for name, part in members.items():
            if name not in ("sys_info", *MEMBERS):
                yield extras.from_member(name, Member(part.size, functools.partial(part.slice, 0)))

    return Reading(census.describe(facts, graph), graph, extras=listing)


FORMAT = FileFormat(
    Format.TAR, "torch tar format", (TORCH_LOAD,), "a tar file from torch.save", read_tar=_read
)
