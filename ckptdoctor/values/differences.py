"""How far the values of two arrays of one shape lie apart."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy

from ckptdoctor.formats.graph import Tensor
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.progress import Meter
from ckptdoctor.values import decoding
from ckptdoctor.values.blocks import Vector, blocks, count_of, weights_at
from ckptdoctor.values.statistics import Sums, magnitudes


class Distance(NamedTuple):
    """The first two cover the places at which both are finite."""

    largest: float
    relative: float | None  # the norm of the difference over that of the first, if it has one
    outside: int  # elements that differ by more than the tolerance
    not_finite: int  # those of them where a NaN or an infinity meets something else


def have_same_bits(first: Tensor, second: Tensor, meter: Meter) -> bool:
    for (one, other), _ in blocks([first, second]):
        meter.add(one.nbytes)
        if one.tobytes() != other.tobytes():
            return False
    return True


def _gaps(one: Vector, other: Vector) -> Vector:
    if one.dtype == other.dtype and one.dtype.kind in "iu" and one.itemsize == 8:
        # float64 can't tell large integers apart. The subtraction wraps around to the right gap.
        gaps = numpy.maximum(one, other) - numpy.minimum(one, other)
        return gaps.view(numpy.uint64).astype(numpy.float64)
    wide = numpy.result_type(one.dtype, other.dtype, numpy.float64)
    return numpy.abs(numpy.subtract(one, other, dtype=wide))


def distance(
    first: Sequence[Tensor], second: Sequence[Tensor], atol: float, rtol: float
) -> Distance:
    """Each side is the views of one array. The test is that of `isclose` with `equal_nan`."""
    for view in (*first, *second):
        decoding.require_known(view.dtype)
    sizes = {(side[0].shape, decoding.per_element(side[0].dtype)) for side in (first, second)}
    if len(sizes) > 1:
        raise Refusal("the two store different numbers of values")
    gap_sums, first_sums, outside, not_finite = Sums(), Sums(), 0, 0
    with numpy.errstate(all="ignore"):
        for bits, weights in blocks([*first, *second]):
            one = decoding.numbers(bits[: len(first)], first)
            other = decoding.numbers(bits[len(first) :], second)
            weights = decoding.weights_of_numbers(weights, first[0].dtype)
            gaps = _gaps(one, other)
            if not (is_finite := numpy.isfinite(gaps)).all():
                is_same = (one == other) | (numpy.isnan(one) & numpy.isnan(other))
                not_finite += count_of(~is_finite & ~is_same, weights)
                one, other, gaps = one[is_finite], other[is_finite], gaps[is_finite]
                weights = weights_at(is_finite, weights)
            outside += count_of(gaps > (atol + rtol * magnitudes(other) if rtol else atol), weights)
            gap_sums.add(gaps, weights)
            first_sums.add(magnitudes(one), weights)
    relative = gap_sums.norm / first_sums.norm if first_sums.norm else None
    return Distance(max(0.0, gap_sums.high), relative, outside + not_finite, not_finite)
