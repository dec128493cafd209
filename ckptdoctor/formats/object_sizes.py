"""Estimates the memory that a pickle's values take, from a sample of its graph.

The sample gives bytes of memory for each byte of pickle, and the pickle's real size scales that
up, so the work doesn't grow with the file. Sizes are those of 64-bit CPython, and
`benchmarks/memory_estimates.py` compares the result with real loads.
"""

import functools
import itertools
import sys
from collections.abc import Sequence

from ckptdoctor.model.facts import Footprint
from ckptdoctor.pickles.nodes import (
    ABSENT,
    Blob,
    CallNode,
    Dict,
    List,
    Node,
    Persistent,
    Pickle,
    Set,
    Span,
    callee_of,
)
from ckptdoctor.pickles.scanning import NUMBER
from ckptdoctor.runtime.costs import spread

SAMPLE, NESTED_SAMPLE = 128, 16  # elements that stand for a longer container
MOST_VISITS = 30_000
SMALL_PICKLE = 1 << 17  # its objects take a few megabytes at most, so a rule of thumb will do
MOST_UNFOLDED = 150_000  # bytes of skimmed records that are parsed for the sample
NUMBERS_READ = 4096  # bytes of a run of numbers that stand for the rest
MOST_READS = 256  # of such runs; from a remote file, a sixty-fourth of that
TENSOR, STORAGE, ARRAY, INSTANCE = 360, 600, 240, 56
OBJECT = 80  # for a value in the memo of which nothing else is known
LONGEST_COPIED = 1000  # numpy copies an array of up to this many bytes out of the pickle's string


def _allocated(size: int) -> int:
    return (size + 15) & ~15


