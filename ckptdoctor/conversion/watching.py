"""Knows a file by what it is and not by its name, and notices when one changes."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from ckptdoctor.model import naming, tree
from ckptdoctor.model.errors import Refusal
from ckptdoctor.runtime import atomic, process_locks


def identity(path: str) -> object:
    """Equal for all paths that lead to one file, or that would once it is written."""
    real = os.path.realpath(path)
    try:
        status = os.stat(real)
    except OSError:
        return os.path.normcase(real)
    has_number = status.st_ino != 0  # some network drives number no file
    return (status.st_dev, status.st_ino) if has_number else os.path.normcase(real)


def is_ours(name: str) -> bool:
    """Whether ckptdoctor keeps a file or folder of this name for its own work."""
    is_working = atomic.is_temporary(name) or process_locks.is_lock(name)
    return is_working or name in (naming.JOURNAL, naming.QUARANTINE)


class _State(NamedTuple):
    content: tuple[int, ...]
    changed_at: tuple[int, ...]  # shows even a write that puts the time of modification back


def _state(path: str) -> _State:
    """Returns the state of a path and of a link's target. It is empty where there is nothing."""
    content: list[int] = []
    changed_at = []
    for follows in (False, True):
        try:
            status = os.stat(path, follow_symlinks=follows)
        except OSError:
            break
        content += status.st_ino, status.st_size, status.st_mtime_ns
        changed_at.append(status.st_ctime_ns)
    return _State(tuple(content), tuple(changed_at))


class Watch:
    """The state of files before they are read or replaced."""

    def __init__(self) -> None:
        self.files: dict[str, _State] = {}
        self.folders: dict[str, set[str]] = {}
        self.left_out: set[str] = set()  # real paths of folders that are not watched

    def _files_under(self, top: str) -> Iterator[str]:
        for folder in tree.walk(top):
            folder.folders = [
                entry
                for entry in folder.folders
                if not is_ours(entry.name) and os.path.realpath(entry.path) not in self.left_out
            ]
            yield from (entry.path for entry in folder.files if not is_ours(entry.name))

    def add(self, path: str) -> None:
        """A file, a place where there is none, or a folder with all that is in it."""
        if os.path.isdir(path):
            files = self.folders.setdefault(path, set(self._files_under(path)))
            self.files |= {file: _state(file) for file in files - self.files.keys()}
        elif path not in self.files:
            self.files[path] = _state(path)

    def has_changed(self, path: str) -> bool:
        """Whether a file, or one in a folder, is new or has other content than it had."""
        known = {os.path.normpath(file): state for file, state in self.files.items()}
        is_folder = os.path.isdir(path) and not os.path.islink(path)
        for file in self._files_under(path) if is_folder else [path]:
            before = known.get(os.path.normpath(file))
            if before is None and not is_ours(os.path.basename(file)):
                return True
            if before and before.content != _state(file).content:
                return True
        return False

    def check(self, is_backed_up: bool = False) -> None:
        """Backups are new files, and hard links, which change the status of the originals."""
        changed = []
        for path, before in self.files.items():
            now = _state(path)
            if now.content != before.content or (now != before and not is_backed_up):
                changed.append(path)
        if not is_backed_up:
            for folder, files in self.folders.items():
                changed += set(self._files_under(folder)) - files
        if changed:
            raise Refusal(f"{min(changed)} changed meanwhile, so nothing was written; try again")
