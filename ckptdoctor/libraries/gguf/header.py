"""The header of a GGUF file: a version, two counts, the settings, and a list of the tensors.

The tensors' data follows, at the next multiple of the alignment.
Source of the layout and the tables: `gguf_reader.py` and `constants.py` of gguf 0.19.
"""

import math
from collections import Counter
from typing import Literal, NamedTuple

from ckptdoctor.formats.small_files import FlawError
from ckptdoctor.libraries.gguf import MAGIC
from ckptdoctor.model.facts import TensorSummary
from ckptdoctor.model.library_records import FlawKind
from ckptdoctor.model.limits import Limit
from ckptdoctor.model.source import Source

VERSIONS = (2, 3)
LARGEST_LIKELY_VERSION = 15
STRING, ARRAY = 8, 9
VALUE_SIZES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}  # by type
ALIGNMENT, SPLIT_COUNT = b"general.alignment", b"split.count"
DEFAULT_ALIGNMENT = 32
# No file has a count or a length beyond this, so it is a sign of changed bytes and not of a cut.
LARGEST_LIKELY_COUNT = 1 << 32
ENTRIES = Limit("settings or tensors in a GGUF file", 200_000)
STRINGS = Limit("strings and arrays in a GGUF header", 5_000_000)
NESTING = Limit("levels of arrays in a GGUF setting", 16)
DIMENSIONS = Limit("dimensions of a tensor", 1000)
# By its number: a tensor type's name, the elements in one of its blocks, and the bytes of a block.
TENSOR_TYPES = {
    0: ("F32", 1, 4), 1: ("F16", 1, 2), 2: ("Q4_0", 32, 18), 3: ("Q4_1", 32, 20),
    6: ("Q5_0", 32, 22), 7: ("Q5_1", 32, 24), 8: ("Q8_0", 32, 34), 9: ("Q8_1", 32, 40),
    10: ("Q2_K", 256, 84), 11: ("Q3_K", 256, 110), 12: ("Q4_K", 256, 144), 13: ("Q5_K", 256, 176),
    14: ("Q6_K", 256, 210), 15: ("Q8_K", 256, 292), 16: ("IQ2_XXS", 256, 66),
    17: ("IQ2_XS", 256, 74), 18: ("IQ3_XXS", 256, 98), 19: ("IQ1_S", 256, 50),
    20: ("IQ4_NL", 32, 18), 21: ("IQ3_S", 256, 110), 22: ("IQ2_S", 256, 82),
    23: ("IQ4_XS", 256, 136), 24: ("I8", 1, 1), 25: ("I16", 1, 2), 26: ("I32", 1, 4),
    27: ("I64", 1, 8), 28: ("F64", 1, 8), 29: ("IQ1_M", 256, 56), 30: ("BF16", 1, 2),
    34: ("TQ1_0", 256, 54), 35: ("TQ2_0", 256, 66), 39: ("MXFP4", 32, 17), 40: ("NVFP4", 64, 36),
    41: ("Q1_0", 128, 18),
}  # fmt: skip


class TensorInfo(NamedTuple):
    name: bytes
    type_name: str
    lengths: tuple[int, ...]  # the innermost first
    offset: int  # from the start of the tensors' data
    size: int


class Header(NamedTuple):
    splits: int = 0  # the number of files that hold the model, if it says so
    tensors: TensorSummary = TensorSummary()
    unchecked: str | None = None  # what could not be checked for damage
    infos: tuple[TensorInfo, ...] = ()
    data_start: int = 0
    is_big_endian: bool = False


