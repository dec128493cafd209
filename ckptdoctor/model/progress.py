"""Lets a long read say how far it has come, to whoever watches in the same thread."""

import contextlib
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar

Watcher = Callable[[float], None]  # it gets the number of files that are done
_watcher: ContextVar[tuple[int, Watcher] | None] = ContextVar("watcher", default=None)
_files_done: ContextVar[int] = ContextVar("files_done", default=0)


@contextlib.contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    _watcher.set((os.getpid(), watcher))
    _files_done.set(0)
    try:
        yield
    finally:
        _watcher.set(None)


def _tell(done: float) -> None:
    watching = _watcher.get()
    if watching and watching[0] == os.getpid():  # a forked worker inherits it
        watching[1](done)


def finish_file() -> None:
    _files_done.set(_files_done.get() + 1)
    _tell(_files_done.get())


class Meter:
    """Counts the work on one file."""

    def __init__(self, total: int) -> None:
        self.total, self.done = max(1, total), 0

    def add(self, amount: int) -> None:
        self.done = min(self.total, self.done + amount)
        _tell(_files_done.get() + self.done / self.total)
