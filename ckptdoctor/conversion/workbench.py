"""What the edits of one pass share: the graph, new storages, and the record of changes."""

from collections import Counter
from collections.abc import Callable, Iterator

from ckptdoctor.conversion.changes import Change
from ckptdoctor.formats.graph import Graph, Storage, Tensor, dense_node
from ckptdoctor.model import dtypes
from ckptdoctor.model.dtypes import Dtype
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.source import Source
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import Call, Node, Persistent

Edit = Callable[[Node], Node]
MOST_LOCATED = 100_000  # changes whose key paths are looked up; the rest are counted


class Workbench:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.listed: list[Change] = []
        self.noted: dict[int, tuple[Node, str]] = {}
        self.counted: Counter[str] = Counter()

    def note(self, node: Node, what: str) -> None:
        """Records that a value changes its type or loses something."""
        if len(self.noted) < MOST_LOCATED:
            self.noted[id(node)] = node, what
        else:
            self.counted[what] += 1

    def path_of(self, node: Node) -> str:
        found = (path for path, other in walk.walk(self.graph.pickle.root) if other is node)
        return walk.spell(next(found, None))

    def refusal(self, node: Node, why: str) -> Refusal:
        return Refusal(f"at {path}: {why}" if (path := self.path_of(node)) else why)

    def changes(self) -> Iterator[Change]:
        yield from self.listed
        waiting = dict(self.noted)
        for path, node in walk.walk(self.graph.pickle.root) if waiting else ():
            if id(node) in waiting:
                yield Change(waiting.pop(id(node))[1], walk.spell(path))
        for what, count in (self.counted + Counter(what for _, what in waiting.values())).items():
            yield Change(f"{what}, at {count:,} more places")

    def storage(self, content: Source, dtype: Dtype, device: str = "cpu") -> Persistent:
        """A node for a new storage."""
        stored = dtype if dtype.storage else dtypes.UNTYPED
        key = f"new {len(self.graph.storages)}"
        count = content.size // stored.size
        return self.graph.add(Storage(key, stored, device, count, content=lambda: content))

    def dense(self, tensor: Tensor, storage: Node = None, requires_grad: bool = False) -> Call:
        """A plain tensor like the given one, on its own storage or on another."""
        if storage is None and tensor.storage:
            storage = self.graph.add(tensor.storage)
        dtype = dtypes.named(tensor.dtype)
        return dense_node(storage, dtype, tensor.start, tensor.shape, tensor.strides, requires_grad)
