"""The one place that renames, and the journal that makes several renames one step.

While a folder has a journal, some of its files may be away under hidden names. Whoever finds one
whose writer is dead undoes the renames that it lists.
"""

import contextlib
import errno
import itertools
import json
import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from ckptdoctor.model import naming, tree
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.runtime import atomic, process_locks

SCHEMA = 1


class Move(NamedTuple):
    source: str
    target: str


def move(source: str, target: str, replaces: bool = False) -> None:
    if not replaces and os.path.lexists(target):
        raise FileExistsError(errno.EEXIST, f"{target} is in the way")
    os.replace(source, target)


def remove(path: str) -> None:
    """Deletes a file or folder of our own making."""
    is_folder = os.path.isdir(path) and not os.path.islink(path)
    if os.name == "nt":  # where a read-only file can't be deleted
        for file in tree.files_under(path) if is_folder else [path]:
            if os.path.isfile(file) and not os.path.islink(file):
                os.chmod(file, stat.S_IWRITE)
    if is_folder:
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def hidden_beside(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, atomic.temporary_name(name))


def backup_names(path: str) -> Iterator[str]:
    folder, name = os.path.split(path)
    # A trainer would count `checkpoint-200.bak` as its newest, and delete a real one in its place.
    if re.fullmatch(r"checkpoint[-_]\d+", name) and os.path.isdir(path):
        path = os.path.join(folder, f"old-{name}")
    return (f"{path}.{n}.bak" if n > 1 else f"{path}.bak" for n in itertools.count(1))


def _mark(path: str) -> list[int] | None:
    """Tells a file from one that somebody has saved in its place. A rename leaves it as it is."""
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        return None
    return [status.st_size, status.st_mtime_ns]


def _write_journal(folder: str, moves: Sequence[Move]) -> None:
    def relative(path: str) -> str:
        return os.path.relpath(path, folder).replace(os.sep, "/")

    rows = [[relative(each.source), relative(each.target), _mark(each.source)] for each in moves]
    journal = os.path.join(folder, naming.JOURNAL)
    with atomic.Pending(journal) as pending:
        pending.stream.write(json.dumps({"schema": SCHEMA, "moves": rows}).encode())
        pending.sync()
        move(str(pending.temporary), journal)
    atomic.sync_folder(folder)


def _read_journal(folder: str) -> list[tuple[Move, list[int]]]:
    journal, moves = os.path.join(folder, naming.JOURNAL), []
    try:
        with open(journal, encoding="utf-8") as stream:
            content = json.load(stream)
        if content["schema"] != SCHEMA:
            raise ValueError(content["schema"])
        for source, target, mark in content["moves"]:
            one, other = PurePosixPath(source), PurePosixPath(target)
            paths = Move(os.path.join(folder, *one.parts), os.path.join(folder, *other.parts))
            is_ours = atomic.is_temporary(one.name) or atomic.is_temporary(other.name)
            is_inside = all(tree.is_within(path, folder) for path in paths)
            if not (is_ours and is_inside and one.parent == other.parent):
                raise ValueError(source)
            moves.append((paths, mark))
    except (ValueError, TypeError, LookupError, RecursionError):
        raise Unreadable(f"{journal} is no journal that this ckptdoctor wrote") from None
    return moves


def _undo(folder: str) -> None:
    """Puts back each file that is still as it was moved, and deletes those that were to come."""
    for (source, target), mark in reversed(_read_journal(folder)):
        is_new = atomic.is_temporary(os.path.basename(source))
        if is_new:
            remove(next((path for path in (source, target) if _mark(path) == mark), ""))
        elif _mark(target) == mark:
            places = itertools.chain([source], backup_names(source))
            move(target, next(place for place in places if not os.path.lexists(place)))
    os.unlink(os.path.join(folder, naming.JOURNAL))


@contextlib.contextmanager
def exclusive(folder: str) -> Iterator[None]:
    """No other ckptdoctor renames anything in the folder, and what a dead one began is undone."""
    journal = os.path.join(folder, naming.JOURNAL)
    with process_locks.locked(journal):
        if os.path.lexists(journal):
            _undo(folder)
        yield


def recover(folder: str) -> bool:
    """Undoes a change that was interrupted. Returns whether there was one."""
    is_interrupted = os.path.lexists(os.path.join(folder, naming.JOURNAL))
    if is_interrupted:
        with exclusive(folder):
            pass
    return is_interrupted


def swap(folder: str, old: Sequence[str], new: Sequence[Move]) -> None:
    """Takes the old files away and gives the new ones their names: all of that, or none of it.

    The caller is `exclusive` in the folder. Every old file goes before a new one comes, so
    that a reader who looks in between misses a file, and never gets a mixture.
    """
    if len(new) == 1 and set(old) <= {new[0].target}:
        move(*new[0], replaces=bool(old))
        atomic.sync_folder(os.path.dirname(new[0].target))
        return
    away = [Move(path, hidden_beside(path)) for path in old]
    moves, journal = [*away, *new], os.path.join(folder, naming.JOURNAL)
    try:
        _write_journal(folder, moves)
        for each in moves:
            move(*each)
        for parent in {os.path.dirname(each.target) for each in moves}:
            atomic.sync_folder(parent)
        os.unlink(journal)
    except BaseException:
        if os.path.lexists(journal):
            _undo(folder)
        raise
    for each in away:
        with contextlib.suppress(OSError):
            remove(each.target)
