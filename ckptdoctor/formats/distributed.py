"""A distributed checkpoint: `.metadata`, a pickle that says where each value lies, and shards.

A shard is many outputs of `torch.save`, end to end: one for each chunk of a tensor, and one for
each other value. The graph holds the state_dict with its tensors put together.
"""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ckptdoctor.formats import census, chunks, detect, elements
from ckptdoctor.formats.chunks import Box
from ckptdoctor.formats.extras import Extra
from ckptdoctor.formats.graph import Graph, Reading, integers, unread
from ckptdoctor.formats.joining import AXES, Joiner
from ckptdoctor.formats.layouts import FolderLayout
from ckptdoctor.model import dtypes, limits, tree
from ckptdoctor.model.call import DISTRIBUTED_LOAD, Loader
from ckptdoctor.model.errors import LimitExceeded
from ckptdoctor.model.facts import Damage, DamageKind, Facts, Format, Part, Record, TensorSummary
from ckptdoctor.model.source import File, Source
from ckptdoctor.pickles.nodes import CallNode, Dict, List, Node, fields, named, pairs, sequence
from ckptdoctor.runtime import wording

METADATA = ".metadata"
INDEX = limits.Limit("items of a list in a state_dict", 1_000_000)


@dataclass(frozen=True)
class DistributedRecord(Record):
    transforms: tuple[str, ...] = ()  # such as compression, under which nothing is checked

    def native_loader(self) -> str:
        return DISTRIBUTED_LOAD


class _Wrong(Exception):
    """The metadata contradicts itself."""


class _Place(NamedTuple):
    shard: str
    offset: int
    length: int
    transforms: tuple[str, ...]


def _state(node: Node) -> dict[str, Node]:
    return fields(node.state) if type(node) is CallNode else {}


def _shape(node: Node) -> tuple[int, ...]:
    if (found := integers(node)) is None:
        raise _Wrong("a size is no list of counts")
    AXES.check(len(found))
    return found


def _places(node: Node) -> Iterator[tuple[tuple[str, tuple[int, ...] | None], _Place]]:
    for index, info in pairs(node) or ():
        match _state(index), _state(info):
            case {"fqn": str(key)} as item, {
                "relative_path": str(shard),
                "offset": int(offset),
                "length": int(length),
            } as stored if min(offset, length) >= 0:
                used = sequence(stored.get("transform_descriptors")) or ()
                transforms = tuple(str(name) if isinstance(name, str) else "?" for name in used)
                start = integers(item.get("offset"))
                yield (key, start), _Place(shard, offset, length, transforms)


def _dtype(properties: Node) -> dtypes.Dtype:
    state = getattr(properties, "state", None)
    path = named(state[0] if type(state) is tuple and state else _state(properties).get("dtype"))
    if path is None:
        raise _Wrong("a tensor has no dtype")
    return dtypes.named(path.name)


def _nested(values: dict[str, Node], paths: dict[str, Node]) -> Dict:
    """Undoes the flattening of the keys, as `dcp_to_torch_save` does."""
    root = Dict([])
    known: dict[tuple[int, str | int], Node] = {}  # by container and step
    for key, value in values.items():
        steps = sequence(paths.get(key)) or [key]
        holder: Node = root
        limits.NESTING.check(len(steps))
        for step, following in zip(steps, [*steps[1:], None], strict=True):
            fits = type(step) is (str if type(holder) is Dict else int)
            if not fits or (following is None and (id(holder), step) in known):
                raise _Wrong(f"the path of {key} collides with another")
            if (id(holder), step) not in known:
                child = Dict([]) if type(following) is str else List([])
                known[id(holder), step] = value if following is None else child
                if type(holder) is Dict:
                    holder.items += step, known[id(holder), step]
                elif type(holder) is List and step >= 0:
                    INDEX.check(step)
                    holder.items += [None] * (step + 1 - len(holder.items))
                    holder.items[step] = known[id(holder), step]
                else:
                    raise _Wrong(f"the path of {key} collides with another")
            holder = known[id(holder), step]
    return root


