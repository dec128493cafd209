"""Where things are set aside: a hidden folder in the cache, so that a move is a rename.

Each item is a folder with `note.json`, which is written first, and `content`. An item for a file
that a conversion added has no content.
"""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ckptdoctor.conversion import moving, publishing
from ckptdoctor.conversion.watching import Watch
from ckptdoctor.formats import small_files
from ckptdoctor.model import naming, tree
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.source import Memory
from ckptdoctor.runtime import process_locks

NAME = naming.QUARANTINE
NOTE, CONTENT = "note.json", "content"


class Item(NamedTuple):
    folder: str
    path: str  # where it was
    reason: str
    is_displaced: bool = False  # it stood where something was restored, so it is not restored
    is_added: bool = False  # nothing was there before

    @property
    def content(self) -> str:
        return os.path.join(self.folder, CONTENT)

    @property
    def home(self) -> str:
        return os.path.dirname(os.path.dirname(self.folder))


def locked(top: str) -> contextlib.AbstractContextManager[None]:
    """No other ckptdoctor changes the cache meanwhile. The lock lies beside it, if it may."""
    real = os.path.realpath(top)
    is_beside = os.access(os.path.dirname(real), os.W_OK) and os.path.basename(real)
    return process_locks.locked(real if is_beside else os.path.join(real, NAME))


def _new_item(home: str, item: Item) -> Item:
    store = os.path.join(os.path.realpath(home), NAME)
    while True:
        os.makedirs(store, exist_ok=True)
        # Names sort by age, even where the clock is coarse or was set back.
        taken = (int(name) for name in tree.names_in(store) if name.isdecimal())
        folder = os.path.join(store, f"{max(time.time_ns(), max(taken, default=0) + 1):020}")
        with contextlib.suppress(FileExistsError, FileNotFoundError):  # another process was faster
            os.mkdir(folder)
            break
    note = {
        "path": small_files.member_of(item.path, home),
        "reason": item.reason,
        "displaced": item.is_displaced,
        **({"added": True} if item.is_added else {}),
    }
    item = item._replace(folder=folder)
    with _removed_if_empty(item), publishing.Publication(folder, Watch()) as publication:
        publication.write(os.path.join(folder, NOTE), Memory(json.dumps(note).encode()))
        publication.commit()
    return item


@contextlib.contextmanager
def _removed_if_empty(item: Item) -> Iterator[None]:
    try:
        yield
    except BaseException:
        if not os.path.lexists(item.content):
            delete(item)
        raise


def put(home: str, path: str, reason: str, is_displaced: bool = False) -> None:
    """`home` is a folder above the path."""
    item = _new_item(home, Item("", path, reason, is_displaced))
    with _removed_if_empty(item):
        moving.move(path, item.content)


@contextlib.contextmanager
def keep(home: str, reason: str, path: str) -> Iterator[None]:
    """Keeps a file that is about to be replaced, or notes that one is about to be added."""
    before = os.lstat(path) if os.path.lexists(path) else None
    item = _new_item(home, Item("", path, reason, is_added=before is None))
    try:
        if before:
            publishing.duplicate(path, item.content)
        yield
    except BaseException:
        now = os.lstat(path) if os.path.lexists(path) else None
        if os.path.samestat(now, before) if now and before else now is before:
            delete(item)
        raise


def _item(home: str, folder: str) -> Item:
    flaws = small_files.Flaws()
    with flaws.noting(NOTE):
        note = small_files.json_object(os.path.join(folder, NOTE))
        relative = PurePosixPath(note["path"])
        path = os.path.join(home, *relative.parts)
        if relative.parts and ".." not in relative.parts and tree.is_within(path, home):
            is_added = note.get("added") is True
            return Item(folder, path, str(note["reason"]), bool(note["displaced"]), is_added)
    raise Unreadable(f"{os.path.join(folder, NOTE)} doesn't name a place inside {home}")


def _items_in(home: str) -> Iterator[Item]:
    store = os.path.join(home, NAME)
    if not os.path.isdir(store) or os.path.islink(store):
        return
    for entry in next(tree.walk(store)).folders:
        has_content = os.path.lexists(os.path.join(entry.path, CONTENT))
        if has_content or os.path.isfile(os.path.join(entry.path, NOTE)):
            item = _item(home, entry.path)
            if has_content or item.is_added:
                yield item


def items(top: str) -> Iterator[Item]:
    """Returns the items that were set aside from a folder or from under it, the newest first."""
    homes = (top, *map(str, Path(os.path.abspath(top)).parents))
    found = [item for home in homes for item in _items_in(home)]
    found.sort(key=lambda item: os.path.basename(item.folder), reverse=True)
    return (item for item in found if tree.is_within(item.path, top))


def take_back(item: Item) -> None:
    """What has taken its place meanwhile is set aside in turn."""
    if os.path.lexists(item.path):
        put(item.home, item.path, "it stood where something was restored", is_displaced=True)
    if not item.is_added:
        os.makedirs(os.path.dirname(item.path) or os.curdir, exist_ok=True)
        moving.move(item.content, item.path)
    delete(item)


def delete(item: Item) -> None:
    moving.remove(item.folder)
    with contextlib.suppress(OSError):  # it holds other items
        os.rmdir(os.path.dirname(item.folder))
