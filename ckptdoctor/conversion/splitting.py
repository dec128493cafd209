"""Cuts a list or a state_dict into parts that each load within a budget of memory."""

import math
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
# A run of plain data is taken to cost what an earlier one did, if its items are about as large.
MOST_ALIKE, TOLERANCE = 63, 0.1


def _used_range(graph: Graph, node: Node) -> tuple[Tensor, int, int] | None:
    """If a tensor is under half of its storage: the tensor, and the start and size of its bytes."""
    tensor = graph.tensor(node) if torch_function(node) in DENSE else None
    if tensor is None or tensor.storage is None or tensor.dtype.startswith("q"):
        return None
    width = dtypes.named(tensor.dtype).size
    size = max(0, tensor.extent - tensor.start) * width
    return (tensor, tensor.start * width, size) if 2 * size < tensor.storage.size else None


def _are_alike(one: Span, other: Span) -> bool:
    sizes = [(span.end - span.start, len(span.slots), span.length()) for span in (one, other)]
    return all(math.isclose(*pair, rel_tol=TOLERANCE) for pair in zip(*sizes, strict=True))


class _Meter:
    """The peak memory of loading some nodes together, by the costlier unpickler."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.tally = graph, object_sizes._Sizes(graph.pickle)
        self.stored: dict[object, int] = {}
        self.stored_bytes = 0
        self.entered: set[int] = set()
        self.sample: tuple[Span, list[float]] | None = None  # with what it added to the sums
        self.alike = 0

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

    def _sums(self) -> list[float]:
        return [self.tally.objects, self.tally.memoized, self.tally.pickled]

    def _add_span(self, span: Span) -> None:
        tally, is_plain = self.tally, span.owner.is_self_contained(span)
        if (
            is_plain
            and self.sample
            and self.alike < MOST_ALIKE
            and _are_alike(span, self.sample[0])
        ):
            sample, (objects, memoized, pickled) = self.sample
            share = max(1.0, (span.end - span.start) / (sample.end - sample.start))
            tally.objects += share * objects
            tally.memoized += share * memoized
            tally.pickled += share * pickled
            self.alike += 1
            return
        before = self._sums()
        self._add_built(span.nodes())
        added = [after - earlier for after, earlier in zip(self._sums(), before, strict=True)]
        self.sample, self.alike = (span, added) if is_plain else None, 0

    def add(self, nodes: Sequence[Node]) -> None:
        if type(nodes[0]) is Span:
            self._add_span(nodes[0])
        else:
            self._add_built(nodes)

    def _add_built(self, nodes: Sequence[Node]) -> None:
        tally = self.tally
        tally.visits, tally.reads = 0, object_sizes.MOST_READS
        tally.objects += 9 * len(nodes)
        tally.add(nodes)
        if self.graph.storages:
            for _ in walk.walk(List(list(nodes)), self._enters):
                pass

    @property
    def peak(self) -> int:
        objects, memoized, pickled = map(int, self._sums())
        loading = costs.loading(objects, memoized, pickled, 0, True, True)
        return self.stored_bytes + int(MARGIN * loading)


@dataclass
class PlannedShard:
    nodes: list[Node] = field(default_factory=list)  # a list's items, or keys and values in turn
    count: int = 0  # of items or entries
    peak: int = 0
    stored_bytes: int = 0

    @property
    def entries(self) -> list[tuple[Node, Node]]:
        return list(zip(self.nodes[::2], self.nodes[1::2], strict=True))


Step = tuple[list[Node], int]  # nodes that go into one part, and how many items they are


def _parts(graph: Graph, steps: Iterator[Step], budget: int) -> Iterator[PlannedShard]:
    part, meter, most = PlannedShard(), _Meter(graph), float(budget)
    for nodes, count in steps:
        meter.add(nodes)
        if part.count and meter.peak > most:
            yield part
            part, meter = PlannedShard(), _Meter(graph)
            meter.add(nodes)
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
            if type(item) is not Span:
                yield [item], 1
            elif (item.end - item.start) * SMALL_RUN <= budget:
                yield [item], item.length()
            else:
                yield from (([node], 1) for node in item.nodes())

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
    return _parts(graph, ((nodes, len(nodes) // 2) for nodes in groups.values()), budget)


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

    work = storing.Pass(container, edits=[cut_out], edits_only_tensors=True)
    return storing.store(editor, work, None)
