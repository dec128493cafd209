"""A file as it was at one moment, so that another one is never taken for it later."""

import os
import sys
from typing import Optional, Tuple

from ckptdoctor.runtime.file_identity import lasting_name
from ckptdoctor.runtime.program_state import working_folder

_FOR_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def _state(status: os.stat_result) -> Tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_as_seen(path: str, status: os.stat_result) -> bool:
    try:
        return _state(os.stat(path)) == _state(status)
    except OSError:
        return False


class SeenFile:
    def __init__(self, name: str, status: os.stat_result) -> None:
        self.name, self.status, self.folder = name, status, working_folder()

    @property
    def path(self) -> str:
        """It leads to the same place from any folder."""
        return os.path.join(self.folder, self.name)

    def lasting_path(self) -> Optional[str]:
        """The path for a printed command, if it still leads to this file as it was."""
        return lasting_name(self.path) if _is_as_seen(self.path, self.status) else None

    def first_bytes(self, most: int) -> Optional[bytes]:
        """It is None if the file has changed or can't be read."""
        path, count = self.path, min(most, self.status.st_size)
        try:
            found = _read_start(path, count) if _is_as_seen(path, self.status) else None
        except OSError:
            return None
        return found if found is not None and len(found) == count else None


def _read_start(path: str, count: int) -> bytes:
    descriptor = os.open(path, _FOR_READING)
    try:
        # On macOS, `/dev/fd/3` shares the descriptor's position, which `pread` leaves alone.
        if sys.platform != "win32":
            return os.pread(descriptor, count, 0)
        return os.read(descriptor, count)
    finally:
        os.close(descriptor)
