"""An atomic write for a writer that opens the file itself, as `torch.save` does."""

import contextlib
import os
import shutil
import sys
import time
from typing import Set

from ckptdoctor.runtime.atomic import PathArgument, Pending, is_temporary
from ckptdoctor.runtime.errors import printable, warn

ABANDONED_SECONDS = 24 * 3600
_swept: Set[str] = set()


def _sweep(folder: str) -> None:
    """Removes what killed saves left a day or more ago. Once, as a folder can be very long."""
    if folder in _swept:
        return
    _swept.add(folder)
    with contextlib.suppress(OSError):
        for name in filter(is_temporary, os.listdir(folder)):
            draft = os.path.join(folder, name)
            with contextlib.suppress(OSError):
                parts = [draft] + [os.path.join(draft, part) for part in os.listdir(draft)]
                if time.time() - max(map(os.path.getmtime, parts)) > ABANDONED_SECONDS:
                    shutil.rmtree(draft)


def _is_open_for_writing(path: PathArgument) -> bool:
    """Whether this process holds the file as it holds a NamedTemporaryFile."""
    if sys.platform == "win32":  # where the rename fails instead
        return False
    import fcntl

    with contextlib.suppress(OSError):
        status = os.stat(path)
        for descriptor in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):
                same = os.path.samestat(os.fstat(descriptor), status)
                if same and fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR):
                    return True
    return False


class Draft(Pending):
    """A Pending in a hidden folder of its own, for the file that `path` leads to.

    torch names an archive's members after the file's stem. The draft has the same stem, so its
    bytes are those of a plain save, and another suffix, so no search for checkpoints finds it.
    """

    def __init__(self, path: PathArgument) -> None:
        super().__init__(os.path.realpath(path))
        self.folder = str(self.temporary)
        stem = os.path.splitext(os.path.basename(path))[0]
        self.temporary /= f"{stem if len(os.fsencode(stem)) < 250 else 'archive'}.tmp"
        # Waiting for the disk protects the previous file. A million new ones shouldn't pay.
        self.durable = self.path.exists()

    def __enter__(self) -> "Draft":
        _sweep(str(self.path.parent))
        os.mkdir(self.folder, 0o700)
        try:
            super().__enter__()
        except BaseException:
            os.rmdir(self.folder)
            raise
        return self

    def take(self, other: str) -> None:
        """Makes another file in the draft's folder the draft."""
        self.stream.close()
        os.replace(other, self.temporary)
        self.stream = open(self.temporary, "r+b")  # noqa: SIM115 (closed on exit)

    def publish(self) -> None:
        # After a rename, an open handle would go on showing the old content.
        if not (self.durable and _is_open_for_writing(self.path)):
            try:
                return super().publish()
            except OSError as error:  # a file that is mounted by itself, or open on Windows
                if not self.stream.closed or not self.path.is_file():
                    raise
                reason = error.strerror
            shutil.copyfile(self.temporary, self.path)
            return warn(f"{printable(self.path)} could only be overwritten in place: {reason}")
        shutil.copyfile(self.temporary, self.path)
        return None

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        shutil.rmtree(self.folder, ignore_errors=True)
