"""Reads views of one shape side by side, a block of elements at a time and in any order.

The work follows what is stored, and not the shape: an element that a view holds many times is
read once, and gets a weight.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy

from ckptdoctor.formats.graph import Tensor
from ckptdoctor.model import dtypes
from ckptdoctor.model.limits import Limit
from ckptdoctor.model.source import Memory, Source, spool

Vector: TypeAlias = Any  # a numpy array
Weights: TypeAlias = Any  # how often each element occurs: one int for all, or a Vector

BLOCK = 1 << 17  # elements, few enough to stay in the processor's cache
WINDOW = 1 << 22  # bytes in one read
# A gap of up to so many bytes is read along, as that costs less than another read.
LOCAL_GAP, REMOTE_GAP = 1 << 14, 1 << 20
ELEMENTS = Limit("elements of a tensor", (1 << 63) - 1)
# The weights of an overlapping view are worked out within these bounds.
MOST_CARRIED, MOST_CORNERS = 1 << 20, 1 << 12
# Other views are gone through element by element, within these.
FREE_ELEMENTS, MOST_REPEATS = 1 << 28, 64


class Block(NamedTuple):
    bits: list[Vector]  # of each view: flat, and not yet decoded
    weights: Weights


class _Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]  # one for each view


def _axes(views: Sequence[Tensor]) -> tuple[list[_Axis], int]:
    """As few as possible, the outermost first, and how often the views repeat them all."""
    strides = zip(*(view.strides for view in views), strict=True)
    given = [_Axis(*pair) for pair in zip(views[0].shape, strides, strict=True) if pair[0] > 1]
    axes: list[_Axis] = []
    repeats = 1
    for axis in sorted(given, key=lambda axis: axis.strides, reverse=True):
        if not any(axis.strides):
            repeats *= axis.length
        elif axes and axes[-1].strides == tuple(axis.length * step for step in axis.strides):
            axes[-1] = _Axis(axes[-1].length * axis.length, axis.strides)
        else:
            axes.append(axis)
    return axes, repeats


def _span(shape: Sequence[int], strides: Sequence[int]) -> int:
    return 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))


class _Reader:
    def __init__(self, view: Tensor, strides: Sequence[int]) -> None:
        """The view comes from an `Opener`. `strides` are its own, for the simplified axes."""
        storage = view.storage
        content: Source = storage.content() if storage and storage.content else Memory(b"")
        self.size, self.strides = dtypes.named(view.dtype).size, strides
        self.dtype = numpy.dtype("<c16" if self.size == 16 else f"<u{self.size}")
        self.content = content.slice(view.start * self.size, (view.extent - view.start) * self.size)
        steps = [stride for stride in strides if stride]
        if not content.seeks_cheaply and steps != sorted(steps, reverse=True):
            self.content = spool(self.content.chunks())
        self.gap = LOCAL_GAP if self.content.seeks_cheaply else REMOTE_GAP

    def run(self, start: int, count: int) -> Vector:
        return numpy.frombuffer(self.content.read(start * self.size, count * self.size), self.dtype)

    def box(self, start: int, shape: list[int]) -> Vector:
        span = _span(shape, self.strides)
        steps = [
            step if length > 1 else 0 for length, step in zip(shape, self.strides, strict=True)
        ]
        stride = max(steps, default=0)
        axis = steps.index(stride) if stride else 0
        row = span - (shape[axis] - 1) * stride if stride else span
        has_gaps = (stride - row) * self.size > self.gap
        if span * self.size <= WINDOW and not has_gaps:
            data = self.run(start, span)
            return numpy.ndarray(shape, self.dtype, data, strides=[n * self.size for n in steps])
        rows = 1 if has_gaps else max(1, (WINDOW // self.size - row) // stride + 1)
        whole = numpy.empty(shape, self.dtype)
        for first in range(0, shape[axis], rows):
            part = [*shape[:axis], min(rows, shape[axis] - first), *shape[axis + 1 :]]
            place = (slice(None),) * axis + (slice(first, first + rows),)
            whole[place] = self.box(start + first * stride, part)
        return whole


def _tile(shape: list[int], readers: Sequence[_Reader]) -> list[int]:
    """A box of at most BLOCK elements, whose rows are long in every large view."""
    large = [reader for reader in readers if reader.content.size > WINDOW] or readers[:1]
    steps = []
    for strides in zip(*(reader.strides for reader in large), strict=True):
        steps.append(min(filter(None, strides), default=1))
    tile = list(shape)
    while math.prod(tile) > BLOCK:
        axis = max(range(len(tile)), key=lambda n: (tile[n] - 1) * steps[n])
        tile[axis] = -(-tile[axis] // 2)
    return tile


def _boxes(shape: list[int], readers: Sequence[_Reader], repeats: int) -> Iterator[Block]:
    tile = _tile(shape, readers)
    starts = [range(0, length, step) for length, step in zip(shape, tile, strict=True)]
    for corner in itertools.product(*starts):
        box = [min(step, end - at) for step, end, at in zip(tile, shape, corner, strict=True)]
        bits = []
        for reader in readers:
            start = sum(at * stride for at, stride in zip(corner, reader.strides, strict=True))
            bits.append(reader.box(start, box).ravel())
        yield Block(bits, repeats)


def _corners(axes: Sequence[_Axis]) -> Counter[int] | None:
    """By exponent, the terms of the product of `1 - x**(length * stride)`. None for too many."""
    corners = Counter({0: 1})
    for length, (stride, *_) in axes:
        corners.subtract({place + length * stride: sign for place, sign in corners.items()})
        if len(corners) > MOST_CORNERS:
            return None
    return corners


def _weighted(
    axes: Sequence[_Axis], corners: Counter[int], readers: Sequence[_Reader], repeats: int
) -> Iterator[Block]:
    """Each stored element once, for views that overlap themselves in the same way.

    Element `i` occurs as often as the coefficient of `x**i` says in the product of
    `(1 - x**(length * stride)) / (1 - x**stride)`. Each division is a running sum over a stride.
    """
    strides = readers[0].strides
    span = _span([axis.length for axis in axes], strides)
    carried = [numpy.zeros(stride, numpy.int64) for stride in strides]
    for start in range(0, span, BLOCK):
        count = min(BLOCK, span - start)
        weights = numpy.zeros(count, numpy.int64)
        for place, sign in corners.items():
            if start <= place < start + count:
                weights[place - start] = sign
        for axis, stride in enumerate(strides):
            padding = numpy.zeros(-count % stride, numpy.int64)
            rows = numpy.concatenate([carried[axis], weights, padding]).reshape(-1, stride)
            sums = rows.cumsum(axis=0).ravel()
            carried[axis], weights = sums[count : count + stride].copy(), sums[stride:][:count]
        if (used := weights > 0).any():
            bits = [reader.run(start, count)[used] for reader in readers]
            yield Block(bits, weights[used] * repeats)


def blocks(views: Sequence[Tensor]) -> Iterator[Block]:
    """Raises LimitExceeded for views that repeat their elements in too tangled a way."""
    if 0 in views[0].shape:
        return iter(())
    ELEMENTS.check(math.prod(views[0].shape))
    axes, repeats = _axes(views)
    readers = [_Reader(view, [a.strides[n] for a in axes]) for n, view in enumerate(views)]
    shape, strides = [axis.length for axis in axes], readers[0].strides
    count, span = math.prod(shape), max(_span(shape, reader.strides) for reader in readers)
    is_alike = all(reader.strides == strides for reader in readers)
    if count > span and is_alike and sum(strides) <= MOST_CARRIED and (corners := _corners(axes)):
        return _weighted(axes, corners, readers, repeats)
    most = max(FREE_ELEMENTS, MOST_REPEATS * span)
    Limit("elements of a view that overlaps itself", most).check(count)
    return _boxes(shape, readers, repeats)


def count_of(mask: Vector, weights: Weights) -> int:
    if isinstance(weights, int):
        return int(numpy.count_nonzero(mask)) * weights
    return int(weights[mask].sum())


def weights_at(mask: Vector, weights: Weights) -> Weights:
    return weights if isinstance(weights, int) else weights[mask]
