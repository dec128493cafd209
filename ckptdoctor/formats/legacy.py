"""The format that `torch.save` wrote up to 1.5: five pickles, then the storages.

The pickles are a magic number, the format's version, facts about the system, the value, and the
storages' keys. Each storage is then an eight-byte count of elements, and the elements.
"""

import functools
import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ckptdoctor.formats import census, elements, extras, stamp
from ckptdoctor.formats.extras import Extra
from ckptdoctor.formats.graph import Graph, Reading, Storage
from ckptdoctor.formats.registry import FileFormat, Writer
from ckptdoctor.model.assembly import Joined
from ckptdoctor.model.call import TORCH_LOAD
from ckptdoctor.model.facts import Damage, DamageKind, Facts, Format
from ckptdoctor.model.fixes import Container
from ckptdoctor.model.source import Source
from ckptdoctor.pickles.emitter import dumps
from ckptdoctor.pickles.machine import parse
from ckptdoctor.pickles.nodes import Dict, List, Pickle, sequence
from ckptdoctor.pickles.window import BrokenPickle

MAGIC = 0x1950A86A20F9469CFC6C
VERSION = 1001
COUNT_SIZE = 8


def _attach(graph: Graph, keys: list[str], source: Source, position: int) -> Iterator[Damage]:
    end = position + sum(COUNT_SIZE + graph.storages[key].size for key in keys)
    for index, key in enumerate(keys):
        storage = graph.storages[key]
        if position + COUNT_SIZE + storage.size > source.size:
            what = f"it ends in storage {index + 1:,} of {len(keys):,}"
            yield census.with_losses(
                Damage(DamageKind.TRUNCATED, what, missing_bytes=end - source.size), graph
            )
            return
        if source.seeks_cheaply or index == len(keys) - 1:
            count = int.from_bytes(source.read(position, COUNT_SIZE), "little")
            if count != storage.count:
                yield Damage(
                    DamageKind.CORRUPT,
                    f"at byte {position:,}: a storage of {storage.count:,} elements "
                    f"is announced as {count:,}",
                )
                return
        storage.content = functools.partial(source.slice, position + COUNT_SIZE, storage.size)
        position += COUNT_SIZE + storage.size


def read(source: Source, magic: Pickle | BrokenPickle) -> Reading | None:
    if isinstance(magic, BrokenPickle) or type(magic.root) is not int or magic.root != MAGIC:
        return None
    facts = Facts(Format.LEGACY, source.size)
    pickles, position = [magic], magic.size
    damage: list[Damage] = []
    while len(pickles) < 5 and not damage:
        try:
            pickles.append(parse(source.slice(position)))
            position += pickles[-1].size
        except BrokenPickle as error:
            died = len(pickles) == 3 and position == source.size
            header_only = Damage(DamageKind.SAVE_DIED, "it holds the header and nothing else")
            damage.append(header_only if died else census.broken(error, position))
    if len(pickles) > 1 and not (type(pickles[1].root) is int and pickles[1].root == VERSION):
        damage = [Damage(DamageKind.CORRUPT, f"the format's version is not {VERSION}")]
    if len(pickles) < 4:
        return Reading(replace(facts, damage=tuple(damage)))

    facts = replace(facts, versions=stamp.versions_in_header(pickles[2].root))
    graph = Graph(pickles.pop(3))
    graph.resolve_storages()
    if damage:
        damage = [census.with_losses(damage[0], graph)]
    else:
        keys = [str(key) if isinstance(key, str) else "" for key in sequence(pickles[3].root) or ()]
        if sorted(keys) != sorted(graph.storages):
            damage = [
                Damage(DamageKind.CORRUPT, "the list of storages differs from those of the value")
            ]
        else:
            damage = list(_attach(graph, keys, source, position))
    end = position + sum(COUNT_SIZE + storage.size for storage in graph.storages.values())
    facts = replace(facts, damage=tuple(damage), trailing_bytes=max(0, source.size - end))

    def listing() -> Iterator[Extra]:
        if facts.versions:
            yield extras.STAMP
        yield from extras.after_value(source, end)()

    return Reading(census.describe(facts, graph, pickles), graph, extras=listing)


_SYSTEM = Dict([
    "protocol_version", VERSION, "little_endian", True,
    "type_sizes", Dict(["short", 2, "int", 4, "long", 4]),
])  # fmt: skip


def write(pickle: Source, storages: Mapping[str, Storage]) -> Source:
    parts: list[Source | bytes] = [dumps(MAGIC), dumps(VERSION), dumps(_SYSTEM)]
    parts += [pickle, dumps(List(list(storages)))]
    for storage in storages.values():
        parts += [struct.pack("<q", storage.count), elements.content_of(storage)]
    return Joined(parts)


FORMAT = FileFormat(
    Format.LEGACY,
    "torch legacy format",
    (TORCH_LOAD,),
    "a file from torch.save",
    read_pickle=read,
    writers=(Writer(Container.LEGACY, "torch's legacy format", write),),
)
