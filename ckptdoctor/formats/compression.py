"""Decompresses streams: those that wrap a whole file, and the members of a zip."""

import importlib
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ckptdoctor.model.source import CHUNK, Source

DEFLATE64_STEP = 1 << 12  # bytes of input at a time, as its library has no bound on the output
LZMA_PROPERTIES = slice(4, 9)  # in a zip, they follow a version and their own length
UNKNOWN_SIZE = b"\xff" * 8
ZSTANDARD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"


class BrokenStream(Exception):
    """The compressed data is wrong."""


class Stream:
    """One compressed stream. Once its chunks are read, `rest` holds what follows it."""

    def __init__(self, source: Source, decompressor: Any, header: bytes = b"") -> None:
        self.source, self.decompressor, self.header = source, decompressor, header
        self.rest: Source | None = None  # None: the stream has no end

    def _step(self, data: bytes) -> bytes:
        try:
            unpacked: bytes = self.decompressor.decompress(data, CHUNK)
        except MemoryError:
            raise
        except Exception as error:  # each library has a class of its own for bad data
            raise BrokenStream(str(error)) from None
        return unpacked

    def chunks(self) -> Iterator[bytes]:
        decompressor, position = self.decompressor, 0
        self._step(self.header)
        for data in self.source.chunks():
            position += len(data)
            while not decompressor.eof and (unpacked := self._step(data)):
                yield unpacked
                data = getattr(decompressor, "unconsumed_tail", b"")  # only zlib hands it back
            if decompressor.eof:
                self.rest = self.source.slice(position - len(decompressor.unused_data))
                return


def stream_of(kind: str, source: Source) -> Stream:
    """The kinds are those of `wrappers.COMPRESSIONS`. A library is imported when it is needed."""
    if kind in ("gzip", "zlib"):
        return Stream(source, zlib.decompressobj(zlib.MAX_WBITS + (16 if kind == "gzip" else 0)))
    if kind == "bzip2":
        return Stream(source, importlib.import_module("bz2").BZ2Decompressor())
    return Stream(source, importlib.import_module("lzma").LZMADecompressor())


def _deflate(packed: Source) -> Iterator[bytes]:
    return Stream(packed, zlib.decompressobj(-zlib.MAX_WBITS)).chunks()


def _deflate64(packed: Source) -> Iterator[bytes]:
    inflater = importlib.import_module("inflate64").Inflater()
    for offset in range(0, packed.size, DEFLATE64_STEP):
        try:
            yield inflater.inflate(packed.read(offset, DEFLATE64_STEP))
        except ValueError as error:
            raise BrokenStream(str(error)) from None


def _lzma(packed: Source) -> Iterator[bytes]:
    header = packed.read(0, LZMA_PROPERTIES.stop)[LZMA_PROPERTIES] + UNKNOWN_SIZE
    lzma = importlib.import_module("lzma")
    decompressor = lzma.LZMADecompressor(lzma.FORMAT_ALONE)
    return Stream(packed.slice(LZMA_PROPERTIES.stop), decompressor, header).chunks()


def _zstandard(packed: Source) -> Iterator[bytes]:
    rest: Source | None = packed
    while rest and rest.size:  # a writer with several threads makes several frames
        stream = Stream(rest, importlib.import_module(ZSTANDARD).ZstdDecompressor())
        yield from stream.chunks()
        rest = stream.rest


class Method(NamedTuple):
    name: str
    unpack: Callable[[Source], Iterator[bytes]]
    module: str | None = None  # that the extra `zip` installs

    @property
    def is_installed(self) -> bool:
        try:
            return self.module is None or bool(importlib.import_module(self.module))
        except ImportError:
            return False


# By their numbers in a zip. Source: section 4.4.5 of PKWARE's APPNOTE.
ZIP_METHODS = {
    8: Method("Deflate", _deflate),
    9: Method("Deflate64", _deflate64, "inflate64"),
    12: Method("bzip2", lambda packed: stream_of("bzip2", packed).chunks()),
    14: Method("LZMA", _lzma),
    93: Method("Zstandard", _zstandard, ZSTANDARD),
    95: Method("xz", lambda packed: stream_of("xz", packed).chunks()),
}
