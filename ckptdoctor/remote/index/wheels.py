"""The members of a wheel: where each lies, and its bytes."""

import re
import struct
import zipfile
import zlib
from typing import NamedTuple

from ckptdoctor.model.source import Source
from ckptdoctor.remote.index import Cause, IndexFailure

MOST_MEMBERS = 100_000
LARGEST_MEMBER = 20_000_000
LARGEST_DIRECTORY = 32 << 20
_HEADER = struct.Struct("<4s22xHH")  # the magic, and the sizes of the name and the extra field
_LONGEST_HEADER = _HEADER.size + 2 * 0xFFFF
_INSTALLED_AT_TOP = re.compile(r"[^/]+\.data/(purelib|platlib)/")


class Member(NamedTuple):
    start: int  # of its header
    end: int
    method: int
    size: int
    crc: int


def _broken(what: str) -> IndexFailure:
    return IndexFailure(Cause.BROKEN, f"its wheel is broken ({what})")


class _Bounded(Source):
    """Refuses the one large read that a false size of the directory would cause."""

    def __init__(self, source: Source) -> None:
        super().__init__(source.size)
        self.source = source

    def fetch(self, offset: int, size: int) -> bytes:
        if size > LARGEST_DIRECTORY:
            limit = f"its list of files has over {LARGEST_DIRECTORY >> 20} MiB"
            raise IndexFailure(Cause.TOO_LARGE, limit)
        return self.source.read(offset, size)


def open_zip(source: Source) -> zipfile.ZipFile:
    return zipfile.ZipFile(_Bounded(source).stream())


def members_of(wheel: Source) -> dict[str, Member]:
    """By the path under site-packages at which each would be installed."""
    try:
        with open_zip(wheel) as opened:
            entries = sorted(opened.infolist(), key=lambda entry: entry.header_offset)
            ends = [*(entry.header_offset for entry in entries[1:]), opened.start_dir]
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError, struct.error):
        raise _broken("it has no valid zip directory") from None
    if len(entries) > MOST_MEMBERS:
        raise IndexFailure(Cause.TOO_LARGE, f"it has over {MOST_MEMBERS:,} files")
    members = {}
    for entry, end in zip(entries, ends, strict=False):
        start, name = entry.header_offset, entry.filename.replace("\\", "/")
        end = min(end, start + _LONGEST_HEADER + min(entry.compress_size, 2 * LARGEST_MEMBER))
        moved = _INSTALLED_AT_TOP.match(name)
        if not name.endswith("/"):
            member = Member(start, end, entry.compress_type, entry.file_size, entry.CRC)
            members[name[moved.end() :] if moved else name] = member
    return members


def unpack(path: str, member: Member, stored: bytes) -> bytes:
    """`stored` runs from the member's start to its end. No more than its stated size is made."""
    if len(stored) < _HEADER.size or not stored.startswith(b"PK\3\4"):
        raise _broken(f"{path!a} is not where the directory says")
    data = stored[_HEADER.size + sum(_HEADER.unpack_from(stored)[1:]) :]
    if member.method == zipfile.ZIP_DEFLATED:
        try:
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, member.size + 1)
        except zlib.error:
            raise _broken(f"{path!a} can't be unpacked") from None
    elif member.method == zipfile.ZIP_STORED:
        data = data[: member.size]
    else:
        raise _broken(f"{path!a} is compressed by method {member.method}, which is not read")
    if len(data) != member.size or zlib.crc32(data) != member.crc:
        raise _broken(f"{path!a} fails its checksum")
    return data
