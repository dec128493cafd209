"""Lists the tensors and numpy arrays of a file, each with the place of its numbers."""

import itertools
import struct
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ckptdoctor.formats import detect, pickled_arrays
from ckptdoctor.formats.graph import (
    PARAMETERS,
    TYPED,
    Graph,
    Reading,
    Tensor,
    inner_call,
    stored_tensor,
    torch_function,
)
from ckptdoctor.model import dtypes, plugins
from ckptdoctor.model.source import Memory
from ckptdoctor.pickles import nodes, walk
from ckptdoctor.pickles.nodes import CallNode, List, Node, Span, callee_of, sequence
from ckptdoctor.values import numpy_arrays

QUANTIZED = {"qint8": "int8", "quint8": "uint8", "qint32": "int32"}
PACKED = ("quint4x2", "quint2x4")
ARRAY_MAKERS = ("_reconstruct", "_frombuffer", "_mareconstruct")


class Array(NamedTuple):
    tensor: Tensor  # as the user knows it
    numbers: Tensor  # the dense tensor that holds its values
    scaling: tuple[Tensor, ...] = ()  # a quantized one's scales and zero points, in its shape
    indices: tuple[Tensor, ...] = ()  # where the values of a sparse or nested one go
    nan_means_missing: bool = False


Keyed = Iterator[tuple[str, Array]]


def _plain(tensor: Tensor) -> Array:
    """Elements that share bytes, or lie in blocks, are taken as the bytes of their storage."""
    is_known = tensor.dtype in dtypes.DTYPES or tensor.dtype.startswith("bits")
    if tensor.storage is None or (is_known and tensor.dtype not in PACKED):
        return Array(tensor, tensor)
    dtype = "float4_e2m1fn_x2" if tensor.dtype == "F4" else tensor.dtype
    flat = tensor._replace(dtype=dtype, shape=(tensor.storage.size,), strides=(1,), start=0)
    return Array(tensor, flat)


def _numpy_arrays(node: CallNode) -> list[tuple[str, Array]]:
    return [(step, _plain(tensor)) for step, tensor in numpy_arrays.tensors_of(node)]


def _spread(graph: Graph, node: Node, shape: tuple[int, ...], axis: Node) -> Tensor | None:
    """One number, or one for each channel, as a tensor that has it at every place of a shape."""
    tensor = graph.tensor(node)
    if tensor is None:
        listed = sequence(node) or [node]
        if not all(type(number) in (int, float) and abs(number) < 1e300 for number in listed):
            return None
        data = struct.pack(f"<{len(listed)}d", *listed)
        tensor = stored_tensor("float64", (len(listed),), len(data), lambda: Memory(data))
    strides = [0] * len(shape)
    if axis is not None:
        if type(axis) is not int or not 0 <= axis < len(shape) or tensor.shape != (shape[axis],):
            return None
        strides[axis] = sum(tensor.strides)
    return tensor._replace(shape=shape, strides=tuple(strides))


def _quantized(graph: Graph, node: Node, tensor: Tensor) -> Array:
    while torch_function(node) in (*PARAMETERS, *TYPED) and node.arguments:
        node = inner_call(node) or node.arguments[0]
    match node.arguments[4:-2] if torch_function(node) else None:
        case ((_, scale, zero_point),) | (scale, zero_point):
            axis = None
        case ((_, scale, zero_point, axis),):
            pass
        case _:
            return Array(tensor, tensor)
    scales, zeros = (_spread(graph, each, tensor.shape, axis) for each in (scale, zero_point))
    if scales is None or zeros is None:
        return Array(tensor, tensor)
    return Array(tensor, tensor._replace(dtype=QUANTIZED[tensor.dtype]), (scales, zeros))


def _torch_array(graph: Graph, node: Node, tensor: Tensor) -> Array:
    parts = [part for part in map(graph.tensor, tensor.parts) if part]
    if parts and tensor.layout == "nested":
        return Array(tensor, parts[0], indices=tuple(parts[1:]))
    if parts:  # a sparse tensor, or the copy of one that was on a device such as XLA
        return Array(tensor, parts[-1], indices=tuple(parts[:-1]))
    if tensor.parts and pickled_arrays.numpy_function(tensor.parts[0]):
        for _, copy in _numpy_arrays(tensor.parts[0]):
            return Array(tensor, copy.numbers)
    return _quantized(graph, node, tensor) if tensor.dtype in QUANTIZED else _plain(tensor)


