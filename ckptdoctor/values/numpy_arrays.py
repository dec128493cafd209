"""A pickled numpy array as tensors: one, or one for each field of a structured array."""

import functools
import math
from dataclasses import replace

from ckptdoctor.formats import elements, nested, pickled_arrays
from ckptdoctor.formats.graph import Tensor, integers, stored_tensor
from ckptdoctor.formats.pickled_arrays import PickledArray
from ckptdoctor.model import dtypes
from ckptdoctor.model.source import Memory, Source
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import CallNode, Node, fields, name


def _bytes(data: Node) -> Source:
    return nested.bytes_of(data) or Memory(b"")


def _column(data: Node, record_size: int, start: int, width: int) -> Source:
    return elements.column(_bytes(data), record_size, start, width)


def _field(array: PickledArray, record_size: int, described: Node) -> Tensor | None:
    """None unless the field holds a plain number, or a fixed count of them."""
    match described:
        case (CallNode(state=(_, _, (dtype, lengths), *_)), int(start), *_) if not array.is_fortran:
            inner = integers(lengths)
        case (dtype, int(start), *_):
            inner = ()
        case _:
            return None
    match dtype:
        case CallNode(arguments=(str(code), *_), state=(_, order, *_)) if code in dtypes.BY_NUMPY:
            known = dtypes.BY_NUMPY[code]
        case _:
            return None
    width = known.size * math.prod(inner or ())
    if inner is None or not 0 <= start < start + width <= record_size:
        return None
    content = functools.partial(_column, array.data, record_size, start, width)
    shape, size = (*array.shape, *inner), math.prod(array.shape) * width
    return stored_tensor(known.name, shape, size, content, array.is_fortran, order == ">")


def _fields(node: CallNode, array: PickledArray) -> list[tuple[str, Tensor]]:
    """Nothing, unless every field can be read."""
    found = []
    match node.state[2] if type(node.state) is tuple else node.arguments[1]:
        case CallNode(state=(_, _, _, _, listed, int(record_size), *_)):
            for key, described in fields(listed).items():
                if (tensor := _field(array, record_size, described)) is None:
                    return []
                found.append((walk.step_for(key), tensor))
    return found


def tensors_of(node: CallNode) -> list[tuple[str, Tensor]]:
    """Each with the step of a key path that leads to it. An array of objects gives none."""
    if pickled_arrays.numpy_function(node) == "_reconstruct":  # perhaps of a subclass
        node = replace(node, arguments=(name("numpy.ndarray"),))
    array = pickled_arrays.array_of(node)
    if array is None:
        return [("", Tensor("numpy", (), "cpu", layout="masked or unusual"))]
    if array.code.startswith("O"):
        return []
    if array.code.startswith("V") and (found := _fields(node, array)):
        return found
    dtype, content = array.dtype, functools.partial(_bytes, array.data)
    size = math.prod(array.shape) * dtype.size if dtype else content().size
    label, order = dtype.name if dtype else array.code, (array.is_fortran, array.is_big_endian)
    return [("", stored_tensor(label, array.shape, size, content, *order))]