class _Checkpoint(Joiner):
    def __init__(self, folder: str, metadata: dict[str, Node]) -> None:
        super().__init__()
        self.folder, self.places = folder, dict(_places(metadata.get("storage_data")))
        self.shards: dict[str, Source | None] = {}
        self.damage: dict[str, Damage] = {}  # by shard
        self.parts: dict[Facts, str] = {}
        self.checksums: list[tuple[str, Callable[[], Iterator[str]]]] = []
        self.transforms: dict[str, None] = {}
        self.kinds: Counter[str] = Counter()
        self.size = 0

    def shard(self, name: str) -> Source | None:
        if name not in self.shards:
            if os.path.isabs(name) or ".." in name.replace("\\", "/").split("/") or "\0" in name:
                raise _Wrong(f"it names {name}, which lies outside the folder")
            path = os.path.join(self.folder, name)
            self.shards[name] = self.open(path) if os.path.isfile(path) else None
        return self.shards[name]

    def part(self, key: str, start: tuple[int, ...] | None) -> Graph | None:
        """What `torch.save` wrote for a value or a chunk. None if it can't be had."""
        if (place := self.places.get((key, start))) is None:
            raise _Wrong(f"it doesn't say where {key} is stored")
        name, shard = place.shard, self.shard(place.shard)
        if shard is None:
            self.damage[name] = Damage(DamageKind.MEMBER_MISSING, f"the folder lacks {name}", name)
        elif (missing := place.offset + place.length - shard.size) > 0:
            if name in self.damage:
                missing = max(missing, self.damage[name].missing_bytes or 0)
            self.damage[name] = Damage(DamageKind.TRUNCATED, f"{name} ends early", name, missing)
        elif place.transforms:
            self.transforms |= dict.fromkeys(place.transforms)
        else:
            reading = detect.read(shard.slice(place.offset, place.length))
            facts = reading.facts
            if facts.format is Format.ZIP and not facts.damage and not facts.wrappers:
                self.parts.setdefault(facts, name)
                self.checksums += [(name, reading.bad_checksums)] if reading.bad_checksums else []
                return reading.graph
            damage = next(
                iter(facts.damage), Damage(DamageKind.CORRUPT, "it is no archive of torch's")
            )
            harm = (
                damage.harm
                if damage.harm in (DamageKind.LIMIT, DamageKind.OPAQUE)
                else DamageKind.CORRUPT
            )
            what = f"{key}, at byte {place.offset:,} of {name}: {damage.what}"
            self.damage.setdefault(name, Damage(harm, what, name))
        return None

    def value(self, key: str, entry: dict[str, Node]) -> Node:
        if "chunks" not in entry:  # a lost one stands as a lost tensor, so that it is listed
            part = self.part(key, None)
            return self.adopt(part) if part else self.dense(dtypes.named("uint8"), (0,), None)
        shape, dtype = _shape(entry.get("size")), _dtype(entry.get("properties"))
        stored = map(_state, sequence(entry["chunks"]) or ())
        boxes = [Box(_shape(box.get("offsets")), _shape(box.get("sizes"))) for box in stored]
        boxes = [box for box in boxes if math.prod(box.sizes)]
        if not chunks.tile(boxes, shape):
            raise _Wrong(f"the chunks of {key} don't cover it exactly")
        self.kinds[dtype.name] += 1
        self.size += (size := math.prod(shape) * dtype.size)
        parts = [part for box in boxes if (part := self.part(key, box.offsets))]
        if len(parts) < len(boxes):
            return self.dense(dtype, shape, None)
        tensors = [part.tensor(part.pickle.root) for part in parts]
        found = [(box, t) for box, t in zip(boxes, tensors, strict=True) if t]
        if any(box.sizes != tensor.shape for box, tensor in found):
            raise _Wrong(f"a chunk of {key} has another shape in its shard")
        if len(parts) == 1 and all(tensor.dtype == dtype.name for _, tensor in found):
            return self.adopt(parts[0])
        if sum(t.dtype == dtype.name and not (t.bits or t.parts) for _, t in found) < len(boxes):
            self.graph.pickle.irregular = f"the chunks of {key} are no plain {dtype.name} tensors"
        limits.expansion(sum(s.size for s in self.shards.values() if s)).check(size)

        def content() -> Source:
            pieces = [(box, elements.in_order(tensor)) for box, tensor in found]
            return chunks.assembled(pieces, shape, dtype.size)

        return self.dense(dtype, shape, content)

    def bad_checksums(self) -> Iterator[str]:
        bad = (name for name, check in self.checksums if next(check(), None))
        return iter(dict.fromkeys(bad))

    def losses(self) -> Iterator[Damage]:
        """One for each kind of harm."""
        for harm in dict.fromkeys(damage.harm for damage in self.damage.values()):
            first, *rest = (damage for damage in self.damage.values() if damage.harm is harm)
            more = f"; the same goes for {wording.some(d.member for d in rest)}" if rest else ""
            yield census.with_losses(replace(first, what=first.what + more), self.graph)