class _Search:
    """The walk through one graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.known: dict[int, tuple[Node, list[tuple[str, Array]]]] = {}
        self.unfolded: dict[int, Node] = {}
        self.tables: set[str] = set()  # key paths of objects in which NaN marks a missing entry
        repeated = (call for call in graph.pickle.calls if id(call) in graph.pickle.repeats)
        self.has_arrays_in_spans = any(map(pickled_arrays.numpy_function, repeated))
        if self.has_arrays_in_spans:
            graph.pickle.unfold_near()

    def _find(self, node: Node) -> list[tuple[str, Array]]:
        if tensor := self.graph.tensor(node):
            return [("", _torch_array(self.graph, node, tensor))]
        if pickled_arrays.numpy_function(node) in ARRAY_MAKERS:
            return _numpy_arrays(node)
        if reference := self.graph.references.get(id(node)):  # a storage that was saved by itself
            storage, start = reference
            dtype = "uint8" if storage.dtype is dtypes.UNTYPED else storage.dtype.name
            shape = (max(0, storage.count - start),)
            bare = Tensor(dtype, shape, storage.device, "strided", storage, start, (1,))
            return [("", _plain(bare))]
        return []

    def _arrays_at(self, node: Node) -> list[tuple[str, Array]]:
        if id(node) not in self.known and (found := self._find(node)):
            self.known[id(node)] = node, found
        return self.known[id(node)][1] if id(node) in self.known else []

    def _hides_arrays(self, node: Node) -> bool:
        """A walk skips the items that a long list leaves in the file."""
        if not self.has_arrays_in_spans or type(node) is not List:
            return False
        return any(type(item) is Span and not item.numbers for item in node.items)

    def _is_entered(self, node: Node) -> bool:
        return id(node) not in self.known and not self._hides_arrays(node)

    def under(self, root: Node, start: str = "") -> Keyed:
        for steps, node in walk.walk(root, self._is_entered):
            if found := self._arrays_at(node):
                for step, array in found:
                    key = joined(start, walk.spell((steps, step)))
                    is_in_table = any(walk.covers(table, key) for table in self.tables)
                    yield key, array._replace(nan_means_missing=is_in_table)
            elif callee := callee_of(node):
                if any(each.nan_means_missing for each in plugins.named_by(callee.module)):
                    self.tables.add(joined(start, walk.spell(steps)))
            elif self._hides_arrays(node) and id(node) not in self.unfolded:
                self.unfolded[id(node)], key = node, joined(start, walk.spell(steps))
                for index, item in enumerate(nodes.elements(node.items)):
                    yield from self.under(item, f"{key}[{index}]")


def joined(outer: str, inner: str) -> str:
    return f"{outer}.{inner}" if outer and inner and inner[0] != "[" else outer + inner


def is_listed(reading: Reading) -> bool:
    """Whether the reader says where the file's tensors are."""
    return bool(reading.graph or reading.contents or reading.bundle)


def _all_in(reading: Reading, path: str | None) -> Keyed:
    if reading.graph:
        yield from _Search(reading.graph).under(reading.graph.pickle.root)
    parts = reading.bundle.parts.items() if reading.bundle else ()
    contents = reading.contents(path) if reading.contents else ()
    for key, content in itertools.chain(contents, ((name, part()) for name, part in parts)):
        if isinstance(content, Tensor):
            yield key, _plain(content)
        elif isinstance(content, Graph):
            yield from _Search(content).under(content.pickle.root, key)
        else:
            for inner_key, array in _all_in(detect.read(content), None):
                yield joined(key, inner_key), array


def arrays_of(reading: Reading, path: str | None) -> dict[str, Array]:
    """By key path. Where several have the same one, the later get `#2`, `#3` and so on."""
    found, seen = {}, Counter[str]()
    for key, array in _all_in(reading, None if reading.facts.wrappers else path):
        seen[key] += 1
        found[key if seen[key] == 1 else f"{key}#{seen[key]}"] = array
    return found
