"""Puts a tensor together from the boxes that a distributed checkpoint stores it in."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ckptdoctor.formats.graph import row_major
from ckptdoctor.model import limits
from ckptdoctor.model.assembly import Joined, Lazy
from ckptdoctor.model.source import Memory, Source

Shape = tuple[int, ...]
COMPARED = limits.Limit("chunks of a tensor that lie on no grid", 2_000)
SLAB = 4 << 20  # bytes
SHORT_RUN = 32  # bytes, up to which copying by columns is faster than by rows


class Box(NamedTuple):
    offsets: Shape
    sizes: Shape

    def spans(self) -> list[tuple[int, int]]:
        return [(start, start + size) for start, size in zip(self.offsets, self.sizes, strict=True)]


Chunk = tuple[Box, Source]  # with its elements in row-major order


def _overlap(first: Box, second: Box) -> bool:
    return all(
        a < d and c < b for (a, b), (c, d) in zip(first.spans(), second.spans(), strict=True)
    )


def tile(boxes: Sequence[Box], shape: Shape) -> bool:
    """Whether each element lies in exactly one of the boxes, none of which is empty."""
    if any(len(box.offsets) != len(shape) or len(box.sizes) != len(shape) for box in boxes):
        return False
    if sum(math.prod(box.sizes) for box in boxes) != math.prod(shape):
        return False
    cuts = [sorted(set(axis)) for axis in zip(*(box.spans() for box in boxes), strict=True)]
    if any(end > size for axis, size in zip(cuts, shape, strict=False) for _, end in axis):
        return False
    if all(a[1] <= b[0] for axis in cuts for a, b in itertools.pairwise(axis)):
        return len(set(boxes)) == len(boxes)
    COMPARED.check(len(boxes))
    return not any(itertools.starmap(_overlap, itertools.combinations(boxes, 2)))


def _last_cut_axis(chunks: Sequence[Chunk], shape: Shape) -> int:
    cut = (n for box, _ in chunks for n, size in enumerate(box.sizes) if size != shape[n])
    return max(cut, default=0)


def _filled(chunks: Sequence[Chunk], shape: Shape, item_size: int) -> Source:
    """Puts the chunks together in memory. Each is a series of runs that lie a stride apart."""
    whole = bytearray(math.prod(shape) * item_size)
    strides = [stride * item_size for stride in row_major(shape)]
    axis = max(1, _last_cut_axis(chunks, shape))
    for box, content in chunks:
        count, stride, run = box.sizes[axis - 1], strides[axis - 1], box.sizes[axis] * strides[axis]
        outer = itertools.product(*itertools.starmap(range, box.spans()[: axis - 1]))
        everything = content.read()
        for number, index in enumerate(outer):
            data = everything[number * count * run : (number + 1) * count * run]
            start = sum(map(int.__mul__, (*index, *box.offsets[axis - 1 :]), strides))
            if run <= SHORT_RUN < count:
                for byte in range(run):
                    whole[start + byte : start + count * stride : stride] = data[byte::run]
            else:
                for row in range(count):
                    place = start + row * stride
                    whole[place : place + run] = data[row * run : (row + 1) * run]
    return Memory(bytes(whole))


def _rows(chunks: Sequence[Chunk], start: int, end: int) -> Iterator[Chunk]:
    """The parts of the chunks between two indexes of the first axis, counted from `start`."""
    for box, content in chunks:
        low, high = max(start, box.offsets[0]), min(end, box.offsets[0] + box.sizes[0])
        if low < high:
            row = content.size // box.sizes[0]
            part = Box((low - start, *box.offsets[1:]), (high - low, *box.sizes[1:]))
            yield part, content.slice((low - box.offsets[0]) * row, (high - low) * row)


def _slabs(chunks: Sequence[Chunk], shape: Shape, item_size: int) -> Iterator[Source]:
    if _last_cut_axis(chunks, shape) == 0:
        yield from (content for _, content in sorted(chunks, key=lambda chunk: chunk[0]))
        return
    row = math.prod(shape[1:]) * item_size
    step = max(1, SLAB // row)
    for start in range(0, shape[0], step):
        count = min(step, shape[0] - start)
        inside = list(_rows(chunks, start, start + count))
        if row > SLAB:
            inner = [(Box(box.offsets[1:], box.sizes[1:]), content) for box, content in inside]
            yield from _slabs(inner, shape[1:], item_size)
        else:
            fill = functools.partial(_filled, inside, (count, *shape[1:]), item_size)
            yield Lazy(count * row, fill)


def assembled(chunks: Sequence[Chunk], shape: Shape, item_size: int) -> Source:
    """The elements in row-major order, of which one slab at a time is in memory."""
    return Joined(_slabs(chunks, shape, item_size))