class _Cursor:
    def __init__(self, source: Source) -> None:
        self.stream, self.size = source.stream(), source.size
        self.position = self.strings = 0
        self.byte_order: Literal["little", "big"] = "little"

    def corrupt(self, what: str) -> FlawError:
        return FlawError(FlawKind.CORRUPT, f"before byte {self.position:,}, its header has {what}")

    def _require(self, size: int) -> None:
        if self.position + size > self.size:
            raise FlawError(FlawKind.CUT, f"it ends inside its header, after {self.size:,} bytes")

    def skip(self, size: int) -> None:
        self._require(size)
        self.position = self.stream.seek(self.position + size)

    def read(self, size: int) -> bytes:
        self._require(size)
        self.position += size
        return self.stream.read(size)

    def number(self, size: int) -> int:
        return int.from_bytes(self.read(size), self.byte_order)

    def count(self) -> int:
        if (count := self.number(8)) > LARGEST_LIKELY_COUNT:
            raise self.corrupt(f"a count or length of {count:,}")
        self._require(count)  # whatever is counted takes at least a byte
        return count

    def name(self) -> bytes:
        """Only the start of a long one is kept."""
        size = self.count()
        start = self.read(min(size, 128))
        self.skip(size - len(start))
        return start

    def skip_values(self, kind: int, count: int, depth: int = 0) -> None:
        NESTING.check(depth)
        if kind in VALUE_SIZES:
            self.skip(count * VALUE_SIZES[kind])
            return
        if kind not in (STRING, ARRAY):
            raise self.corrupt(f"a value of type {kind}, which doesn't exist")
        self.strings += count
        STRINGS.check(self.strings)
        for _ in range(count):
            if kind == STRING:
                self.skip(self.count())
            else:
                self.skip_values(self.number(4), self.count(), depth + 1)


def _numeric_settings(cursor: _Cursor, count: int) -> dict[bytes, int]:
    settings = {}
    for _ in range(count):
        key, kind = cursor.name(), cursor.number(4)
        if not key:
            raise cursor.corrupt("a setting without a name")
        if kind in VALUE_SIZES:
            settings[key] = cursor.number(VALUE_SIZES[kind])
        else:
            cursor.skip_values(kind, 1)
    return settings


def _tensors(cursor: _Cursor, count: int, alignment: int) -> Header:
    """Checks that every tensor ends inside the file."""
    types: Counter[str] = Counter()
    unknown, infos, total, end = set(), [], 0, 0
    for _ in range(count):
        if not (key := cursor.name()):
            raise cursor.corrupt("a tensor without a name")
        DIMENSIONS.check(rank := cursor.number(4))
        lengths = tuple(cursor.number(8) for _ in range(rank))
        elements = math.prod(lengths)
        kind, offset = cursor.number(4), cursor.number(8)
        if elements >= 1 << 63:
            raise cursor.corrupt("a shape that is too large")
        name, block_elements, block_bytes = TENSOR_TYPES.get(kind, (f"type {kind}", 1, 0))
        if not block_bytes:
            unknown.add(kind)
        size = elements // block_elements * block_bytes
        types[name] += 1
        infos.append(TensorInfo(key, name, lengths, offset, size))
        total, end = total + size, max(end, offset + size)
    start = cursor.position + -cursor.position % alignment
    needed = start + end
    if count and needed > cursor.size:
        what = f"it has {cursor.size:,} bytes, and its tensors need {needed:,}"
        raise FlawError(FlawKind.CUT, what)
    summary = TensorSummary(count, total, tuple(types.most_common()))
    unchecked = f"the size of its tensors of type {min(unknown)} is not known" if unknown else None
    return Header(0, summary, unchecked, tuple(infos), start, cursor.byte_order == "big")


def read(source: Source) -> Header:
    """Raises FlawError or LimitExceeded."""
    cursor = _Cursor(source)
    if cursor.read(len(MAGIC)) != MAGIC:
        raise FlawError(FlawKind.CORRUPT, "it doesn't start as a GGUF file does")
    stored = cursor.read(4)
    if stored.startswith(b"\0\0"):
        cursor.byte_order = "big"
    version = int.from_bytes(stored, cursor.byte_order)
    if not 0 < version <= LARGEST_LIKELY_VERSION:
        raise cursor.corrupt(f"the version {version:,}")
    if version not in VERSIONS:
        return Header(unchecked=f"its GGUF version {version} is not read here")
    tensor_count, setting_count = cursor.count(), cursor.count()
    ENTRIES.check(max(tensor_count, setting_count))
    settings = _numeric_settings(cursor, setting_count)
    alignment = settings.get(ALIGNMENT, DEFAULT_ALIGNMENT)
    if alignment.bit_count() != 1:
        raise cursor.corrupt(f"an alignment of {alignment}, which is no power of two")
    return _tensors(cursor, tensor_count, alignment)._replace(splits=settings.get(SPLIT_COUNT, 0))
