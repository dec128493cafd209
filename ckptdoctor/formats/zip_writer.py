"""Writes a zip as torch does: stored, with each member aligned so that `mmap=True` works."""

import functools
import struct
from collections.abc import Callable, Iterable

from ckptdoctor.formats import zip_archive as layout
from ckptdoctor.model.assembly import Deferred, Joined, Summed
from ckptdoctor.model.source import Source

ALIGNMENT = 64
FLAGS = layout.HAS_DESCRIPTOR | 0x800  # the checksum follows the data; names are UTF-8
FIRST_DATE = 0x21  # 1980-01-01, so that the same input gives the same bytes
# From here on, a size or offset goes into a zip64 field.
WIDE = layout.OVERFLOW


def _wide_field(*numbers: int) -> bytes:
    return struct.pack(f"<HH{len(numbers)}Q", 1, 8 * len(numbers), *numbers) if numbers else b""


def _local(name: bytes, size: int, offset: int) -> bytes:
    wide = _wide_field(0, 0) if size >= WIDE else b""
    padding = -(offset + layout.LOCAL.size + len(name) + len(wide) + 4) % ALIGNMENT
    extra = wide + b"FB" + struct.pack("<H", padding) + b"Z" * padding
    unknown = layout.OVERFLOW if wide else 0
    fields = 45 if wide else 20, FLAGS, layout.STORED, 0, FIRST_DATE, 0, unknown, unknown
    return layout.LOCAL.pack(layout.LOCAL_MAGIC, *fields, len(name), len(extra)) + name + extra


def _descriptor(crc: Callable[[], int], size: int) -> bytes:
    return struct.pack(
        "<4sIQQ" if size >= WIDE else "<4sIII", layout.DESCRIPTOR_MAGIC, crc(), size, size
    )


def _central(name: bytes, crc: Callable[[], int], size: int, offset: int) -> bytes:
    extra = _wide_field(*(number for number in (size, size, offset) if number >= WIDE))
    size, offset = (layout.OVERFLOW if number >= WIDE else number for number in (size, offset))
    version = 45 if extra else 20
    fields = version, version, FLAGS, layout.STORED, 0, FIRST_DATE, crc(), size, size
    rest = len(name), len(extra), 0, 0, 0, 0, offset
    return layout.CENTRAL.pack(layout.CENTRAL_MAGIC, *fields, *rest) + name + extra


def _end(count: int, size: int, offset: int) -> bytes:
    wide = b""
    if count >= 0xFFFF or offset + size >= WIDE:
        wide = layout.END64.pack(layout.END64_MAGIC, 44, 45, 45, 0, 0, count, count, size, offset)
        wide += layout.LOCATOR64.pack(layout.LOCATOR64_MAGIC, 0, offset + size, 1)
    count, size, offset = (
        min(count, 0xFFFF),
        min(size, layout.OVERFLOW),
        min(offset, layout.OVERFLOW),
    )
    return wide + layout.END.pack(layout.END_MAGIC, 0, 0, count, count, size, offset, 0)


def archive(members: Iterable[tuple[str, Source, int | None]]) -> Source:
    """From names, contents and known CRCs. The others read as 0 until their content was read."""
    parts: list[Source | bytes] = []
    entries, offset = [], 0
    for member, content, known in members:
        name, summed = member.encode("utf-8", "replace"), Summed(content)

        def crc(known: int | None = known, summed: Summed = summed) -> int:
            return known or (summed.crc if summed.position == summed.size else 0)

        header = _local(name, content.size, offset)
        descriptor = Deferred(functools.partial(_descriptor, crc, content.size))
        parts += [header, content if known else summed, descriptor]
        entries.append(Deferred(functools.partial(_central, name, crc, content.size, offset)))
        offset += len(header) + content.size + descriptor.size
    return Joined([*parts, *entries, _end(len(entries), sum(e.size for e in entries), offset)])
