"""Bytes that can be read at an offset. Readers take these, never a path."""

import io
import os
import stat
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import IO, Any

from ckptdoctor.model.errors import Unreadable

CHUNK = 1 << 20


class Source(ABC):
    # Whether many small reads are cheap. Readers skip optional checks where they are not.
    seeks_cheaply = True

    def __init__(self, size: int) -> None:
        self.size = size

    @abstractmethod
    def fetch(self, offset: int, size: int) -> bytes:
        """Exactly `size` bytes, of a range that lies inside the source."""

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        """The part of the range that exists."""
        size = self.size - offset if size is None else min(size, self.size - offset)
        return self.fetch(offset, size) if size > 0 and offset >= 0 else b""

    def slice(self, offset: int, size: int | None = None) -> "Source":
        available = max(0, self.size - offset)
        return Slice(self, offset, available if size is None else min(size, available))

    def chunks(self) -> Iterator[bytes]:
        for offset in range(0, self.size, CHUNK):
            yield self.read(offset, CHUNK)

    def origin(self, offset: int) -> "tuple[Source, int, int]":
        """Where the bytes at an offset come from: a source, an offset in it, and how many."""
        return self, offset, self.size - offset

    def stream(self) -> IO[bytes]:
        """A file object, for libraries that want one."""
        return io.BufferedReader(_Stream(self))


class Memory(Source):
    def __init__(self, data: bytes) -> None:
        super().__init__(len(data))
        self.data = data

    def fetch(self, offset: int, size: int) -> bytes:
        return self.data[offset : offset + size]


class Slice(Source):
    def __init__(self, parent: Source, start: int, size: int) -> None:
        super().__init__(size)
        self.parent, self.start = parent, start
        self.seeks_cheaply = parent.seeks_cheaply

    def fetch(self, offset: int, size: int) -> bytes:
        return self.parent.fetch(self.start + offset, size)

    def origin(self, offset: int) -> tuple[Source, int, int]:
        source, start, size = self.parent.origin(self.start + offset)
        return source, start, min(size, self.size - offset)


class File(Source):
    """An open file. Use it as a context manager, or it closes when it is collected."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        super().__init__(stream.seek(0, os.SEEK_END))
        self.file, self.name = stream, name
        self.close = weakref.finalize(self, stream.close)

    @classmethod
    def open(cls, path: str) -> "File":
        try:
            if not stat.S_ISREG(os.stat(path).st_mode):
                raise Unreadable(f"{path} is not a regular file; save its content to one first")
            return cls(open(path, "rb", buffering=0), path)
        except OSError as error:
            dangling = isinstance(error, FileNotFoundError) and os.path.islink(path)
            reason = (
                f"it links to {os.readlink(path)}, which is gone" if dangling else error.strerror
            )
            raise Unreadable(f"can't read {path}: {reason}") from error

    def fetch(self, offset: int, size: int) -> bytes:
        try:
            self.file.seek(offset)
            data = self.file.read(size)
            while len(data) < size and (more := self.file.read(size - len(data))):
                data += more
        except OSError as error:
            raise Unreadable(f"can't read {self.name}: {error.strerror}") from error
        if len(data) < size:
            raise Unreadable(f"{self.name} shrank while it was read; is a job writing it?")
        return data

    def __enter__(self) -> "File":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class OpenFiles:
    """Opens the files of a folder as they are needed, and closes those that are still open."""

    def __init__(self) -> None:
        self.files: weakref.WeakSet[File] = weakref.WeakSet()

    def open(self, path: str) -> File:
        file = File.open(path)
        self.files.add(file)
        return file

    def close(self) -> None:
        for file in list(self.files):
            file.close()


def spool(chunks: Iterable[bytes]) -> Source:
    """Collects bytes in memory or, when there are many, in a temporary file."""
    stream = tempfile.SpooledTemporaryFile(32 * CHUNK)  # noqa: SIM115 (the File closes it)
    for chunk in chunks:
        try:
            stream.write(chunk)
        except OSError as error:
            stream.close()
            raise Unreadable(f"can't use {tempfile.gettempdir()}: {error.strerror}") from error
    return File(stream, "a temporary file")


class _Stream(io.RawIOBase):
    def __init__(self, source: Source) -> None:
        self.source, self.position = source, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.source.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        data = self.source.read(self.position, len(buffer))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)
