"""Takes off what was put around a checkpoint: compression, a tar, changed line ends."""

import importlib
import re
import zlib
from collections.abc import Iterator
from typing import Any

from ckptdoctor.model import limits
from ckptdoctor.model.facts import Damage, Harm
from ckptdoctor.model.source import CHUNK, Source, spool

# By magic: the wrapper's name and its module, which is imported only when it is needed.
COMPRESSIONS = {
    b"\x1f\x8b\x08": ("gzip", "gzip"),
    b"BZh": ("bzip2", "bz2"),
    b"\xfd7z": ("xz", "lzma"),
    b"\x5d\x00\x00": ("lzma", "lzma"),
    # zlib has no magic; these are the headers that it writes at each level.
    **dict.fromkeys((b"x\x01", b"x\x5e", b"x\x9c", b"x\xda"), ("zlib", "zlib")),
}
BARE_LINE_FEED = re.compile(rb"(?<!\r)\n")


def compression_of(head: bytes) -> tuple[str, str] | None:
    return COMPRESSIONS.get(head[:3]) or COMPRESSIONS.get(head[:2])


def _inflated(source: Source) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    for chunk in source.chunks():
        while not inflater.eof and (data := inflater.decompress(chunk, CHUNK)):
            chunk = inflater.unconsumed_tail
            yield data
        if inflater.eof:
            return
    raise EOFError


def _unpacked(source: Source, module: Any) -> Iterator[bytes]:
    with module.open(source.stream()) as stream:
        yield from iter(lambda: stream.read1(CHUNK), b"")


def decompress(source: Source, module_name: str) -> tuple[Source, Damage | None]:
    """As much of the content as there is, and what stopped the rest."""
    module, damage = importlib.import_module(module_name), []
    errors = (OSError, zlib.error, getattr(module, "LZMAError", OSError))

    def chunks() -> Iterator[bytes]:
        size, limit = 0, limits.expansion(source.size)
        try:
            for chunk in _inflated(source) if module is zlib else _unpacked(source, module):
                size += len(chunk)
                limit.check(size)
                yield chunk
        except EOFError:
            damage.append(Damage(Harm.TRUNCATED, "the compressed stream has no end"))
        except errors as error:
            damage.append(Damage(Harm.CORRUPT, f"the compressed stream is broken ({error})"))

    return spool(chunks()), next(iter(damage), None)


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def tar_members(source: Source) -> tuple[dict[str, Source], Damage | None]:
    import tarfile

    members: dict[str, Source] = {}
    try:
        with tarfile.open(fileobj=source.stream(), mode="r:") as archive:
            for count, member in enumerate(archive, 1):
                limits.MEMBERS.check(count)
                if member.isreg() and not member.issparse():
                    members[member.name] = source.slice(member.offset_data, member.size)
                    if (missing := member.offset_data + member.size - source.size) > 0:
                        what = f"the tar ends inside {member.name}"
                        return members, Damage(Harm.TRUNCATED, what, missing_bytes=missing)
    except (tarfile.TarError, ValueError, OverflowError, MemoryError) as error:
        return members, Damage(Harm.TRUNCATED, f"the tar stops early ({error})")
    return members, None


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
