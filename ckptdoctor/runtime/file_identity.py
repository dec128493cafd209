"""What lies behind a path: a descriptor, a device, or a file that is also reached otherwise."""

import contextlib
import os
import re
import stat
import sys
from typing import Optional

from ckptdoctor.runtime.atomic import PathArgument

_MOST_LINKS = 40  # as many as Linux follows
_DESCRIPTOR_FOLDER = re.compile(r"/dev/fd|/proc/\d+(/task/\d+)?/fd")


def absolute(path: str) -> str:
    """The same file from any folder. `abspath` alone is wrong for `link/../a.pt`."""
    folder, name = os.path.split(path)
    if os.pardir in folder.split(os.sep) and sys.platform != "win32":
        return os.path.join(os.path.realpath(folder), name)
    return os.path.abspath(path)


def names_a_descriptor(path: str) -> bool:
    """Whether the path leads through a name such as `/dev/stdout` or `/proc/self/fd/3`."""
    if sys.platform == "win32":
        return False
    for _ in range(_MOST_LINKS):
        folder = os.path.realpath(os.path.dirname(path))
        if _DESCRIPTOR_FOLDER.fullmatch(folder):
            return True
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return False


def lasting_name(path: str) -> Optional[str]:
    """A name by which other processes find the file. A descriptor's file may have none."""
    with contextlib.suppress(OSError, ValueError):
        if not names_a_descriptor(path):
            return absolute(path)
        real = os.path.realpath(path)
        if not names_a_descriptor(real) and os.path.samefile(path, real):
            return real
    return None


def is_replaceable(path: str) -> bool:
    """Whether the path leads to a regular file that may be written, or to no file yet."""
    if os.path.basename(path) in ("", os.curdir, os.pardir):
        return False
    if sys.platform == "win32" and path.replace("/", "\\").startswith("\\\\.\\"):
        return False  # even a `stat` would connect to a named pipe
    try:
        if names_a_descriptor(path):
            return False
        status = os.stat(path)
    except FileNotFoundError:
        return True
    except (OSError, ValueError):
        return False
    effective_ids = os.access in os.supports_effective_ids
    return stat.S_ISREG(status.st_mode) and os.access(path, os.W_OK, effective_ids=effective_ids)


def is_open_here(path: PathArgument, for_writing: bool) -> bool:
    """Whether this process has the file open, as it has a NamedTemporaryFile."""
    if sys.platform == "win32":  # where the rename fails instead
        return False
    import fcntl

    with contextlib.suppress(OSError):
        status = os.stat(path)
        for descriptor in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):
                if os.path.samestat(os.fstat(descriptor), status):
                    writes = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR)
                    if writes or not for_writing:
                        return True
    return False


def is_written_by_parent(real_path: PathArgument) -> bool:
    """Whether the parent process has the file open for writing. Only Linux tells.

    A parent that hands the name of a NamedTemporaryFile to its child does.
    """
    if sys.platform != "linux":
        return False
    folder = f"/proc/{os.getppid()}/fd"
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(folder):
            link = os.path.join(folder, descriptor)
            with contextlib.suppress(OSError):
                is_same = os.readlink(link) == os.fspath(real_path)
                if is_same and os.lstat(link).st_mode & stat.S_IWUSR:
                    return True
    return False


def have_same_access(first: PathArgument, second: PathArgument) -> bool:
    """Whether two files agree in owner, group and mode."""
    one, other = os.stat(first), os.stat(second)
    return (one.st_uid, one.st_gid, one.st_mode) == (other.st_uid, other.st_gid, other.st_mode)
