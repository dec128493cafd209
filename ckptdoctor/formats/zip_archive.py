"""The zip container: its directory, its members, and what is left of one that has no directory.

`zipfile` won't do: it can't read an archive whose end is lost, it accepts shifted offsets that
torch refuses, and it costs more per member than the rest of an inspection.
"""

import functools
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ckptdoctor.formats import compression
from ckptdoctor.model import installation, limits
from ckptdoctor.model.source import CHUNK, Source, spool

LOCAL = struct.Struct("<4sHHHHHIIIHH")
LOCAL_ENDS = struct.Struct("<4s22xHH")  # the magic, and the sizes of the name and the extra field
CENTRAL = struct.Struct("<4sHHHHHHIIIHHHHHII")
END = struct.Struct("<4sHHHHIIH")
END64 = struct.Struct("<4sQHHIIQQQQ")
LOCATOR64 = struct.Struct("<4sIQI")
LOCAL_MAGIC, CENTRAL_MAGIC, DESCRIPTOR_MAGIC = b"PK\3\4", b"PK\1\2", b"PK\7\10"
END_MAGIC, END64_MAGIC, LOCATOR64_MAGIC = b"PK\5\6", b"PK\6\6", b"PK\6\7"
STORED, DEFLATED = 0, 8
OVERFLOW = 0xFFFFFFFF  # the real number is in the zip64 extra field
ENCRYPTED, HAS_DESCRIPTOR = 1, 8
BACKSLASHES = 1 << 16  # a flag of our own: the name is stored with them
NEARBY = 1 << 14


class BadZip(Exception):
    def __init__(self, what: str, member: str | None = None) -> None:
        super().__init__(what)
        self.member = member


class ZipEntry(NamedTuple):
    name: str
    header: int
    method: int
    packed_size: int
    size: int
    crc: int
    flags: int = 0


Directory = tuple[list[ZipEntry], int]  # the entries, and where the archive ends


@dataclass(slots=True, eq=False)
class Member:
    size: int
    open: Callable[[], Source]
    crc: int | None = None  # of the unpacked bytes
    deflated: bool = False
    quirk: str | None = None  # why torch can't read it as it is stored


def _entry(
    stored_name: bytes, header: int, numbers: tuple[int, int, int, int], flags: int
) -> ZipEntry:
    """Some tools on Windows put backslashes between the steps of a name."""
    name = stored_name.decode("utf-8", "replace")
    if "\\" in name:
        name, flags = name.replace("\\", "/"), flags | BACKSLASHES
    return ZipEntry(name, header, *numbers, flags)


def _widen(extra: bytes, *numbers: int) -> list[int]:
    position = 0
    while position + 4 <= len(extra):
        tag, length = struct.unpack_from("<HH", extra, position)
        if tag == 1:
            field = extra[position + 4 : position + 4 + length]
            wide = iter(struct.unpack_from(f"<{len(field) // 8}Q", field))
            return [next(wide, n) if n == OVERFLOW else n for n in numbers]
        position += 4 + length
    return list(numbers)


def directory(source: Source) -> Directory:
    """The central directory's entries, and the offset at which the archive ends."""
    for reach in (END.size, END.size + 0xFFFF):
        start = max(0, source.size - reach - LOCATOR64.size)
        tail = source.read(start)
        if (at := tail.rfind(END_MAGIC, 0, len(tail) - END.size + 4)) >= 0:
            break
    else:
        raise BadZip("its central directory is missing")
    *_, count, size, offset, comment = END.unpack_from(tail, at)
    if at >= LOCATOR64.size and tail.startswith(LOCATOR64_MAGIC, at - LOCATOR64.size):
        record = source.read(LOCATOR64.unpack_from(tail, at - LOCATOR64.size)[2], END64.size)
        if len(record) < END64.size or not record.startswith(END64_MAGIC):
            raise BadZip("its zip64 record is not where the archive says")
        *_, count, size, offset = END64.unpack(record)
    limits.MEMBERS.check(count)
    if offset + size > start + at:
        raise BadZip("its central directory lies outside the file")
    data, position, entries = source.read(offset, size), 0, []
    for _ in range(count):
        if not data.startswith(CENTRAL_MAGIC, position) or position + CENTRAL.size > len(data):
            raise BadZip("its central directory is not where the archive says")
        (_, _, _, flags, method, _, _, crc, packed, unpacked, name_size, extra_size, comment_size,
         _, _, _, header) = CENTRAL.unpack_from(data, position)  # fmt: skip
        position += CENTRAL.size + name_size
        name = data[position - name_size : position]
        if OVERFLOW in (unpacked, packed, header):
            extra = data[position : position + extra_size]
            unpacked, packed, header = _widen(extra, unpacked, packed, header)
        entries.append(_entry(name, header, (method, packed, unpacked, crc), flags))
        position += extra_size + comment_size
    return entries, start + at + END.size + comment


def why_sealed(entry: ZipEntry) -> str | None:
    """Why a member can't be unpacked here, though nothing may be wrong with it."""
    if entry.flags & ENCRYPTED:
        return "encrypted"
    if entry.method in (STORED, DEFLATED):
        return None
    method = compression.ZIP_METHODS.get(entry.method)
    if method is None:
        return f"compressed by method {entry.method}, which is not read"
    if method.is_installed:
        return None
    return f"compressed with {method.name}, which needs {installation.missing_extra('zip')}"


