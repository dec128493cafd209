"""Finds the bytes of a zip that are part of no member and of no directory."""

import struct
from collections.abc import Iterable, Iterator

from ckptdoctor.formats import extras, not_checkpoints
from ckptdoctor.formats import zip_archive as layout
from ckptdoctor.formats.extras import Extra
from ckptdoctor.formats.zip_archive import Member, ZipEntry
from ckptdoctor.model.source import Source
from ckptdoctor.runtime.stamp import COMMENT_PREFIX

DESCRIPTOR_SIZES = (16, 24, 12, 20)  # with and without the magic, and with wide sizes
LONGEST_BOOKKEEPING = 256  # bytes of a member such as `version`, with its header
COMMENT = "zip-comment"


def _end_of(source: Source, entry: ZipEntry) -> int:
    header = source.read(entry.header, layout.LOCAL.size).ljust(layout.LOCAL.size, b"\0")
    _, name_size, extra_size = layout.LOCAL_ENDS.unpack(header)
    end: int = entry.header + layout.LOCAL.size + name_size + extra_size + entry.packed_size
    if entry.flags & layout.HAS_DESCRIPTOR:
        following = source.read(end, max(DESCRIPTOR_SIZES) + 2)
        fitting = (n for n in DESCRIPTOR_SIZES if b"PK".startswith(following[n : n + 2]))
        end += next(fitting, DESCRIPTOR_SIZES[0])
    return end


def _record_size(data: bytes) -> int | None:
    """Of the part of a directory that starts with these bytes, which may be cut short."""
    data = data.ljust(layout.CENTRAL.size, b"\0")
    if data.startswith(layout.CENTRAL_MAGIC):
        return layout.CENTRAL.size + int(sum(struct.unpack_from("<3H", data, 28)))
    if data.startswith(layout.END64_MAGIC):
        return layout.END64.size
    return layout.LOCATOR64.size if data.startswith(layout.LOCATOR64_MAGIC) else None


def _after_members(source: Source, position: int) -> Iterator[Extra]:
    while size := _record_size(source.read(position, layout.CENTRAL.size)):
        position += size
    last = source.read(position, layout.END.size)
    if last.startswith(layout.END_MAGIC):
        length = int.from_bytes(last[layout.END.size - 2 :], "little")
        comment = source.slice(position + layout.END.size, length)
        if comment.read().startswith(COMMENT_PREFIX):
            yield extras.STAMP
        elif comment.size:
            yield Extra(COMMENT, comment.size, Member(comment.size, lambda: comment))
        yield from extras.from_bytes(source.slice(position + len(last) + length), "after the zip")
        return
    rest = source.slice(position)
    left = rest.read(0, min(not_checkpoints.zeros_start(rest), LONGEST_BOOKKEEPING + 1))
    is_cut_record = b"PK".startswith(left[:2]) and len(left) <= LONGEST_BOOKKEEPING
    if not is_cut_record:
        yield from extras.from_bytes(rest, "after the last member")


def unclaimed(source: Source, entries: Iterable[ZipEntry], is_cut: bool = False) -> Iterator[Extra]:
    """Such as a second save, or a member that a later one of its name has replaced.

    `is_cut` says that the file ends inside a storage, which is then reported as lost.
    """
    position = 0
    for entry in sorted({each.name: each for each in entries}.values(), key=lambda e: e.header):
        if entry.header > position:
            gap = source.slice(position, entry.header - position)
            yield from extras.from_bytes(gap, f"at byte {position:,}, in no member")
        position = max(position, _end_of(source, entry))
    if not is_cut:
        yield from _after_members(source, position)
