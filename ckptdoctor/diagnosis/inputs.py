"""From the paths that the user gave to the things that are read."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ckptdoctor.caches import folders
from ckptdoctor.formats import detect
from ckptdoctor.formats.graph import Reading
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.source import File, Source

# In a folder, a file with one of these suffixes is judged whatever it holds.
SUFFIXES = (".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".safetensors", ".jit", ".pth.tar")
SUFFIXES_WHEN_WRAPPED = tuple(s + w for s in SUFFIXES for w in (".gz", ".zip", ".bz2", ".xz"))
# These serve many other formats, so the name must also speak of a model.
MODEL_WORDS = ("model", "weights", "checkpoint", "optimizer", "scheduler", "training_args")
SKIPPED_FOLDERS = ("__pycache__", "node_modules", "site-packages")


class Input(NamedTuple):
    path: str
    relative: str  # its name, or its path under the folder that was named


def _is_candidate(entry: os.DirEntry[str]) -> bool:
    name = entry.name.lower()
    if name.endswith(".bak") or not (entry.is_file() or not os.path.exists(entry.path)):
        return False
    if name.endswith(SUFFIXES + SUFFIXES_WHEN_WRAPPED) or folders.file_reader_for(entry.name):
        return True
    if name.endswith(".bin") and any(word in name for word in MODEL_WORDS):
        return True
    try:
        with File.open(entry.path) as file:
            return detect.looks_like_checkpoint(file.read(0, detect.HEAD))
    except Unreadable:
        return False


def _walk(top: str) -> Iterator[Input]:
    """Links to folders are followed, but no folder is visited twice."""
    pending, seen = [top], set()
    while pending:
        folder = pending.pop()
        relative = os.path.relpath(folder, top) if folder != top else ""
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(folder) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
        except OSError:
            yield Input(folder, relative)  # reading it gives the reason
            continue
        if folders.reader_for(names := {entry.name for entry in entries}):
            yield Input(folder, relative or os.path.basename(os.path.abspath(top)))
            separate = folders.separate(names)
            entries = [entry for entry in entries if entry.name in separate]
        inner = []
        for entry in entries:
            if entry.name.startswith(".") or entry.name in SKIPPED_FOLDERS:
                continue
            if os.path.isdir(entry.path):
                inner.append(entry.path)
            elif os.path.islink(entry.path) and not os.path.exists(entry.path):
                yield Input(entry.path, os.path.join(relative, entry.name))
            elif _is_candidate(entry):
                yield Input(entry.path, os.path.join(relative, entry.name))
        pending += reversed(inner)


def expand(paths: Iterable[str]) -> Iterator[Input]:
    for path in paths:
        found = _walk(path) if os.path.isdir(path) else iter([Input(path, os.path.basename(path))])
        yield next(found, None) or Input(path, "")
        yield from found


@contextlib.contextmanager
def opened(path: str) -> Iterator[tuple[Reading, Source | None]]:
    """What a path holds, and its bytes unless it is a folder. Raises Unreadable."""
    if os.path.isdir(path):
        try:
            read = folders.reader_for(set(os.listdir(path)))
        except OSError as error:
            raise Unreadable(f"can't read {path}: {error.strerror}") from error
        if read is None:
            raise Unreadable(f"there is no checkpoint in {path}")
        yield read(path), None
    else:
        with File.open(path) as file:
            read = folders.file_reader_for(path)
            yield read(path) if read else detect.read(file), file
