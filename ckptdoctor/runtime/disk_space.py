"""Measures a disk and a save, for a disk that may hold the new file but not the old one too."""

import errno
import io
import os
import shutil
from typing import Any

from ckptdoctor.runtime.atomic import PathArgument

_FULL = (errno.ENOSPC, errno.EDQUOT)
_PROBE = 1 << 20


class ByteCounter(io.RawIOBase):
    """A file that keeps only the number of bytes written to it."""

    size = 0

    def write(self, data: Any) -> int:
        count = memoryview(data).nbytes
        self.size += count
        return count


def free(path: PathArgument) -> int:
    """The bytes left on the disk of an existing file. It is 0 where the disk doesn't say."""
    try:
        return shutil.disk_usage(os.path.dirname(os.path.realpath(path))).free
    except OSError:
        return 0


def taken(path: PathArgument) -> int:
    """The bytes that emptying or removing this would give back."""
    try:
        status = os.stat(path)
    except OSError:
        return 0
    return max(status.st_size, 512 * getattr(status, "st_blocks", 0))


def says_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in _FULL


def cannot_grow(scratch: PathArgument) -> bool:
    """Adds to a scratch file to learn whether the disk is full, which torch's errors don't say."""
    try:
        with open(scratch, "ab") as stream:
            stream.write(os.urandom(_PROBE))
            stream.flush()
            os.fsync(stream.fileno())
    except OSError as error:
        return says_full(error)
    return False
