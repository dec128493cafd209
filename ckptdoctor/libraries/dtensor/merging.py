"""Makes one value from those that the ranks of a set saved.

Pieces become whole tensors, a dict gets the keys of all ranks, and the rest has to agree.
"""

import struct
from collections.abc import Hashable, Sequence
from dataclasses import replace

from ckptdoctor.formats.joining import Joiner
from ckptdoctor.libraries.dtensor import pieces
from ckptdoctor.libraries.dtensor.rank_sets import RankFile
from ckptdoctor.libraries.dtensor.replicas import Agreed, Copy, by_majority, compare
from ckptdoctor.libraries.dtensor.whole_tensors import Foreign, Held, TensorJoiner, differing
from ckptdoctor.model import limits
from ckptdoctor.model.assembly import Lazy
from ckptdoctor.model.errors import Refusal
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import (
    ABSENT,
    Blob,
    CallNode,
    Dict,
    List,
    Name,
    Node,
    Persistent,
    Set,
    callee_of,
    elements,
    named,
)

DEPTH = limits.Limit("levels of nesting in a rank's value", 200)
VALUES = limits.Limit("values of a rank that are compared", 5_000_000)
# All ranks of one save agree on these, where they stand beside the tensors.
COUNTERS = ("step", "global_step", "iteration", "epoch")
SETS = (("builtins", "set"), ("builtins", "frozenset"))


def _scalar(node: Node) -> Hashable:
    """Equal for equal simple values, where 1 is not 1.0 and NaN is NaN. None for other nodes."""
    if type(node) is float:
        return float, struct.pack("d", node)
    if node is None or node is ABSENT or isinstance(node, (int, str, bytes)):
        return type(node).__name__, node
    return (Name, node.path) if type(node) is Name else None


def _key(node: Node) -> Hashable:
    if type(node) is tuple and all(map(_scalar, node)):
        return tuple(map(_scalar, node))
    return _scalar(node)


def _set_members(node: Node) -> frozenset[Hashable] | None:
    """Of a set of simple values, which each process stores in another order."""
    if callee_of(node) in SETS and type(node.arguments) is tuple and len(node.arguments) == 1:
        node = node.arguments[0]
    elif type(node) is not Set:
        return None
    members = frozenset(map(_key, elements(node.items))) if type(node) in (List, Set) else None
    return None if members is None or None in members else members


def _items(node: Node) -> Sequence[Node]:
    if type(node) is List:  # one that the walk doesn't reach may still have Spans
        node.items = list(elements(node.items))
    return node if type(node) is tuple else list(node.items)


def _outline(node: Node) -> Hashable:
    """What has to agree before the parts of nodes are compared."""
    if (members := _set_members(node)) is not None:
        return callee_of(node), getattr(node, "frozen", None), members
    if type(node) in (tuple, List, Set):
        return type(node).__name__, len(_items(node))
    if type(node) is CallNode:
        return CallNode, callee_of(node), node.how
    if type(node) is Blob:
        return Blob, node.kind, node.content.read()
    return _scalar(node) or (type(node).__name__, named(node))


