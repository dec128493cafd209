"""The one walk through folders. What to make of a file is for the caller to decide."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ckptdoctor.model.errors import Unreadable

# On a disk or in an archive that has no extended attributes, macOS keeps those of NAME in ._NAME.
ATTRIBUTES_PREFIX = "._"


@dataclass
class Folder:
    """One step of a walk. The walk stays out of a folder that is taken out of `folders`."""

    path: str
    relative: str  # empty for the top
    folders: list[os.DirEntry[str]] = field(default_factory=list)
    files: list[os.DirEntry[str]] = field(default_factory=list)  # all that is no folder
    error: OSError | None = None
    is_repeated: bool = False  # links have led here before, so it is not listed again

    @property
    def names(self) -> set[str]:
        """The names that say what the folder is."""
        entries = (*self.folders, *self.files)
        return {entry.name for entry in entries if not entry.name.startswith(ATTRIBUTES_PREFIX)}

    def unreadable(self) -> Unreadable:
        return Unreadable(f"can't read {self.path}: {self.error and self.error.strerror}")


def _list(folder: Folder, follow_links: bool) -> None:
    try:
        with os.scandir(folder.path) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
    except OSError as error:
        folder.error = error
        return
    for entry in entries:
        try:
            is_folder = entry.is_dir(follow_symlinks=follow_links)
        except OSError:  # as for links that go round in a circle
            is_folder = False
        (folder.folders if is_folder else folder.files).append(entry)


def walk(top: str, follow_links: bool = False) -> Iterator[Folder]:
    """Each folder comes before those inside it, and names come in order."""
    pending, seen = [Folder(top, "")], set()
    while pending:
        folder = pending.pop()
        if follow_links:
            real = os.path.realpath(folder.path)
            folder.is_repeated = real in seen
            seen.add(real)
        if not folder.is_repeated:
            _list(folder, follow_links)
        yield folder
        for entry in reversed(folder.folders):
            pending.append(Folder(entry.path, os.path.join(folder.relative, entry.name)))


def names_in(path: str) -> list[str]:
    folder = next(walk(path))
    if folder.error:
        raise folder.unreadable() from folder.error
    return sorted(folder.names)


def files_under(top: str) -> Iterator[str]:
    """Links are listed, and not followed. A folder that can't be read counts as empty."""
    for folder in walk(top):
        yield from (entry.path for entry in folder.files)


def size_of(path: str, follow_links: bool = False) -> int:
    is_folder = os.path.isdir(path) and (follow_links or not os.path.islink(path))
    total = 0
    for file in files_under(path) if is_folder else [path]:
        with contextlib.suppress(OSError):  # a job may rename it at any time
            total += os.stat(file, follow_symlinks=follow_links).st_size
    return total


def place_of(path: str) -> str:
    """The absolute path of a directory entry, with the links on the way to it resolved."""
    folder, name = os.path.split(without_end_separator(path))
    if name in ("", os.curdir, os.pardir):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(folder), name)


def without_end_separator(path: str) -> str:
    """Unlike `normpath`, this leaves `link/..` as it is, which is not the same as nothing."""
    return str(Path(path))


def leads_out(name: str) -> bool:
    """Whether a path that is joined to a folder can end outside it, by its spelling alone."""
    first_step = os.path.normpath(name).split(os.sep)[0]
    return first_step in ("", os.pardir) or bool(os.path.splitdrive(name)[0])


def is_within(path: str, folder: str) -> bool:
    """By spelling: whether a path is a folder, or lies under it."""
    return Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder))
