"""Gives an output its name, so that an interruption at any point loses nothing."""

import contextlib
import itertools
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

from ckptdoctor.model import wording
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.source import File, Source
from ckptdoctor.runtime.atomic import Pending

WRITE_BACK = 1 << 25  # bytes
Progress = Callable[[str, int, int], None]  # the output's name, bytes written, bytes in all


class _Written(Source):
    """A file that holds what was planned. Pickles that were parsed there aren't parsed again."""

    def __init__(self, file: Source, planned: Source) -> None:
        super().__init__(file.size)
        self.file, self.planned = file, planned

    def fetch(self, offset: int, size: int) -> bytes:
        return self.file.fetch(offset, size)

    def origin(self, offset: int) -> tuple[Source, int, int]:
        return self.planned.origin(offset)


def holds(path: str, content: Source) -> bool:
    if not os.path.isfile(path) or os.path.getsize(path) != content.size:
        return False
    with File.open(path) as file:
        stream = file.stream()
        return all(stream.read(len(chunk)) == chunk for chunk in content.chunks())


def check_space(output: str, size: int) -> None:
    folder = os.path.dirname(os.path.abspath(output))
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    if (free := shutil.disk_usage(folder).free) < size:
        raise Refusal(
            f"it needs {wording.size(size)} in {folder}, and {wording.size(free)} is free"
        )


def backup_name(path: str) -> str:
    """The first free one, or one that an interrupted run has already linked to the file."""
    names = (f"{path}.{n}.bak" if n > 1 else f"{path}.bak" for n in itertools.count(1))
    return next(
        n for n in names if not os.path.lexists(n) or os.path.samestat(os.lstat(n), os.lstat(path))
    )


def _keep(path: str, backup: str) -> None:
    if os.path.lexists(backup):
        return
    try:
        os.link(path, backup, follow_symlinks=False)
    except (OSError, NotImplementedError):  # the file system has no hard links
        with Pending(backup) as copy, open(path, "rb") as original:
            shutil.copyfileobj(original, copy.stream)
            copy.publish()
        shutil.copystat(path, backup)


def _start_writing_back(stream: BinaryIO, start: int, end: int) -> None:
    """On this hint Linux sends the range to the disk, so the sync has little left to wait for."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.posix_fadvise(stream.fileno(), start, end - start, os.POSIX_FADV_DONTNEED)


def _copy(content: Source, stream: BinaryIO) -> Iterator[int]:
    """Writes one chunk while the next is read and summed. Yields the bytes so far."""
    chunks = content.chunks()
    with ThreadPoolExecutor(1) as reader:
        coming, written, sent = reader.submit(next, chunks, b""), 0, 0
        while chunk := coming.result():
            coming = reader.submit(next, chunks, b"")
            stream.write(chunk)
            yield (written := written + len(chunk))
            if written - sent >= WRITE_BACK:
                _start_writing_back(stream, sent, written)
                sent = written


def write(
    content: Source,
    output: str,
    approve: Callable[[Source, str], None],
    backup: str | None = None,
    progress: Progress | None = None,
) -> None:
    """`approve` sees the synced temporary file, and raises if it mustn't be published."""
    os.makedirs(os.path.dirname(output) or os.curdir, exist_ok=True)
    with Pending(output) as pending:
        for written in _copy(content, pending.stream):
            if progress:
                progress(output, written, content.size)
        pending.sync()
        with File.open(str(pending.temporary)) as file:
            approve(_Written(file, content), file.name)
        if backup:
            _keep(output, backup)
        pending.publish()


def move_into_place(made: str, output: str, backup: str | None) -> None:
    """For a finished file or folder. A folder can't replace another in one step."""
    if not os.path.isdir(made) and not os.path.isdir(output):
        if backup:
            _keep(output, backup)
        if os.path.exists(output):
            shutil.copymode(output, made)
        os.replace(made, output)
        return
    aside = backup or backup_name(output) if os.path.lexists(output) else None
    if aside:
        os.rename(output, aside)
    try:
        os.rename(made, output)
    except BaseException:
        if aside and not os.path.lexists(output):
            os.rename(aside, output)
        raise
    if aside and not backup:
        if os.path.isdir(aside) and not os.path.islink(aside):
            shutil.rmtree(aside)
        else:
            os.remove(aside)
