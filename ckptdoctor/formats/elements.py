"""The numbers in a storage: decoding them, and changing their form without changing a value."""

import functools
import itertools
import math
import struct
from collections.abc import Iterator, Sequence

from ckptdoctor.formats.graph import Storage, Tensor, row_major
from ckptdoctor.model import dtypes
from ckptdoctor.model.assembly import Lazy, Mapped
from ckptdoctor.model.dtypes import Dtype
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.source import Source, spool

LETTERS = {
    "bool": "?", "uint8": "B", "int8": "b", "int16": "h", "uint16": "H", "int32": "i",
    "uint32": "I", "int64": "q", "uint64": "Q", "float16": "e", "float32": "f", "float64": "d",
}  # fmt: skip
# Bits of mantissa, and the exponent's bias. Source: c10/util/Float8_*.h in torch.
FLOAT8 = {
    "float8_e4m3fn": (3, 7),
    "float8_e5m2": (2, 15),
    "float8_e4m3fnuz": (3, 8),
    "float8_e5m2fnuz": (2, 16),
    "float8_e8m0fnu": (0, 127),
}
CASTABLE = (*LETTERS, "bfloat16", *FLOAT8)


def _float8(name: str, byte: int) -> float:
    bits, bias = FLOAT8[name]
    if name == "float8_e8m0fnu":
        return math.nan if byte == 0xFF else 2.0 ** (byte - bias)
    sign, (exponent, mantissa) = -1 if byte & 0x80 else 1, divmod(byte & 0x7F, 1 << bits)
    if name == "float8_e5m2" and exponent == 31:
        return math.nan if mantissa else sign * math.inf
    if byte == 0x80 if name.endswith("uz") else byte & 0x7F == 0x7F:
        return math.nan
    return sign * math.ldexp(mantissa + (bool(exponent) << bits), max(exponent, 1) - bias - bits)


def _interleaved(planes: Sequence[bytes]) -> bytes:
    """Elements from their first bytes, their second bytes, and so on."""
    joined = bytearray(len(planes) * len(planes[0]))
    for index, plane in enumerate(planes):
        joined[index :: len(planes)] = plane
    return bytes(joined)


