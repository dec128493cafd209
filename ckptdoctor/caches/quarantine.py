"""Where things are set aside: a hidden folder in the cache, so that a move is a rename.

Each item is a folder with `note.json`, which is written first, and `content`.
"""

import contextlib
import json
import os
import shutil
import stat
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ckptdoctor.caches import parts
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.runtime.atomic import Pending

NAME = ".ckptdoctor-quarantine"
NOTE, CONTENT = "note.json", "content"


class Item(NamedTuple):
    folder: str
    path: str  # where it was
    reason: str
    is_displaced: bool  # it stood where something was restored, so it is not restored itself

    @property
    def content(self) -> str:
        return os.path.join(self.folder, CONTENT)

    @property
    def home(self) -> str:
        return os.path.dirname(os.path.dirname(self.folder))


def is_within(path: str, folder: str) -> bool:
    return Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder))


def put(home: str, path: str, reason: str, is_displaced: bool = False) -> Item:
    """`home` is a folder above the path."""
    store = os.path.join(home, NAME)
    os.makedirs(store, exist_ok=True)
    # Names sort by age, even where the clock is coarse or was set back.
    taken = (int(name) for name in os.listdir(store) if name.isdecimal())
    folder = os.path.join(store, f"{max(time.time_ns(), max(taken, default=0) + 1):020}")
    os.mkdir(folder)
    note = {"path": parts.member_of(path, home), "reason": reason, "displaced": is_displaced}
    with Pending(os.path.join(folder, NOTE)) as pending:
        pending.stream.write(json.dumps(note).encode())
        pending.publish()
    item = Item(folder, path, reason, is_displaced)
    try:
        os.rename(path, item.content)
    except OSError:
        delete(item)
        raise
    return item


def _item(home: str, folder: str) -> Item:
    flaws = parts.Flaws()
    with flaws.of(NOTE):
        note = parts.json_object(os.path.join(folder, NOTE))
        relative = PurePosixPath(note["path"])
        path = os.path.join(home, *relative.parts)
        if relative.parts and ".." not in relative.parts and is_within(path, home):
            return Item(folder, path, str(note["reason"]), bool(note["displaced"]))
    raise Unreadable(f"{os.path.join(folder, NOTE)} doesn't name a place inside {home}")


def items(top: str) -> Iterator[Item]:
    """All that came from under a folder, or is that folder; the newest first."""
    found = []
    for home in (top, *map(str, Path(os.path.abspath(top)).parents)):
        store = os.path.join(home, NAME)
        if os.path.isdir(store) and not os.path.islink(store):
            folders = (os.path.join(store, name) for name in parts.names_in(store))
            whole = (f for f in folders if os.path.lexists(os.path.join(f, CONTENT)))
            found += [_item(home, folder) for folder in whole if not os.path.islink(folder)]
    found.sort(key=lambda item: os.path.basename(item.folder), reverse=True)
    return (item for item in found if is_within(item.path, top))


def take_back(item: Item) -> None:
    """What has taken its place meanwhile is set aside in turn."""
    if os.path.lexists(item.path):
        put(item.home, item.path, "it stood where something was restored", is_displaced=True)
    os.makedirs(os.path.dirname(item.path) or os.curdir, exist_ok=True)
    os.rename(item.content, item.path)
    delete(item)


def delete(item: Item) -> None:
    if os.name == "nt":  # where a read-only file can't be deleted
        for file in parts.files_under(item.folder):
            if not os.path.islink(file):
                os.chmod(file, stat.S_IWRITE)
    shutil.rmtree(item.folder)
    with contextlib.suppress(OSError):  # it holds other items
        os.rmdir(os.path.dirname(item.folder))
