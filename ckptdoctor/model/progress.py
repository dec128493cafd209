"""Lets a long read say how far it has come, to whoever watches in the same thread."""

import contextlib
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar

Watcher = Callable[[float], None]  # it gets the share of the work that is done
_watcher: ContextVar[tuple[int, Watcher] | None] = ContextVar("watcher", default=None)
_files: ContextVar[tuple[int, int]] = ContextVar("files", default=(0, 1))  # done, and in all


@contextlib.contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    _watcher.set((os.getpid(), watcher))
    try:
        yield
    finally:
        _watcher.set(None)


def _tell(share_of_file: float) -> None:
    watching, (done, total) = _watcher.get(), _files.get()
    if watching and watching[0] == os.getpid():  # a forked worker inherits it
        watching[1](min(1.0, (done + share_of_file) / total))


def expect(files: int) -> None:
    _files.set((0, max(1, files)))


def finish_file() -> None:
    done, total = _files.get()
    _files.set((done + 1, total))
    _tell(0.0)


class Meter:
    """Counts the work on one file."""

    def __init__(self, total: int) -> None:
        self.total, self.done = max(1, total), 0

    def add(self, amount: int) -> None:
        self.done = min(self.total, self.done + amount)
        _tell(self.done / self.total)
