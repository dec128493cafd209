"""numpy's files. A .npy is a magic, a version, a Python dict as text, and the data or a pickle.

A .npz is a zip of these, which numpy reads with `zipfile`, and so is it read here.
"""

import ast
import functools
import lzma
import math
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple

from ckptdoctor.formats import zip_archive
from ckptdoctor.formats.graph import Contents, Reading, Tensor, stored_tensor
from ckptdoctor.formats.registry import FileFormat, ReadPart
from ckptdoctor.model import dtypes, limits
from ckptdoctor.model.call import NUMPY_LOAD, Loader
from ckptdoctor.model.facts import Damage, DamageKind, Facts, Format, Part, Record, TensorSummary
from ckptdoctor.model.source import CHUNK, Source, spool

MAGIC = b"\x93NUMPY"
NPZ = re.compile(rb"PK\x03\x04.{22}(..)..", re.DOTALL)  # with the length of the first name
HEADER = limits.Limit("bytes in the header of a numpy array", 1 << 20)
LENGTH_SIZES = {1: 2, 2: 4, 3: 4}  # by version
KEYS = {"descr", "fortran_order", "shape"}
CODE = re.compile(r"[<>|=]?([biufcSaUVOMm])(\d{0,18})(\[\d*([YMWDhm]|[munpfa]?s)\])?", re.ASCII)
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)


class ArrayShape(NamedTuple):
    """An array of a .npy or .npz file, as far as releases of numpy tell arrays apart."""

    version: int
    header_length: int
    axes: int
    codes: frozenset[str]  # such as `f8` or `M8`


@dataclass(frozen=True)
class NumpyRecord(Record):
    is_archive: bool = False
    arrays: tuple[tuple[str | None, ArrayShape], ...] = ()  # distinct, with the first member
    damage: tuple[Damage, ...] = ()  # in members, which are read only when they are asked for

    def native_loader(self) -> str:
        return NUMPY_LOAD

    def is_partly_unread(self) -> bool:
        return any(damage.harm in (DamageKind.OPAQUE, DamageKind.LIMIT) for damage in self.damage)


class _Array(NamedTuple):
    shape: ArrayShape
    dtype: str
    size: int
    start: int  # of its data
    header: dict[str, Any]
    pickle: Facts | None = None  # of an array of objects


class _Damaged(Exception):
    def __init__(self, harm: DamageKind, what: str, missing: int | None = None) -> None:
        self.damage = Damage(harm, what, missing_bytes=missing)


def _count(shape: Any) -> int:
    if type(shape) is not tuple or not all(type(n) is int and 0 <= n < 1 << 63 for n in shape):
        raise ValueError("a shape is no tuple of counts")
    limits.Limit("axes of an array", 1000).check(len(shape))
    return int(math.prod(shape))


def _item_size(descr: Any, codes: set[str]) -> int:
    """Adds the codes of the dtype's parts."""
    if isinstance(descr, str) and (found := CODE.fullmatch(descr)):
        kind, size = found[1], int(found[2] or 0)
        codes.add(kind if kind in "SaUVO" else kind + found[2])
        return size * (4 if kind == "U" else 1)
    if type(descr) is tuple and len(descr) == 2:
        return _item_size(descr[0], codes) * _count(descr[1])
    if type(descr) is list:
        return sum(_item_size(part[1] if len(part) == 2 else part[1:], codes) for part in descr)
    raise _Damaged(
        DamageKind.CORRUPT, f"its header names no dtype that numpy writes: {descr!r:.60}"
    )


def _header(text: str) -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            header = ast.literal_eval(text)
        except SyntaxError:  # Python 2 ends a long integer with an L
            header = ast.literal_eval(re.sub(r"(?<=\d)L(?=[,)])", "", text))
    if type(header) is not dict or set(header) != KEYS or type(header["fortran_order"]) is not bool:
        raise ValueError("it has other keys than descr, fortran_order and shape")
    return header