@functools.cache
def _table_size(bits: int) -> int:
    return sys.getsizeof({str(n): None for n in range((2 << bits) // 3)})


def _dict_size(entries: int) -> int:
    """A dict that grew to this many entries."""
    if entries > 1000:
        return 64 + 26 * entries * 3 // 2
    return _table_size(max(3, (entries * 3 // 2).bit_length())) if entries else 64


class _Sizes:
    """Sums over some nodes of one pickle. A shared node counts once."""

    def __init__(self, pickle: Pickle) -> None:
        self.pickle = pickle
        self.objects = self.memoized = self.pickled = 0.0
        self.seen: set[int] = set()
        self.early = set(itertools.islice(pickle.shared, 64))  # likely in a one-byte memo slot
        self.visits, self.unfoldable = 0, MOST_UNFOLDED
        self.reads = MOST_READS if pickle.source.seeks_cheaply else MOST_READS // 64
        self.numbers_read = self.numbers_cost = 0
        self.pending: list[tuple[Sequence[Node], float]] = []

    def add(self, nodes: Sequence[Node], weight: float = 1.0) -> None:
        shared = self.pickle.shared
        self.pending.append((nodes, weight))
        while self.pending and self.visits < MOST_VISITS:
            nodes, weight = self.pending.pop()
            most = SAMPLE if weight == 1 else NESTED_SAMPLE
            if len(nodes) > most:
                nodes, weight = spread(nodes, most), weight * len(nodes) / most
            self.visits += len(nodes)
            for node in nodes:
                if id(node) not in shared:
                    self.count(node, weight)
                    continue
                self.pickled += weight * (2 if id(node) in self.early else 5)
                if id(node) not in self.seen:
                    self.seen.add(id(node))
                    self.count(node, 1.0)
        self.pending.clear()

    def count(self, node: Node, weight: float) -> None:
        size, pickled, memoized = self.measure(node, weight)
        self.objects += weight * _allocated(size)
        self.memoized += weight * memoized
        self.pickled += weight * (pickled + memoized * (1 if self.pickle.protocol >= 4 else 5))

    def measure(self, node: Node, weight: float) -> tuple[int, int, int]:
        """A node's own bytes in memory and in the pickle, and its memo entries."""
        kind = type(node)
        if kind is int:
            width = 2 if 0 <= node < 256 else 3 if 0 <= node < 65536 else 5
            return 0 if -5 <= node <= 256 else 32, width, 0
        if kind is float:
            return 24, 9, 0
        if isinstance(node, str | bytes):
            wide = isinstance(node, str) and not node.isascii()
            pickled = len(node.encode("utf-8", "surrogatepass")) if wide else len(node)  # type: ignore[union-attr]
            size = (73 if wide else 49) + len(node) if len(node) > 1 else 0
            return size, pickled + (2 if self.pickle.protocol >= 4 else 5), 1
        if kind is Blob:
            return 64 + node.content.size, 5 + node.content.size, 1
        if kind is tuple and node:
            self.pending.append((node, weight))
            return 40 + 8 * len(node), 1, 1
        if kind is List or kind is Set:
            self.elements(node.items, weight, 9 if kind is List else 48)
            return 64 if kind is List else 216, 3, 1
        if kind is Dict:
            return _dict_size(self.entries(node.items, weight)), 3, 1
        if kind is Persistent:
            self.pending.append(([node.identity], weight))
            return STORAGE, 1, 0
        if kind is CallNode:
            return self.call(node, weight), 1, 1
        return 0, 1, 0

    def entries(self, items: list[Node], weight: float) -> int:
        """Returns how many there are."""
        spans = [item for item in items[::2] if type(item) is Span]
        if spans:
            items = [item for item in items if type(item) is not Span]
            self.records(spans, weight, 0, len(items))
        self.pending += [(items[::2], weight), (items[1::2], weight)]
        return (len(items) + sum(span.count for span in spans)) // 2

    def elements(self, items: list[Node], weight: float, slot: int) -> None:
        spans = [item for item in items if type(item) is Span]
        plain = [item for item in items if type(item) is not Span] if spans else items
        self.objects += weight * slot * len(plain)
        self.pending.append((plain, weight))
        numbers = [span for span in spans if span.numbers]
        if numbers:
            self.numbers(numbers, weight, slot)
        if len(numbers) < len(spans):
            self.records([span for span in spans if not span.numbers], weight, slot, len(plain))

    def numbers(self, spans: list[Span], weight: float, slot: int) -> None:
        """Once the reads are used up, the runs read so far speak for the others."""
        read, cost = 0, 0
        for span in spread(spans, min(len(spans), 4, self.reads)) if self.reads else ():
            tokens = NUMBER.findall(span.owner.code(span)[:NUMBERS_READ])
            read += sum(map(len, tokens))
            cost += slot * len(tokens) + 32 * sum(len(token) > 2 for token in tokens)
            self.reads -= 1
        self.numbers_read += read
        self.numbers_cost += cost
        rate = cost / read if read else self.numbers_cost / max(1, self.numbers_read)
        total = sum(span.end - span.start for span in spans)
        self.objects += weight * total * rate
        self.pickled += weight * total

    def records(self, spans: list[Span], weight: float, slot: int, built: int) -> None:
        """Large records stay folded. The container's built items speak for them, if it has some."""
        total, read = sum(span.end - span.start for span in spans), 0
        samples: list[list[Node]] = []
        for span in dict.fromkeys(spans[len(spans) * n // 6] for n in (3, 1, 5)):
            if span.end - span.start <= self.unfoldable:
                self.unfoldable -= span.end - span.start
                samples.append(span.owner.sample(span))
                read += span.end - span.start
        if not samples and built < SAMPLE:
            slots = sum(len(span.slots) for span in spans)
            self.objects += weight * (total + OBJECT * slots)
            self.memoized += weight * slots
            self.pickled += weight * total
        for items in samples:
            self.objects += weight * total / read * slot * len(items)
            for part in (items[::2], items[1::2]):  # in a dict, these are its keys and its values
                self.pending.append((part, weight * total / read))

    def call(self, node: CallNode, weight: float) -> int:
        parts = [node.callee, node.arguments] + ([] if node.state is ABSENT else [node.state])
        self.pending.append((parts, weight))
        size, callee = INSTANCE, callee_of(node)
        if node.items:
            size += 2 * _dict_size(self.entries(node.items, weight))
        if node.appends:
            self.elements(node.appends, weight, 9)
        if callee == ("_codecs", "encode"):  # bytes, which protocol 2 stores as text
            match node.arguments:
                case (str(text), _):
                    return 33 + len(text)
                case (Blob(content=content), _):  # half of all bytes take two in UTF-8
                    self.objects -= weight * content.size / 3
                    return content.size * 2 // 3
        if callee is not None and callee.package == "torch" and "_rebuild" in callee.name:
            return TENSOR
        if callee is not None and callee.package == "numpy":
            match node.state:
                case (*_, CallNode(arguments=(str(data), _)) | bytes(data)):
                    return ARRAY + len(data) * (len(data) <= LONGEST_COPIED)
            return ARRAY
        if callee == ("collections", "OrderedDict"):
            return size + 80
        if type(node.state) is Dict:  # the instance gets a copy, which shares its keys
            return size + 64 + 8 * len(node.state.items)
        return size


def estimate(pickle: Pickle) -> Footprint:
    if pickle.size < SMALL_PICKLE:
        return Footprint(5 * pickle.size, pickle.size // 20)
    tally = _Sizes(pickle)
    tally.add([pickle.root])
    # A sample meets only some of the shared nodes, and counted those once each.
    if len(pickle.shared) > len(tally.seen):
        unseen = [node for identity, node in pickle.shared.items() if identity not in tally.seen]
        tally.visits = 0
        for node in (sample := spread(unseen, min(SAMPLE, len(unseen)))):
            tally.seen.add(id(node))
            tally.count(node, len(unseen) / len(sample))
        tally.add([])
    scale = pickle.size / max(1.0, tally.pickled)
    return Footprint(int(tally.objects * scale), int(tally.memoized * scale))
