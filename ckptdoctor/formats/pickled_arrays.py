"""numpy's arrays and scalars, as a pickle holds them."""

import math
from typing import NamedTuple

from ckptdoctor.formats import elements, nested
from ckptdoctor.formats.graph import Tensor, integers, row_major
from ckptdoctor.model import dtypes
from ckptdoctor.model.dtypes import Dtype
from ckptdoctor.model.source import Source
from ckptdoctor.pickles.nodes import CallNode, Node, callee_of, named


class PickledArray(NamedTuple):
    code: str  # such as `f8` or `U12`
    is_big_endian: bool
    shape: tuple[int, ...]
    is_fortran: bool
    data: Node  # bytes or, for objects, a list

    @property
    def dtype(self) -> Dtype | None:
        return dtypes.BY_NUMPY.get(self.code)

    def content(self) -> Source | None:
        """The numbers, little-endian, if they are of a dtype that torch has and are all there."""
        content, dtype = nested.bytes_of(self.data), self.dtype
        if content is None or dtype is None or content.size != math.prod(self.shape) * dtype.size:
            return None
        return elements.swapped(content, dtype) if self.is_big_endian else content

    def as_tensor(self) -> Tensor:
        strides = row_major(self.shape[::-1])[::-1] if self.is_fortran else row_major(self.shape)
        return Tensor(self.dtype.name if self.dtype else "", self.shape, "cpu", strides=strides)


def numpy_function(node: Node) -> str | None:
    callee = callee_of(node)
    return callee.name if callee and callee.package == "numpy" else None


def array_of(node: Node) -> PickledArray | None:
    """An array or scalar, in any of the forms that numpy pickles them."""
    match numpy_function(node), getattr(node, "arguments", None), getattr(node, "state", None):
        case "_reconstruct", (kind, *_), (_, shape, dtype, is_fortran, data):
            if named(kind) != ("numpy", "ndarray"):
                return None
        case "_frombuffer", (data, dtype, shape, "C" | "F" as order), _:
            is_fortran = order == "F"
        case "scalar", (dtype, data), _:
            shape, is_fortran = (), False
        case _:
            return None
    match dtype, integers(shape):
        case CallNode(arguments=(str(code), *_), state=(_, str(order), *_)), tuple(lengths):
            return PickledArray(str(code), order == ">", lengths, bool(is_fortran), data)
    return None