def _take(stream: IO[bytes], size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise _Damaged(DamageKind.TRUNCATED, "it ends inside the header", size - len(data))
    return data


def _array(stream: IO[bytes], size: int, rest: Callable[[], Source], read: ReadPart) -> _Array:
    version, minor = _take(stream, len(MAGIC) + 2)[-2:]
    if version not in LENGTH_SIZES or minor:
        raise _Damaged(
            DamageKind.CORRUPT, f"it has version {version}.{minor}, which no numpy writes"
        )
    length = int.from_bytes(_take(stream, LENGTH_SIZES[version]), "little")
    HEADER.check(min(length, size))
    stored = _take(stream, min(length, size))
    codes: set[str] = set()
    try:
        text = stored.decode("utf-8" if version == 3 else "latin-1")
        header = _header(text)
        needed = _count(header["shape"]) * _item_size(header["descr"], codes)
    except (ValueError, SyntaxError, TypeError, LookupError, RecursionError, MemoryError) as error:
        raise _Damaged(DamageKind.CORRUPT, f"its header is wrong ({error})") from None
    shape = ArrayShape(version, len(text), len(header["shape"]), frozenset(codes))
    start = stream.tell()
    if "O" in codes:
        pickle = read(rest())
        if pickle.damage or pickle.format is not Format.PICKLE:
            damage = (*pickle.damage, Damage(DamageKind.CORRUPT, "its objects are no pickle"))[0]
            raise _Damaged(damage.harm, damage.what, damage.missing_bytes)
        return _Array(shape, "object", pickle.size, start, header, pickle)
    if (missing := start + needed - size) > 0:
        raise _Damaged(DamageKind.TRUNCATED, "it ends inside the array", missing)
    code = min(codes) if isinstance(header["descr"], str) else "structured"
    dtype = dtypes.BY_NUMPY[code].name if code in dtypes.BY_NUMPY else code
    return _Array(shape, dtype, needed, start, header)


def _content(array: _Array, open_file: Callable[[], Source]) -> Tensor | Source:
    """For an array of objects, its pickle."""
    if array.pickle:
        return open_file().slice(array.start)
    return stored_tensor(
        array.dtype,
        array.header["shape"],
        array.size,
        lambda: open_file().slice(array.start, array.size),
        array.header["fortran_order"],
        big_endian=str(array.header["descr"]).startswith(">"),
    )


def _members(source: Source, arrays: dict[str | None, _Array], path: str | None) -> Contents:
    """Unlike `zipfile`, this reader of zips can leave a stored member where it is."""
    for entry in zip_archive.directory(source)[0]:
        if array := arrays.get(entry.name):
            opener = zip_archive.member(source, entry).open
            yield entry.name.removesuffix(".npy"), _content(array, opener)


def _facts(size: int, record: NumpyRecord, arrays: dict[str | None, _Array]) -> Facts:
    distinct = {array.shape: member for member, array in reversed(arrays.items())}
    record = replace(record, arrays=tuple((m, shape) for shape, m in reversed(distinct.items())))
    kinds = Counter(array.dtype for array in arrays.values())
    total = sum(array.size for array in arrays.values())
    summary = TensorSummary(len(arrays), total, tuple(kinds.most_common()))
    parts: dict[Facts, Part] = {}
    for member, array in arrays.items():
        if array.pickle:
            parts.setdefault(array.pickle, Part(member, array.pickle))
    return Facts(Format.NUMPY, size, record, parts=tuple(parts.values()), tensors=summary)


def _read_array(source: Source, read_pickle: ReadPart) -> Reading:
    stream = source.stream()
    try:
        array = _array(stream, source.size, lambda: source.slice(stream.tell()), read_pickle)
    except _Damaged as error:
        return Reading(Facts(Format.NUMPY, source.size, NumpyRecord(), damage=(error.damage,)))
    facts = _facts(source.size, NumpyRecord(), {None: array})
    return Reading(facts, contents=lambda path: [("", _content(array, lambda: source))])


def _rest(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(CHUNK), b"")


def _bad_checksums(archive: zipfile.ZipFile) -> Iterator[str]:
    for member in archive.infolist():
        try:
            with archive.open(member) as stream:
                for _ in _rest(stream):
                    pass
        except ZIP_ERRORS:
            yield member.filename


def _member(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, size: int, read_pickle: ReadPart
) -> _Array | None:
    def rest() -> Source:
        limits.expansion(size).check(member.file_size)
        return spool(_rest(stream))

    try:
        with archive.open(member) as stream:
            if stream.read(len(MAGIC)) != MAGIC:
                return None  # numpy gives such a member's bytes
            stream.seek(0)
            return _array(stream, member.file_size, rest, read_pickle)
    except (*ZIP_ERRORS, ValueError) as error:
        raise _Damaged(DamageKind.CORRUPT, f"it can't be unpacked ({error})") from None


def _read_archive(source: Source, read_pickle: ReadPart) -> Reading:
    try:
        archive = zipfile.ZipFile(source.stream())
    except (*ZIP_ERRORS, ValueError) as error:
        is_cut = not zipfile.is_zipfile(source.stream())
        lost = Damage(DamageKind.TRUNCATED, "the zip's central directory is missing")
        damage = lost if is_cut else Damage(DamageKind.CORRUPT, str(error))
        return Reading(Facts(Format.NUMPY, source.size, NumpyRecord(True), damage=(damage,)))
    arrays: dict[str | None, _Array] = {}
    damaged = []
    for member in archive.infolist():
        try:
            if array := _member(archive, member, source.size, read_pickle):
                arrays[member.filename] = array
            elif member.filename.endswith(".npy"):
                raise _Damaged(DamageKind.CORRUPT, "it doesn't start like an array")
        except _Damaged as error:
            damaged.append(replace(error.damage, member=member.filename))
    facts = _facts(source.size, NumpyRecord(True, damage=tuple(damaged)), arrays)
    contents = functools.partial(_members, source, arrays)
    return Reading(facts, bad_checksums=lambda: _bad_checksums(archive), contents=contents)


def _read(source: Source, head: bytes, read_pickle: ReadPart) -> Reading | None:
    """A .npz is known by the name of its first member, so that a cut one is too."""
    first = NPZ.match(head)
    name = head[first.end() :][: int.from_bytes(first[1], "little")] if first else b""
    is_empty_zip = head.startswith(zip_archive.END_MAGIC) and source.size == zip_archive.END.size
    if name.endswith(b".npy") or is_empty_zip:
        return _read_archive(source, read_pickle)
    is_array = head and MAGIC.startswith(head[: len(MAGIC)])
    return _read_array(source, read_pickle) if is_array else None


def _is_announced_by(head: bytes) -> bool:
    return head.startswith(MAGIC) or zip_archive.starts_with_member(head, (b".npy",))


LOAD = Loader(NUMPY_LOAD)
FORMAT = FileFormat(
    Format.NUMPY, "numpy", (NUMPY_LOAD,), is_announced_by=_is_announced_by, read_file=_read
)
