"""A file as it was at one moment, so that another one is never taken for it later."""

import os
import stat
import sys
from typing import Optional, Tuple

from ckptdoctor.runtime.file_identity import lasting_name
from ckptdoctor.runtime.program_state import working_folder

_FOR_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def _state(status: os.stat_result) -> Tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class SeenFile:
    """Every load makes one, so it does no work ahead."""

    def __init__(self, name: str, status: os.stat_result) -> None:
        self.name, self.folder = name, working_folder()
        self.status, self.size = status, status.st_size

    @property
    def path(self) -> str:
        """It leads to the same place from any folder."""
        return os.path.join(self.folder, self.name)

    def is_unchanged(self) -> bool:
        try:
            return _state(os.stat(self.path)) == _state(self.status)
        except OSError:
            return False

    def lasting_path(self) -> Optional[str]:
        """The path for a printed command, if it still leads to this file as it was."""
        return lasting_name(self.path) if self.is_unchanged() else None

    def first_bytes(self, most: int) -> Optional[bytes]:
        """It is None if the file has changed or can't be read."""
        count = min(most, self.size)
        try:
            found = _read(self.path, 0, count) if self.is_unchanged() else None
        except OSError:
            return None
        return found if found is not None and len(found) == count else None

    def last_bytes(self, most: int) -> Optional[bytes]:
        """Only for the moment at which the file is seen. It is None if it can't be read."""
        count = min(most, self.size)
        try:
            return _read(self.name, self.size - count, count)
        except OSError:
            return None


def see(path: str) -> Optional[SeenFile]:
    """It is None for anything but a regular file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return SeenFile(path, status) if stat.S_ISREG(status.st_mode) else None


def _read(path: str, offset: int, count: int) -> bytes:
    descriptor = os.open(path, _FOR_READING)
    try:
        # On macOS, `/dev/fd/3` shares the descriptor's position, which `pread` leaves alone.
        if sys.platform != "win32":
            return os.pread(descriptor, count, offset)
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, count)
    finally:
        os.close(descriptor)
