"""Counts the NaN and infinities of one array, and sums up its other elements in float64."""

import math
import sys
from collections.abc import Sequence
from fractions import Fraction

import numpy

from ckptdoctor.formats.graph import Tensor
from ckptdoctor.model.progress import Meter
from ckptdoctor.model.values import Statistics
from ckptdoctor.values import decoding
from ckptdoctor.values.blocks import Vector, Weights, blocks, count_of, weights_at

# Between these, neither squares nor their sums leave the range of float64.
SMALL, LARGE = 1e-100, 1e100


def magnitudes(numbers: Vector) -> Vector:
    """Of finite numbers, in float64."""
    if numbers.dtype.kind == "c":
        return numpy.minimum(numpy.abs(numbers.astype(numpy.complex128)), sys.float_info.max)
    return numpy.abs(numbers, dtype=numpy.float64)


class Sums:
    """Of finite real numbers."""

    def __init__(self) -> None:
        self.low: float = math.inf
        self.high: float = -math.inf
        self.total, self.norm = Fraction(0), 0.0

    def add(self, numbers: Vector, weights: Weights) -> None:
        if not numbers.size:
            return
        low, high = numbers.min().item(), numbers.max().item()
        self.low, self.high = min(self.low, low), max(self.high, high)
        wide, scale, peak = numbers.astype(numpy.float64, copy=False), 1.0, max(-low, high)
        if peak and not SMALL < peak < LARGE:
            scale = 2.0 ** (math.frexp(peak)[1] - 1)
            wide = wide / scale
        weighted, repeats = (wide, weights) if isinstance(weights, int) else (wide * weights, 1)
        self.total += Fraction(weighted.sum().item()) * Fraction(scale) * repeats
        squares = numpy.einsum("i,i", weighted, wide).item()  # `dot` would start threads
        self.norm = math.hypot(self.norm, math.sqrt(squares * repeats) * scale)


def measure(views: Sequence[Tensor], with_sums: bool, meter: Meter) -> Statistics:
    """`views` are those of one array. A complex number is summed up by its magnitude."""
    dtype = views[0].dtype
    for view in views:
        decoding.require_known(view.dtype)
    sums, nan, inf, is_zero = Sums(), 0, 0, True
    with numpy.errstate(all="ignore"):
        for bits, weights in blocks(views):
            meter.add(bits[0].nbytes)
            peak = decoding.finite_peak(bits[0], dtype)
            if peak is not None and not with_sums:
                is_zero = is_zero and peak == 0
                continue
            numbers = decoding.numbers(bits, views)
            weights = decoding.weights_of_numbers(weights, dtype)
            is_zero = is_zero and not numbers.any()
            if peak is None and not (is_finite := numpy.isfinite(numbers)).all():
                found = count_of(numpy.isnan(numbers), weights)
                nan, inf = nan + found, inf + count_of(~is_finite, weights) - found
                numbers, weights = numbers[is_finite], weights_at(is_finite, weights)
            if with_sums:
                sums.add(magnitudes(numbers) if numbers.dtype.kind == "c" else numbers, weights)
    count = math.prod(views[0].shape) * decoding.per_element(dtype)
    counts = Statistics(count, nan, inf, is_zero and count > 0)
    if not with_sums or count == nan + inf:
        return counts
    mean = sums.total / (count - nan - inf)
    mean = min(max(mean, Fraction(sums.low)), Fraction(sums.high))  # rounding may have crossed one
    return counts._replace(min=sums.low, max=sums.high, mean=float(mean), norm=sums.norm)
