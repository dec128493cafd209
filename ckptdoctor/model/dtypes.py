"""Element types: their sizes, and what each container calls them."""

from typing import NamedTuple


class Dtype(NamedTuple):
    name: str
    size: int
    storage: str | None = None  # the typed storage class; newer dtypes have none
    safetensors: str | None = None
    numpy: str | None = None


DTYPES = {
    dtype.name: dtype
    for dtype in (
        Dtype("bool", 1, "BoolStorage", "BOOL", "b1"),
        Dtype("uint8", 1, "ByteStorage", "U8", "u1"),
        Dtype("int8", 1, "CharStorage", "I8", "i1"),
        Dtype("int16", 2, "ShortStorage", "I16", "i2"),
        Dtype("int32", 4, "IntStorage", "I32", "i4"),
        Dtype("int64", 8, "LongStorage", "I64", "i8"),
        Dtype("uint16", 2, None, "U16", "u2"),
        Dtype("uint32", 4, None, "U32", "u4"),
        Dtype("uint64", 8, None, "U64", "u8"),
        Dtype("float16", 2, "HalfStorage", "F16", "f2"),
        Dtype("bfloat16", 2, "BFloat16Storage", "BF16"),
        Dtype("float32", 4, "FloatStorage", "F32", "f4"),
        Dtype("float64", 8, "DoubleStorage", "F64", "f8"),
        Dtype("complex32", 4),
        Dtype("complex64", 8, "ComplexFloatStorage", "C64", "c8"),
        Dtype("complex128", 16, "ComplexDoubleStorage", None, "c16"),
        Dtype("float8_e4m3fn", 1, None, "F8_E4M3"),
        Dtype("float8_e5m2", 1, None, "F8_E5M2"),
        Dtype("float8_e4m3fnuz", 1, None, "F8_E4M3FNUZ"),
        Dtype("float8_e5m2fnuz", 1, None, "F8_E5M2FNUZ"),
        Dtype("float8_e8m0fnu", 1, None, "F8_E8M0"),
        Dtype("float4_e2m1fn_x2", 1),
        Dtype("bits16", 2),
        Dtype("qint8", 1, "QInt8Storage"),
        Dtype("quint8", 1, "QUInt8Storage"),
        Dtype("qint32", 4, "QInt32Storage"),
        Dtype("quint4x2", 1, "QUInt4x2Storage"),
        Dtype("quint2x4", 1, "QUInt2x4Storage"),
    )
}
BY_STORAGE = {dtype.storage: dtype for dtype in DTYPES.values() if dtype.storage}
BY_SAFETENSORS = {dtype.safetensors: dtype for dtype in DTYPES.values() if dtype.safetensors}
BY_NUMPY = {dtype.numpy: dtype for dtype in DTYPES.values() if dtype.numpy}
UNTYPED = Dtype("untyped", 1)


def named(name: str) -> Dtype:
    """A dtype that the table lacks counts as one byte wide, as all of torch's bit types are."""
    return DTYPES.get(name) or Dtype(name, 1)
