"""A lock between processes, which the system lets go of when its holder dies."""

import contextlib
import errno
import os
import sys
from typing import Iterator, Optional

_SUFFIX = ".ckptdoctor-lock"

if sys.platform == "win32":
    import msvcrt

    def _wait_for(descriptor: int) -> None:
        while True:
            try:
                return msvcrt.locking(descriptor, msvcrt.LK_LOCK, 1)
            except OSError as error:
                if error.errno != errno.EDEADLOCK:  # which only means that ten seconds passed
                    raise

else:
    import fcntl

    def _wait_for(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def _acquire(path: str) -> Optional[int]:
    while True:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError:
            return None
        try:
            _wait_for(descriptor)
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                return descriptor
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE):
                return descriptor
        os.close(descriptor)  # the last holder removed the file that this process waited on


def _release(descriptor: int, path: str) -> None:
    if sys.platform == "win32":
        # An open file can't be deleted there, so it stays for as long as another process waits.
        os.close(descriptor)
        with contextlib.suppress(OSError):
            os.unlink(path)
    else:
        try:
            with contextlib.suppress(OSError):
                os.unlink(path)
        finally:
            # Closing isn't enough while a child that was forked in the block lives on.
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


@contextlib.contextmanager
def locked(path: str) -> Iterator[None]:
    """Holds the lock for `path`, through a hidden file beside it.

    Where the file system has no locks, the block runs anyway: every write under a lock is also
    atomic, so the price is work done twice.
    """
    folder, name = os.path.split(path)
    lock = os.path.join(folder, f".{name[:50]}{_SUFFIX}")
    descriptor = _acquire(lock)
    try:
        yield
    finally:
        if descriptor is not None:
            _release(descriptor, lock)


def is_lock(name: str) -> bool:
    return name.startswith(".") and name.endswith(_SUFFIX)
