"""From the paths that the user gave to the things that are read."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ckptdoctor.caches import folders
from ckptdoctor.formats import detect
from ckptdoctor.formats.graph import Reading
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.source import File, Source
from ckptdoctor.pickles import machine
from ckptdoctor.remote import urls

# In a folder, a file with one of these suffixes is judged whatever it holds.
SUFFIXES = (
    ".pt",
    ".pth",
    ".ckpt",
    ".pkl",
    ".pickle",
    ".joblib",
    ".safetensors",
    ".jit",
    ".pth.tar",
)
SUFFIXES_WHEN_WRAPPED = tuple(s + w for s in SUFFIXES for w in (".gz", ".zip", ".bz2", ".xz"))
# These serve many other formats, so the name must also speak of a model.
MODEL_WORDS = ("model", "weights", "checkpoint", "optimizer", "scheduler", "training_args")
SKIPPED_FOLDERS = ("__pycache__", "node_modules", "site-packages")


class Input(NamedTuple):
    path: str
    relative: str  # its name, or its path under the folder that was named


def _is_skipped(name: str) -> bool:
    return name.startswith(".") or name.lower().endswith(".bak") or name in SKIPPED_FOLDERS


def _has_telling_name(name: str) -> bool:
    name = name.lower()
    if name.endswith(".bin"):
        return any(word in name for word in MODEL_WORDS)
    return name.endswith(SUFFIXES) or name.endswith(SUFFIXES_WHEN_WRAPPED)


def _is_candidate(entry: os.DirEntry[str]) -> bool:
    if not entry.is_file():
        return False
    if _has_telling_name(entry.name) or folders.file_reader_for(entry.name):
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
            if _is_skipped(entry.name):
                continue
            if entry.is_symlink() and not os.path.exists(entry.path):
                yield Input(entry.path, os.path.join(relative, entry.name))
            elif entry.is_dir():
                inner.append(entry.path)
            elif _is_candidate(entry):
                yield Input(entry.path, os.path.join(relative, entry.name))
        pending += reversed(inner)


def _under_url(url: str) -> list[tuple[str, str]] | None:
    from ckptdoctor.diagnosis import remote_inputs

    return remote_inputs.candidates(url, _is_skipped, _has_telling_name)


def _named(path: str) -> Iterator[Input]:
    if not urls.is_url(path):
        yield from _walk(path) if os.path.isdir(path) else [Input(path, os.path.basename(path))]
        return
    with contextlib.suppress(Unreadable):  # reading it gives the reason
        listed = _under_url(path)
        if listed is None:
            yield Input(path, urls.address(path).rpartition("/")[2])
        for url, name in listed or ():
            # A key may hold anything. `..` is skipped, and no step may name a root or a drive.
            steps = (re.sub(r"[\\:]", "_", step) for step in name.split("/"))
            yield Input(url, os.path.join(*steps))


def _open_url(url: str) -> Source:
    from ckptdoctor.diagnosis import remote_inputs
    from ckptdoctor.remote.failures import IsPrefix

    try:
        return remote_inputs.open_file(url)
    except IsPrefix:
        if _under_url(url):
            raise Unreadable(f"{urls.shown(url)} could not be listed; try again") from None
        raise Unreadable(f"there is no checkpoint in {urls.shown(url)}") from None


def expand(paths: Iterable[str]) -> Iterator[Input]:
    for path in paths:
        found = _named(path)
        yield next(found, None) or Input(path, "")
        yield from found


@contextlib.contextmanager
def opened(path: str) -> Iterator[tuple[Reading, Source | None]]:
    """What a path holds, and its bytes unless it is a folder. Raises Unreadable."""
    if urls.is_url(path):
        source = _open_url(path)
        yield detect.read(source), source
        machine.forget(source)
    elif os.path.isdir(path):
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
            machine.forget(file)
