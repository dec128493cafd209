"""Whether two tensors of one shape hold the same values, and how far they differ."""

import math
from typing import TYPE_CHECKING, NamedTuple

from ckptdoctor import values
from ckptdoctor.formats import elements
from ckptdoctor.formats.graph import Tensor
from ckptdoctor.model import limits
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.progress import Meter
from ckptdoctor.runtime import wording
from ckptdoctor.values.arrays import Array
from ckptdoctor.values.opening import Opener

if TYPE_CHECKING:
    from ckptdoctor.values.differences import Distance


class Tolerance(NamedTuple):
    atol: float
    rtol: float


class Change(NamedTuple):
    """How a tensor's values differ. The numbers are None where they could not be worked out."""

    detail: str
    largest: float | None = None  # among the places at which both are finite
    relative: float | None = None  # the norm of the difference over that of the first
    not_finite: int = 0  # places at which a NaN or an infinity meets something else


def _change(found: "Distance") -> Change:
    said = []
    if found.largest:
        said.append(f"largest difference {found.largest:.3g}")
        said += [] if found.relative is None else [f"relative {found.relative:.3g}"]
    if found.not_finite:
        said.insert(0, f"NaN or infinity differs at {wording.count(found.not_finite, 'place')}")
    detail = ", ".join(said) or "only the bits differ, as between 0.0 and -0.0"
    return Change(detail, found.largest, found.relative, found.not_finite)


class ValueComparer:
    def __init__(self, tolerance: Tolerance | None, size: int) -> None:
        """Without a tolerance, values must agree bit for bit. `size` is for the progress bar."""
        self.tolerance, self.meter = tolerance, Meter(size)
        self.has_numpy = values.has_numpy()
        self.openers = Opener(), Opener()
        self.known: dict[object, Change | None] = {}  # so that tied tensors are read once

    def _have_same_bits(self, one: Tensor, other: Tensor) -> bool:
        if (one.dtype, one.shape) != (other.dtype, other.shape):
            return False
        if self.has_numpy:
            from ckptdoctor.values.differences import have_same_bits

            return have_same_bits(one, other, self.meter)
        limits.expansion(max(one.extent, other.extent)).check(math.prod(one.shape))
        chunks = (elements.in_order(tensor).chunks() for tensor in (one, other))
        return all(ours == theirs for ours, theirs in zip(*chunks, strict=True))

    def _compare(self, first: Array, second: Array) -> Change | None:
        for pair in zip(first.indices, second.indices, strict=False):
            if not self._have_same_bits(*map(Opener().open, pair)):
                return Change("the values lie at other indices")
        ours, theirs = self.openers[0].views(first), self.openers[1].views(second)
        is_stored_alike = [view.dtype for view in ours] == [view.dtype for view in theirs]
        if is_stored_alike and all(map(self._have_same_bits, ours, theirs)):
            return None
        if not self.has_numpy and not is_stored_alike:
            raise Refusal("their stored types differ, and comparing those needs numpy")
        if not self.has_numpy:
            return Change("")
        from ckptdoctor.values.differences import distance

        is_exact = is_stored_alike and self.tolerance is None
        try:
            found = distance(ours, theirs, *(self.tolerance or (0.0, 0.0)))
        except Refusal:
            if is_exact:  # the bits are known to differ, whatever they mean
                return Change("")
            raise
        return _change(found) if found.outside or is_exact else None

    def compare(self, first: Array, second: Array) -> Change | None:
        """None if they agree. Raises one of READ_ERRORS if that can't be told."""
        pair = tuple((each.numbers, each.scaling, each.indices) for each in (first, second))
        if pair not in self.known:
            self.known[pair] = self._compare(first, second)
        return self.known[pair]
