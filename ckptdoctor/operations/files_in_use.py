"""Whether a running job is writing a file."""

import errno
import functools
import os
import signal
import sys
import time

from ckptdoctor.libraries.common.caches import all_caches

# On these, the kernel sees every writer. On a shared file system it sees only this machine's.
LOCAL_FILE_SYSTEMS = ("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "tmpfs", "overlay")

if sys.platform == "win32":
    import msvcrt

    def _try_lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _try_lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)


def _is_held(lock: str) -> bool:
    try:
        if os.path.isfile(lock):
            with open(lock, "rb") as file:
                _try_lock(file.fileno())
    except OSError as error:
        return error.errno in (errno.EAGAIN, errno.EACCES)
    return False


@functools.cache
def _local_devices() -> frozenset[int]:
    devices = set()
    try:
        with open("/proc/self/mounts", "rb") as mounts:
            rows = [os.fsdecode(line).split() for line in mounts]
    except OSError:
        return frozenset()
    for _, place, kind, *_ in rows:
        if kind in LOCAL_FILE_SYSTEMS and os.path.exists(place):
            devices.add(os.stat(place).st_dev)
    # Something else may be mounted on top of one of them.
    covering = {row[1] for row in rows if row[2] not in LOCAL_FILE_SYSTEMS}
    covered = {row[1] for row in rows if row[2] in LOCAL_FILE_SYSTEMS} & covering
    return frozenset(devices - {os.stat(place).st_dev for place in covered})


def _is_open_for_writing(path: str) -> bool | None:
    """Linux grants a read lease only on a file that nobody has open for writing."""
    if sys.platform != "linux":
        return None
    try:
        if os.stat(os.path.dirname(os.path.realpath(path))).st_dev not in _local_devices():
            return None
        with open(path, "rb") as file:
            # If a writer comes along meanwhile, the signal for that must not end this process.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return True if error.errno == errno.EAGAIN else None
    return False


def is_locked(path: str) -> bool:
    locks = (lock for cache in all_caches() for lock in cache.locks_of(os.path.abspath(path)))
    return any(map(_is_held, locks))


def why_in_use(path: str, idle_seconds: float) -> str | None:
    """Why the file is taken to be in use. Where the system can't tell, its age decides."""
    if is_locked(path):
        return "a running job holds its lock"
    if not os.path.isfile(path):
        return None
    is_open = _is_open_for_writing(path)
    if is_open is None and time.time() - os.path.getmtime(path) < idle_seconds:
        return f"a job may be writing {os.path.basename(path)}, which changed lately; see --idle"
    return f"a running job is writing {os.path.basename(path)}" if is_open else None