def _read(folder: str, facts: Facts, metadata: Reading) -> Reading:
    state = _state(metadata.graph.pickle.root) if metadata.graph else {}
    if (entries := pairs(state.get("state_dict_metadata"))) is None:
        raise _Wrong("it doesn't describe a state_dict")
    checkpoint = _Checkpoint(folder, state)
    if not all(isinstance(key, str) for key, _ in entries):
        raise _Wrong("a key is no text")
    values = {key: checkpoint.value(key, _state(entry)) for key, entry in entries}
    checkpoint.graph.pickle.root = _nested(values, fields(state.get("planner_data")))
    parts = [Part(name, part) for part, name in checkpoint.parts.items()]
    kinds = checkpoint.kinds
    facts = replace(
        facts,
        record=DistributedRecord(tuple(checkpoint.transforms)),
        parts=(Part(METADATA, metadata.facts), *parts),
        damage=tuple(checkpoint.losses()),
        tensors=TensorSummary(kinds.total(), checkpoint.size, tuple(kinds.most_common())),
    )
    graph = None if checkpoint.transforms else checkpoint.graph
    # The folder is never replaced by the file, so its other files stay where they are.
    others = (n for n in tree.names_in(folder) if n != METADATA and n not in checkpoint.shards)
    left = [Extra(name, is_minor=True) for name in others]
    return Reading(
        facts, graph, checkpoint.bad_checksums, extras=lambda: left, close=checkpoint.files.close
    )


def read(folder: str) -> Reading:
    names = tree.names_in(folder)
    files = filter(os.path.isfile, (os.path.join(folder, name) for name in names))
    facts = Facts(Format.FOLDER, sum(map(os.path.getsize, files)), DistributedRecord())
    if METADATA not in names:
        if any(name.endswith(METADATA) for name in names):
            return Reading(facts)  # each rank saved its own
        what = f"the folder lacks {METADATA}, which a save writes last"
        return unread(facts, DamageKind.MEMBER_MISSING, what, METADATA)
    with File.open(os.path.join(folder, METADATA)) as file:
        try:
            metadata = detect.read(file)
            if not metadata.facts.damage:
                return _read(folder, facts, metadata)
            damage = replace(metadata.facts.damage[0], member=METADATA)
        except _Wrong as error:
            damage = Damage(DamageKind.CORRUPT, f"its metadata is wrong: {error}", METADATA)
        except LimitExceeded as error:
            damage = Damage(DamageKind.LIMIT, str(error), METADATA)
    return Reading(replace(facts, damage=(damage,)))


LOAD = Loader(DISTRIBUTED_LOAD, takes_a_path=False)
LAYOUT = FolderLayout(lambda folder, names: any(n.endswith(".distcp") for n in names), read)