class Merger:
    def __init__(self, joiner: Joiner, files: Sequence[RankFile]) -> None:
        self.joiner, self.tensors = joiner, TensorJoiner(joiner, files)
        self.results: dict[tuple[int, ...], Node] = {}  # by ids, for shared values and cycles
        self.kept: list[Held] = []  # keeps those ids taken
        self.odd: dict[int, Foreign] = {}  # by id of a placeholder: the files that disagree
        self.joined = 0  # how many tensors so far

    def _differing(self, usual: str, odd: list[str]) -> Node:
        node = differing(usual, odd[0])
        self.odd[id(node)] = Foreign(tuple(odd), usual, "")
        self.joiner.graph.pickle.shared[id(node)] = node
        return node

    def _storage(self, held: Held, path: walk.Path) -> Node:
        references = [self.joiner.graph.references.get(id(node)) for _, node in held]
        storages = [found[0] for found in references if found and not found[1]]
        if len(storages) < len(held) or len({(s.dtype, s.big_endian) for s in storages}) > 1:
            return self._differing(held[0][0].name, [held[-1][0].name])
        identity = tuple(map(id, storages))
        if identity not in self.results:
            copies = []
            for (file, _), storage in zip(held, storages, strict=True):
                if storage.content is None:
                    raise Refusal(f"{file.name} lacks the bytes of {walk.spell(path)}")
                copies.append(Copy(file.name, Lazy(storage.size, storage.content), storage.crc))
            usual, odd = compare(copies)
            if odd:
                return self._differing(usual, odd)
            agreed = Agreed(walk.spell(path), copies)
            self.results[identity] = self.joiner.add(replace(storages[0], content=lambda: agreed))
        return self.results[identity]

    def _entries(self, held: Held, path: walk.Path, depth: int) -> list[Node]:
        """Keys and values in turn. The stages of a pipeline hold different keys."""
        by_key: dict[Hashable, tuple[list[tuple[RankFile, Node]], ...]] = {}
        for file, node in held:
            items = node.items or []
            for place, (key, value) in enumerate(zip(items[::2], items[1::2], strict=True)):
                keys, values = by_key.setdefault(_key(key) or place, ([], []))
                keys.append((file, key))
                values.append((file, value))
        merged: list[Node] = []
        joined_before = self.joined
        for keys, values in by_key.values():
            key, inner = self.merge(keys, path, depth), (path, walk.step_for(keys[0][1]))
            merged += key, self.merge(values, inner, depth)
        for key, value in zip(merged[::2], merged[1::2], strict=True):
            is_counter = isinstance(key, str) and key in COUNTERS and self.joined > joined_before
            if is_counter and (found := self.odd.get(id(value))):
                why = f"its {walk.spell((path, walk.step_for(key)))} differs"
                self.tensors.foreign.append(found._replace(why=why))
        return merged

    def _as_one(self, node: Node, parts: Sequence[Node]) -> Node:
        """A value differs as a whole if a part does, so that a random state is one value."""
        return next((part for part in parts if id(part) in self.odd), node)

    def _sequence(self, held: Held, path: walk.Path, depth: int, has_steps: bool = True) -> Node:
        first, files, joined_before = held[0][1], [file for file, _ in held], self.joined
        node: Node = first if type(first) is tuple else self._begin(held, replace(first))
        merged = []
        for index, items in enumerate(zip(*(_items(each) for _, each in held), strict=True)):
            inner = (path, f"[{index}]") if has_steps else path
            merged.append(self.merge(list(zip(files, items, strict=True)), inner, depth, has_steps))
        if type(first) is tuple:
            node = tuple(merged)
        else:
            node.items = merged
        return self._as_one(node, merged) if self.joined == joined_before else node

    def _call(self, held: Held, path: walk.Path, depth: int) -> Node:
        node = self._begin(held, replace(held[0][1]))
        parts = []
        for name in ("callee", "arguments", "keywords", "state"):
            own = [(file, getattr(each, name)) for file, each in held]
            parts.append(self.merge(own, path, depth, has_steps=False))
        node.callee, node.arguments, node.keywords, node.state = parts
        if any(each.appends for _, each in held):
            lists = [(file, List(each.appends or [])) for file, each in held]
            parts.append(self.merge(lists, path, depth))
            node.appends = getattr(parts[-1], "items", None)
        if any(each.items for _, each in held):
            node.items = self._entries(held, path, depth)
        return self._as_one(node, parts)

    def _begin(self, held: Held, node: Node) -> Node:
        """Registers a container before it is filled, as it may hold itself."""
        self.results[tuple(id(each) for _, each in held)] = node
        return node

    def _merged(self, held: Held, path: walk.Path, depth: int, has_steps: bool) -> Node:
        first = held[0][1]
        if any(pieces.class_name(node) for _, node in held):
            self.joined += 1
            return self.tensors.join(walk.spell(path), held)
        if any(id(node) in self.joiner.graph.references for _, node in held):
            return self._storage(held, path)
        usual, odd = by_majority([f.name for f, _ in held], [_outline(node) for _, node in held])
        if odd:
            return self._differing(usual, odd)
        if type(first) is Persistent and not named(first):
            raise Refusal(f"{walk.spell(path)} refers to something outside the file")
        if _set_members(first) is not None:
            return first
        if type(first) is Dict:
            node = self._begin(held, Dict([]))
            node.items = self._entries(held, path, depth)
            return node
        if type(first) in (tuple, List, Set):
            return self._sequence(held, path, depth, has_steps)
        return self._call(held, path, depth) if type(first) is CallNode else first

    def merge(self, held: Held, path: walk.Path, depth: int = 0, has_steps: bool = True) -> Node:
        """Without `has_steps`, the items of a tuple have no key paths, as arguments have none."""
        first = _scalar(held[0][1])
        if first and all(_scalar(node) == first for _, node in held):
            return held[0][1]
        identity = tuple(id(node) for _, node in held)
        if identity not in self.results:
            DEPTH.check(depth)
            VALUES.check(len(self.kept))
            self.kept.append(held)
            self.results[identity] = self._merged(held, path, depth + 1, has_steps)
        return self.results[identity]