def packed_bytes(source: Source, entry: ZipEntry) -> Source:
    header = source.read(entry.header, LOCAL.size)
    if len(header) < LOCAL.size or not header.startswith(LOCAL_MAGIC):
        raise BadZip(
            f"there is no member at byte {entry.header:,}, where the directory says", entry.name
        )
    start = entry.header + LOCAL.size + sum(LOCAL.unpack(header)[-2:])
    if start + entry.packed_size > source.size:
        raise BadZip("a member runs past the end of the file", entry.name)
    if reason := why_sealed(entry):
        raise BadZip(f"it is {reason}", entry.name)
    if entry.method == STORED and entry.size != entry.packed_size:
        raise BadZip("the directory gives two sizes for one member", entry.name)
    return source.slice(start, entry.packed_size)


def check_headers(source: Source, entries: list[ZipEntry]) -> None:
    """Raises what `packed_bytes` would for any entry. Headers that lie close share a read."""
    data, base = b"", 0
    step = NEARBY if source.size <= len(entries) * NEARBY // 4 else LOCAL.size
    for entry in entries:
        _, header, method, packed_size, size, _, flags = entry
        if not 0 <= header - base <= len(data) - LOCAL.size:
            data, base = source.read(header, step), header
        if len(data) >= LOCAL.size and method == STORED and size == packed_size:
            magic, name_size, extra_size = LOCAL_ENDS.unpack_from(data, header - base)
            end = header + LOCAL.size + name_size + extra_size + size
            if magic == LOCAL_MAGIC and end <= source.size and not flags & ENCRYPTED:
                continue
        packed_bytes(source, entry)


def _unpacked(packed: Source, entry: ZipEntry) -> Iterator[bytes]:
    size = 0
    try:
        for chunk in compression.ZIP_METHODS[entry.method].unpack(packed):
            size += len(chunk)
            if size > entry.size:
                break
            yield chunk
    except compression.BrokenStream as error:
        raise BadZip(f"a member can't be inflated ({error})", entry.name) from None
    if size != entry.size:
        raise BadZip("a member inflates to another size than the directory says", entry.name)


def _open(source: Source, entry: ZipEntry) -> Source:
    packed = packed_bytes(source, entry)
    if entry.method == STORED:
        return packed
    limits.expansion(source.size).check(entry.size)
    return spool(_unpacked(packed, entry))


def member(source: Source, entry: ZipEntry) -> Member:
    quirk = None
    if entry.flags & BACKSLASHES:
        quirk = "have backslashes in their names"
    elif entry.method not in (STORED, DEFLATED) and entry.method in compression.ZIP_METHODS:
        quirk = f"are compressed with {compression.ZIP_METHODS[entry.method].name}"
    opener = functools.partial(_open, source, entry)
    # torch writes a checksum of 0 when it is told to skip them.
    return Member(entry.size, opener, entry.crc or None, entry.method != STORED, quirk)


def _descriptor(source: Source, start: int, at: int) -> tuple[int, int, int] | None:
    """The CRC, size and end of a data descriptor at `at`, if it closes data from `start`."""
    data = source.read(at, 26)
    for layout in ("<4sIQQ", "<4sIII"):
        length = struct.calcsize(layout)
        if len(data) >= length and b"PK".startswith(data[length : length + 2]):
            magic, crc, packed, size = struct.unpack_from(layout, data)
            if magic == DESCRIPTOR_MAGIC and packed == at - start:
                return crc, size, at + length
    return None


def _descriptor_offsets(source: Source, start: int) -> Iterator[int]:
    step = 4096
    while chunk := source.read(start, step + 3):
        at = -1
        while (at := chunk.find(DESCRIPTOR_MAGIC, at + 1)) >= 0:
            yield start + at
        start, step = start + step, min(4 * step, CHUNK)


def survivors(source: Source, expected_size: Callable[[str], int | None]) -> Iterator[ZipEntry]:
    """The whole members from the start of the file on, found by their own headers.

    torch writes a member's size after its data. Where the caller knows it, the data isn't read.
    """
    position = 0
    for count in range(limits.MEMBERS.most + 2):
        header = source.read(position, LOCAL.size)
        if len(header) < LOCAL.size or not header.startswith(LOCAL_MAGIC):
            return
        limits.MEMBERS.check(count + 1)
        _, _, flags, method, _, _, crc, packed, size, name_size, extra_size = LOCAL.unpack(header)
        labels = source.read(position + LOCAL.size, name_size + extra_size)
        name = labels[:name_size].decode("utf-8", "replace")
        start = position + LOCAL.size + name_size + extra_size
        if flags & HAS_DESCRIPTOR:
            known = expected_size(name) if method == STORED else None
            for at in _descriptor_offsets(source, start) if known is None else [start + known]:
                if found := _descriptor(source, start, at):
                    (crc, size, end), packed = found, at - start
                    break
            else:
                return
        else:
            size, packed = _widen(labels[name_size:], size, packed)
            end = start + packed
            if end > source.size or not b"PK".startswith(source.read(end, 2)):
                return
        yield _entry(labels[:name_size], position, (method, packed, size, crc), flags)
        position = end


def starts_with_member(head: bytes, marks: tuple[bytes, ...]) -> bool:
    """Whether a file's first bytes are those of a zip, and hold one of the marks."""
    return head.startswith(LOCAL_MAGIC) and any(mark in head for mark in marks)
