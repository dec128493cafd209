"""Writes content to the disk, compares it with a file there, and checks for free space."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

from ckptdoctor.model.assembly import Content
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.source import File, Source
from ckptdoctor.runtime import wording

WRITE_BACK = 1 << 25  # bytes


class Written(Source):
    """A file that holds what was planned. Pickles that were parsed there aren't parsed again."""

    def __init__(self, file: Source, planned: Source) -> None:
        super().__init__(file.size)
        self.file, self.planned = file, planned

    def fetch(self, offset: int, size: int) -> bytes:
        return self.file.fetch(offset, size)

    def origin(self, offset: int) -> tuple[Source, int, int]:
        return self.planned.origin(offset)


def holds(path: str, content: Content) -> bool:
    if not os.path.isfile(path):
        return False
    if isinstance(content, Source) and os.path.getsize(path) != content.size:
        return False
    with File.open(path) as file:
        stream = file.stream()
        starts_alike = all(stream.read(len(chunk)) == chunk for chunk in content.chunks())
        return starts_alike and not stream.read(1)


def check_space(output: str, size: int) -> None:
    folder = os.path.dirname(os.path.realpath(output))
    while not os.path.exists(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    if (free := shutil.disk_usage(folder).free) < size:
        raise Refusal(
            f"it needs {wording.size(size)} in {folder}, and {wording.size(free)} is free"
        )


def _start_writing_back(stream: BinaryIO, start: int, end: int) -> None:
    """On this hint Linux sends the range to the disk, so the sync has little left to wait for."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.posix_fadvise(stream.fileno(), start, end - start, os.POSIX_FADV_DONTNEED)


def copy(content: Content, stream: BinaryIO) -> Iterator[int]:
    """Writes one chunk while the next is read and summed. Yields the bytes so far."""
    chunks = content.chunks()
    with ThreadPoolExecutor(1) as reader:
        coming, written, sent = reader.submit(next, chunks, None), 0, 0
        while (chunk := coming.result()) is not None:
            coming = reader.submit(next, chunks, None)
            stream.write(chunk)
            yield (written := written + len(chunk))
            if written - sent >= WRITE_BACK:
                _start_writing_back(stream, sent, written)
                sent = written
