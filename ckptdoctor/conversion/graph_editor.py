"""What the edits of one pass share: the graph, new storages, and the record of changes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from ckptdoctor.conversion.changes import Change, KeyPattern
from ckptdoctor.formats.graph import Graph, Storage, Tensor, dense_node
from ckptdoctor.model import dtypes
from ckptdoctor.model.dtypes import Dtype
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.source import Source
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import CallNode, Dict, List, Name, Node, Persistent, Span
from ckptdoctor.runtime import wording

Edit = Callable[[Node], Node]


def in_turn(entries: Iterable[tuple[Node, Node]]) -> list[Node]:
    """Returns keys and values in turn, as a node holds them."""
    return [part for entry in entries for part in entry]


def with_entries(node: Node, entries: Iterable[tuple[Node, Node]]) -> Node:
    """Returns a dict of the same type that has these entries."""
    items = in_turn(entries)
    if type(node) is Dict:
        return Dict(items)
    return replace(node, items=items, arguments=node.arguments if node.items is not None else ())


def _spans_of(node: Node) -> list[Span]:
    return [item for item in node.items if type(item) is Span] if type(node) is List else []


class GraphEditor:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.listed: list[Change] = []
        self.matched: set[KeyPattern] = set()
        self.noted: dict[int, tuple[Node, list[str]]] = {}
        self.span: Span | None = None  # the part of a long list that is being written
        self.counted: defaultdict[Span, Counter[str]] = defaultdict(Counter)

    def enter_span(self, span: Span | None) -> None:
        self.span = span

    def note(self, node: Node, what: str) -> None:
        """Records that a value changes its type or loses something.

        In a long list, whose items stay in the file, such changes are counted for the list.
        """
        if self.span:
            self.counted[self.span][what] += 1
            if id(node) not in self.graph.pickle.shared:
                return
        _, said = self.noted.setdefault(id(node), (node, []))
        if what not in said:
            said.append(what)

    def path_of(self, node: Node) -> str:
        """Returns the first key path of a node, or else that of the long list which holds it."""
        for path, candidate in walk.walk(self.graph.pickle.root):
            if candidate is node or (self.span and self.span in _spans_of(candidate)):
                return walk.spell(path)
        return ""

    def refusal(self, node: Node, why: str) -> Refusal:
        return Refusal(f"at {path}: {why}" if (path := self.path_of(node)) else why)

    def _noted_changes(self) -> Iterator[Change]:
        """A shared value is listed at each of its key paths, except those inside itself."""
        paths: defaultdict[int, dict[str, None]] = defaultdict(dict)
        callees: set[tuple[int, str]] = set()
        for steps, node in walk.walk(self.graph.pickle.root):
            if type(node) is CallNode and id(node.callee) in self.noted:
                callees.add((id(node.callee), walk.spell(steps)))
            if id(node) not in self.noted:
                continue
            path, earlier = walk.spell(steps), paths[id(node)]
            if type(node) is Name and (id(node), path) in callees:
                continue
            if path in earlier or (earlier and walk.covers(next(iter(earlier)), path)):
                continue
            earlier[path] = None
            for what in self.noted[id(node)][1]:
                yield Change(what, path)
        elsewhere: Counter[str] = Counter()
        for key, (_, said) in self.noted.items():
            if not paths[key] and key not in self.graph.pickle.shared:
                elsewhere.update(said)
        for what, count in elsewhere.items():
            yield Change(f"{what}, at {wording.count(count, 'more place')}")

    def _counted_changes(self) -> Iterator[Change]:
        for steps, node in walk.walk(self.graph.pickle.root):
            total: Counter[str] = Counter()
            for span in _spans_of(node):
                total.update(self.counted.get(span, ()))
            for what, count in total.items():
                places = wording.count(count, "place")
                yield Change(f"{what}, at {places} in this list", walk.spell(steps))

    def changes(self) -> Iterator[Change]:
        yield from self.listed
        if self.noted:
            yield from dict.fromkeys(self._noted_changes())
        if self.counted:
            yield from self._counted_changes()

    def storage(self, content: Source, dtype: Dtype, device: str = "cpu") -> Persistent:
        """A node for a new storage."""
        stored = dtype if dtype.storage else dtypes.UNTYPED
        key = f"new {len(self.graph.storages)}"
        count = content.size // stored.size
        return self.graph.add(Storage(key, stored, device, count, content=lambda: content))

    def dense(self, tensor: Tensor, storage: Node, requires_grad: bool = False) -> CallNode:
        """A plain tensor like the given one, on another storage."""
        dtype = dtypes.named(tensor.dtype)
        return dense_node(storage, dtype, tensor.start, tensor.shape, tensor.strides, requires_grad)
