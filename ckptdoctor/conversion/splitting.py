"""Cuts a list or a state_dict into parts that each load within a budget of memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ckptdoctor.conversion import storing
from ckptdoctor.conversion.graph_editor import GraphEditor, with_entries
from ckptdoctor.formats import elements, object_sizes
from ckptdoctor.formats.graph import DENSE, Graph, Tensor, torch_function
from ckptdoctor.model import dtypes
from ckptdoctor.model.fixes import Container
from ckptdoctor.model.source import Source
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import List, Node, Span
from ckptdoctor.runtime import costs

MARGIN = 1.25  # on the estimate for Python objects; the sizes of storages are exact
# Memory is at most some forty times the pickle, so a run of items this much below the budget
# is a small step, and stays folded.
SMALL_RUN = 200


def _used_range(graph: Graph, node: Node) -> tuple[Tensor, int, int] | None:
    """If a tensor is under half of its storage: the tensor, and the start and size of its bytes."""
    tensor = graph.tensor(node) if torch_function(node) in DENSE else None
    if tensor is None or tensor.storage is None or tensor.dtype.startswith("q"):
        return None
    width = dtypes.named(tensor.dtype).size
    size = max(0, tensor.extent - tensor.start) * width
    return (tensor, tensor.start * width, size) if 2 * size < tensor.storage.size else None


class _Meter:
    """The peak memory of loading some nodes together, by the costlier unpickler."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.tally = graph, object_sizes._Sizes(graph.pickle)
        self.stored: dict[object, int] = {}
        self.stored_bytes = 0
        self.entered: set[int] = set()

    def _enters(self, node: Node) -> bool:
        graph = self.graph
        if id(node) in self.entered:
            return False
        if id(node) in graph.pickle.shared:
            self.entered.add(id(node))
        if used := _used_range(graph, node):
            self._store((id(used[0].storage), *used[1:]), used[2])
            return False
        tensor = graph.tensor(node) if id(node) in graph.stand_ins else None
        storage = tensor.storage if tensor else graph.references.get(id(node), (None,))[0]
        if storage is not None:
            self._store(id(storage), storage.size)
        return storage is None

    def _store(self, key: object, size: int) -> None:
        if key not in self.stored:
            self.stored[key] = size
            self.stored_bytes += size

    def add(self, nodes: Sequence[Node]) -> None:
        tally = self.tally
        tally.visits, tally.reads = 0, object_sizes.MOST_READS
        tally.objects += 9 * len(nodes)
        tally.add(nodes)
        if self.graph.storages:
            for _ in walk.walk(List(list(nodes)), self._enters):
                pass

    @property
    def peak(self) -> int:
        tally = self.tally
        sums = int(tally.objects), int(tally.memoized), int(tally.pickled)
        return self.stored_bytes + int(MARGIN * costs.loading(*sums, 0, True, True))


@dataclass
class PlannedShard:
    nodes: list[Node] = field(default_factory=list)  # a list's items, or keys and values in turn
    count: int = 0  # of items or entries
    peak: int = 0
    stored_bytes: int = 0

    @property
    def entries(self) -> list[tuple[Node, Node]]:
        return list(zip(self.nodes[::2], self.nodes[1::2], strict=True))


Step = tuple[list[Node], Sequence[Node], int]  # nodes for a part, the same unfolded, their count


def _parts(graph: Graph, steps: Iterator[Step], budget: int) -> Iterator[PlannedShard]:
    part, meter, most = PlannedShard(), _Meter(graph), float(budget)
    for nodes, unfolded, count in steps:
        meter.add(unfolded)
        if part.count and meter.peak > most:
            yield part
            part, meter = PlannedShard(), _Meter(graph)
            meter.add(unfolded)
        if not part.count:  # if every item refers to one huge value, they mustn't each get a copy
            most = budget if meter.peak <= budget else 1.1 * meter.peak
        part.nodes += nodes
        part.count += count
        part.peak, part.stored_bytes = meter.peak, meter.stored_bytes
    if part.count:
        yield part


def split_list(graph: Graph, root: List, budget: int) -> Iterator[PlannedShard]:
    def steps() -> Iterator[Step]:
        for item in root.items:
            unfolded = item.nodes() if type(item) is Span else [item]
            if type(item) is Span and (item.end - item.start) * SMALL_RUN <= budget:
                yield [item], unfolded, len(unfolded)
            else:
                yield from (([node], [node], 1) for node in unfolded)

    return _parts(graph, steps(), budget)


def split_entries(
    graph: Graph, entries: list[tuple[Node, Node]], budget: int
) -> Iterator[PlannedShard]:
    """Tied weights stay in one part, and so stay tied."""
    groups: dict[object, list[Node]] = {}
    for key, value in entries:
        tensor, used = graph.tensor(value), _used_range(graph, value)
        tie = (id(tensor.storage), used and used[1:]) if tensor and tensor.storage else key
        groups.setdefault(tie, []).extend((key, value))
    return _parts(graph, ((nodes, nodes, len(nodes) // 2) for nodes in groups.values()), budget)


def shard_file(graph: Graph, whole: Node, part: PlannedShard, container: Container) -> Source:
    """A torch file of the same type of value as `whole`, with only the storages that it needs."""
    root = List(part.nodes) if type(whole) is List else with_entries(whole, part.entries)
    editor = GraphEditor(replace(graph, pickle=replace(graph.pickle, root=root)))
    cuts: dict[object, Node] = {}

    def cut_out(node: Node) -> Node:
        if (used := _used_range(graph, node)) is None or (storage := used[0].storage) is None:
            return node
        tensor, start, size = used
        if (key := (id(storage), start, size)) not in cuts:
            dtype = dtypes.named(tensor.dtype)
            content = elements.content_of(storage, dtype).slice(start, size)
            cuts[key] = editor.storage(content, storage.dtype, storage.device)
        return replace(node, arguments=(cuts[key], 0, *node.arguments[2:]))

    return storing.store(editor, storing.Pass(container, edits=[cut_out]), None)
