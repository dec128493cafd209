"""Turns stored bits into numbers that numpy can compute with."""

import functools
from collections.abc import Sequence

import numpy

from ckptdoctor.formats import elements
from ckptdoctor.formats.graph import Tensor
from ckptdoctor.model import dtypes
from ckptdoctor.model.errors import Refusal
from ckptdoctor.values.blocks import Vector, Weights

FLOAT4 = "float4_e2m1fn_x2"  # two numbers in a byte
FLOAT4_SIZES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
# Without the sign, the bits of infinity. Those of NaN are above it, and all others below.
INFINITY_BITS = {
    "float16": 0x7C00,
    "bfloat16": 0x7F80,
    "float32": 0x7F80_0000,
    "float64": 0x7FF0 << 48,
}


def is_known(dtype: str) -> bool:
    has_code = dtypes.named(dtype).numpy is not None
    return has_code or dtype in (*elements.FLOAT8, FLOAT4, "bfloat16", "complex32")


def require_known(dtype: str) -> None:
    if not is_known(dtype):
        raise Refusal(f"numbers of the type {dtype} are not decoded")


@functools.cache
def _table(dtype: str) -> Vector:
    """The numbers for every pattern of bits."""
    if dtype == "float16":
        return numpy.arange(1 << 16, dtype="<u2").view("<f2").astype(numpy.float32)
    if dtype == FLOAT4:
        numbers = [*FLOAT4_SIZES, *(-size for size in FLOAT4_SIZES)]
        return numpy.array([(numbers[byte % 16], numbers[byte // 16]) for byte in range(256)])
    return numpy.array(elements.decode(bytes(range(256)), dtype))


def _decode(bits: Vector, dtype: str) -> Vector:
    if dtype == "bfloat16":
        return numpy.left_shift(bits, 16, dtype=numpy.uint32).view(numpy.float32)
    if dtype == "complex32":
        return _decode(bits.view("<u2"), "float16").view(numpy.complex64)
    if dtype in ("float16", FLOAT4) or dtype in elements.FLOAT8:
        return _table(dtype).take(bits, axis=0).ravel()
    if dtype == "bool":
        return (bits != 0).view(numpy.uint8)
    return bits.view(f"<{dtypes.named(dtype).numpy}")


def numbers(bits: Sequence[Vector], views: Sequence[Tensor]) -> Vector:
    """The values of one block of an array. Any further views hold its scales and zero points."""
    stored, *scaling = (_decode(each, view.dtype) for each, view in zip(bits, views, strict=True))
    if not scaling:
        return stored
    scales, zero_points = scaling
    return ((stored.astype(numpy.float64) - zero_points) * scales).astype(numpy.float32)


def per_element(dtype: str) -> int:
    return 2 if dtype == FLOAT4 else 1


def weights_of_numbers(weights: Weights, dtype: str) -> Weights:
    return weights if isinstance(weights, int) else weights.repeat(per_element(dtype))


def finite_peak(bits: Vector, dtype: str) -> int | None:
    """Without decoding them: the bits of the largest magnitude, if all are plainly finite."""
    if dtype not in INFINITY_BITS:
        return None
    peak = int((bits & bits.dtype.type((1 << 8 * bits.itemsize - 1) - 1)).max())
    return peak if peak < INFINITY_BITS[dtype] else None
