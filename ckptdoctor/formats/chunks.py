"""Puts a tensor together from the boxes that a distributed checkpoint stores it in."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ckptdoctor.formats import elements
from ckptdoctor.formats.graph import Tensor, row_major
from ckptdoctor.model import limits
from ckptdoctor.model.assembly import Joined
from ckptdoctor.model.source import Memory, Source

Shape = tuple[int, ...]
COMPARED = limits.Limit("chunks of a tensor that lie on no grid", 2_000)


class Box(NamedTuple):
    offsets: Shape
    sizes: Shape

    def spans(self) -> list[tuple[int, int]]:
        return [(start, start + size) for start, size in zip(self.offsets, self.sizes, strict=True)]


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


def assembled(chunks: Sequence[tuple[Box, Tensor]], shape: Shape, item_size: int) -> Source:
    """The elements in row-major order. Chunks of whole rows are streamed; others take memory."""
    cut = (n for box, _ in chunks for n, size in enumerate(box.sizes) if size != shape[n])
    axis = max(cut, default=0)
    if axis == 0:
        return Joined(elements.in_order(t) for _, t in sorted(chunks, key=lambda chunk: chunk[0]))
    whole = bytearray(math.prod(shape) * item_size)
    strides = [stride * item_size for stride in row_major(shape)]
    for box, tensor in chunks:
        data, run = memoryview(elements.in_order(tensor).read()), box.sizes[axis] * strides[axis]
        rows = itertools.product(*itertools.starmap(range, box.spans()[:axis]))
        for number, row in enumerate(rows):
            start = sum(map(int.__mul__, (*row, box.offsets[axis]), strides))
            whole[start : start + run] = data[number * run : (number + 1) * run]
    return Memory(bytes(whole))