def _widen_bfloat16(data: bytes) -> bytes:
    zeros = bytes(len(data) // 2)
    return _interleaved([zeros, zeros, data[::2], data[1::2]])


def decode(data: bytes, name: str) -> Sequence[float]:
    if name in FLOAT8:
        return [_float8(name, byte) for byte in data]
    if name == "bfloat16":
        return decode(_widen_bfloat16(data), "float32")
    return struct.unpack(f"<{len(data) // dtypes.named(name).size}{LETTERS[name]}", data)


def _encode(numbers: Sequence[float], name: str) -> bytes:
    if name == "bfloat16":
        wide = _encode(numbers, "float32")
        return _interleaved([wide[2::4], wide[3::4]])
    return struct.pack(
        f"<{len(numbers)}{LETTERS[name]}", *(numbers if "float" in name else map(int, numbers))
    )


def _cast(old: str, new: str, data: bytes) -> bytes:
    if (old, new) == ("bfloat16", "float32"):
        return _widen_bfloat16(data)
    if dtypes.named(old).size == 1 and len(data) > 256:  # each distinct byte is cast once
        present, size = bytes(sorted(set(data))), dtypes.named(new).size
        results = _cast(old, new, present)
        tables = (bytes.maketrans(present, results[index::size]) for index in range(size))
        return _interleaved([data.translate(table) for table in tables])
    numbers = decode(data, old)
    try:
        result = _encode(numbers, new)
        pairs = zip(numbers, decode(result, new), strict=True)
        if all(a == b or (a != a and b != b) for a, b in pairs):
            return result
    except (struct.error, OverflowError, ValueError):
        pass
    raise Refusal(f"{new} can't hold every {old} value in the file exactly")


def cast(content: Source, old: Dtype, new: Dtype) -> Source:
    """Reading it raises Refusal at a value that would change."""
    if old.name not in CASTABLE or new.name not in CASTABLE or new.name in FLOAT8:
        raise Refusal(f"there is no cast from {old.name} to {new.name}")
    return Mapped(content, old.size, new.size, functools.partial(_cast, old.name, new.name))


def swapped(content: Source, dtype: Dtype) -> Source:
    width = dtype.size // 2 if dtype.name.startswith("complex") else dtype.size
    return Mapped(
        content, width, width, lambda d: _interleaved([d[n::width] for n in range(width)][::-1])
    )


def column(content: Source, size: int, start: int, width: int) -> Source:
    """Of each record of `size` bytes, the `width` bytes from `start` on."""
    return Mapped(
        content, size, width, lambda d: _interleaved([d[start + n :: size] for n in range(width)])
    )


def sign_bytes(tensor: Tensor) -> set[int] | None:
    """The bytes of an element whose top bit `conj` and `neg` invert. None for another dtype."""
    size, is_complex = dtypes.named(tensor.dtype).size, tensor.dtype.startswith("complex")
    if not (is_complex or tensor.dtype in ("float16", "bfloat16", "float32", "float64")):
        return None
    signs = {size - 1, size // 2 - 1 if is_complex else size - 1} if "neg" in tensor.bits else set()
    return signs ^ ({size - 1} if is_complex and "conj" in tensor.bits else set())


def with_signs_flipped(content: Source, size: int, signs: Sequence[int]) -> Source:
    """`signs` are the bytes of each element whose top bit is inverted."""
    flip = bytes(byte ^ 0x80 for byte in range(256))

    def change(data: bytes) -> bytes:
        return _interleaved(
            [data[n::size].translate(flip if n in signs else None) for n in range(size)]
        )

    return Mapped(content, size, size, change)


def content_of(storage: Storage, dtype: Dtype | None = None) -> Source:
    """Its bytes, little-endian. An untyped storage needs the dtype of its tensors for that."""
    if storage.content is None:
        raise Refusal("the bytes of a tensor are lost; --salvage keeps the whole ones")
    content = Lazy(storage.size, storage.content)
    if storage.big_endian and storage.dtype is dtypes.UNTYPED and dtype is None:
        raise Refusal("a big-endian storage doesn't say how wide its elements are")
    return swapped(content, dtype or storage.dtype) if storage.big_endian else content


def _rows(tensor: Tensor, data: bytes, size: int) -> Iterator[bytes]:
    *outer, (length, stride) = zip(tensor.shape, tensor.strides, strict=True)
    for index in itertools.product(*(range(count) for count, _ in outer)):
        start = size * sum(n * step for n, (_, step) in zip(index, outer, strict=True))
        if stride <= 1:
            yield (
                data[start : start + size * length]
                if stride
                else data[start : start + size] * length
            )
        else:
            step, end = size * stride, start + size * (stride * (length - 1) + 1)
            yield _interleaved([data[start + n : end : step] for n in range(size)])


def in_order(tensor: Tensor) -> Source:
    """A dense tensor's elements in row-major order. Only a strided view is held in memory."""
    if (
        tensor.storage is None
        or tensor.layout != "strided"
        or len(tensor.shape) != len(tensor.strides)
    ):
        raise Refusal(f"a {tensor.layout} tensor on {tensor.device} has no plain array of values")
    dtype, count = dtypes.named(tensor.dtype), math.prod(tensor.shape)
    used = content_of(tensor.storage, dtype).slice(
        tensor.start * dtype.size, max(0, tensor.extent - tensor.start) * dtype.size
    )
    steps = zip(tensor.shape, tensor.strides, row_major(tensor.shape), strict=True)
    if count == 0 or all(length == 1 or stride == dense for length, stride, dense in steps):
        return used
    return Lazy(count * dtype.size, lambda: spool(_rows(tensor, used.read(), dtype.size)))
