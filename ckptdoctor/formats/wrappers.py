"""Takes off what was put around a checkpoint: compression, a tar, changed line ends."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ckptdoctor.formats import compression, extras
from ckptdoctor.formats.extras import Extra, Extras
from ckptdoctor.model import limits
from ckptdoctor.model.facts import Damage, DamageKind
from ckptdoctor.model.source import Memory, Source, spool

COMPRESSIONS = {
    b"\x1f\x8b\x08": "gzip",
    b"BZh": "bzip2",
    b"\xfd7z": "xz",
    b"\x5d\x00\x00": "lzma",
    # zlib has no magic; these are the headers that it writes at each level.
    **dict.fromkeys((b"x\x01", b"x\x5e", b"x\x9c", b"x\xda"), "zlib"),
}
JOINABLE = ("gzip", "bzip2", "xz")  # several streams end to end make one file
BARE_LINE_FEED = re.compile(rb"(?<!\r)\n")


class Decompressed(NamedTuple):
    content: Source  # as much as there is
    damage: Damage | None  # what stopped the rest
    extras: Extras


class Untarred(NamedTuple):
    members: dict[str, Source]
    damage: Damage | None
    extras: list[Extra]


def compression_of(head: bytes) -> str | None:
    return COMPRESSIONS.get(head[:3]) or COMPRESSIONS.get(head[:2])


def decompress(source: Source, kind: str) -> Decompressed:
    damage, rest = None, source

    def chunks() -> Iterator[bytes]:
        nonlocal damage, rest
        size, limit = 0, limits.expansion(source.size)
        while rest is source or (kind in JOINABLE and compression_of(rest.read(0, 3)) == kind):
            stream = compression.stream_of(kind, rest)
            try:
                for chunk in stream.chunks():
                    size += len(chunk)
                    limit.check(size)
                    yield chunk
            except compression.BrokenStream as error:
                damage = Damage(DamageKind.CORRUPT, f"the compressed stream is broken ({error})")
            if stream.rest is None:
                damage = damage or Damage(DamageKind.TRUNCATED, "the compressed stream has no end")
            rest = stream.rest or Memory(b"")

    content = spool(chunks())
    if kind == "gzip" and any(chunk.strip(b"\0") for chunk in rest.chunks()):
        damage = Damage(
            DamageKind.CORRUPT, "other bytes follow the stream, which Python's gzip refuses"
        )
    return Decompressed(
        content, damage, lambda: extras.from_bytes(rest, f"after the {kind} stream")
    )


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def untar(source: Source) -> Untarred:
    import tarfile

    members: dict[str, Source] = {}
    others: list[Extra] = []
    try:
        with tarfile.open(fileobj=source.stream(), mode="r:") as archive:
            for count, member in enumerate(archive, 1):
                limits.MEMBERS.check(count)
                if member.name in members:
                    others.append(Extra(f"an earlier {member.name}", members[member.name].size))
                if member.isreg() and not member.issparse():
                    members[member.name] = source.slice(member.offset_data, member.size)
                    if (missing := member.offset_data + member.size - source.size) > 0:
                        what = f"the tar ends inside {member.name}"
                        cut = Damage(DamageKind.TRUNCATED, what, missing_bytes=missing)
                        return Untarred(members, cut, others)
                elif not member.isdir():
                    others.append(Extra(member.name, member.size))
            others += extras.from_bytes(source.slice(archive.offset), "after the end of the tar")
    except (tarfile.TarError, ValueError, OverflowError, MemoryError) as error:
        return Untarred(
            members, Damage(DamageKind.TRUNCATED, f"the tar stops early ({error})"), others
        )
    return Untarred(members, None, others)


def without_carriage_returns(source: Source) -> Source | None:
    """The file before a transfer in text mode, or None if it has a line feed on its own."""
    previous, found = b"", False
    for chunk in source.chunks():
        if BARE_LINE_FEED.search(previous + chunk, len(previous)):
            return None
        previous, found = chunk[-1:], found or b"\n" in chunk

    def chunks() -> Iterator[bytes]:
        held = b""
        for chunk in source.chunks():
            data = held + chunk
            held = b"\r" if data.endswith(b"\r") else b""
            yield data[: len(data) - len(held)].replace(b"\r\n", b"\n")
        yield held

    return spool(chunks()) if found else None
