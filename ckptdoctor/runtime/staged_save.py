"""An atomic write for a writer that opens the file itself, as `torch.save` does."""

import contextlib
import errno
import os
import shutil
import sys
import time
from pathlib import Path
from typing import BinaryIO, Set, Union

from ckptdoctor.runtime import file_identity, torch_writer
from ckptdoctor.runtime.atomic import PathArgument, Pending, draft_folder_name, is_draft_folder
from ckptdoctor.runtime.messages import warn
from ckptdoctor.runtime.wording import printable

ABANDONED_SECONDS = 24 * 3600
# Windows turns 0o700 into a private ACL, which a file made in the folder keeps when it moves out.
FOLDER_MODE = 0o777 if sys.platform == "win32" else 0o700
_LONGEST_NAME = 255

_swept: Set[str] = set()


def _sweep(folder: str) -> None:
    """Removes what killed saves left a day or more ago. Once, as a folder can be very long."""
    if folder in _swept:
        return
    _swept.add(folder)
    with contextlib.suppress(OSError):
        for name in filter(is_draft_folder, os.listdir(folder)):
            draft = os.path.join(folder, name)
            with contextlib.suppress(OSError):
                parts = [draft] + [os.path.join(draft, part) for part in os.listdir(draft)]
                if time.time() - max(map(os.path.getmtime, parts)) > ABANDONED_SECONDS:
                    shutil.rmtree(draft)


def _draft_name(path: str) -> str:
    """A name from which torch makes the same archive, and that no search for checkpoints finds."""
    name = f"{torch_writer.archive_name(path)}.tmp"
    return name if len(os.fsencode(name)) <= _LONGEST_NAME else os.path.basename(path)


class StagedSave(Pending):
    """A Pending in a hidden folder of its own, for the file that `path` leads to.

    torch's bytes depend on the stem of the path that it gets, and on whether that path is ASCII.
    `for_torch()` agrees with `path` in both, so the draft has the bytes of a plain save.

    An `unnoticed` draft stands in for a plain write. It is copied into place wherever a rename
    would leave the program with something else than that write would.
    """

    def __init__(self, path: PathArgument, unnoticed: bool = False) -> None:
        super().__init__(os.path.realpath(path))
        self._given, self._unnoticed = os.fspath(path), unnoticed
        parent = str(self.path.parent)
        if torch_writer.is_ascii(self._given) and not torch_writer.is_ascii(parent):
            parent = os.path.dirname(self._given)
        hidden = draft_folder_name(os.path.basename(self._given))
        name = _draft_name(self._given)
        self._spelled = os.path.join(parent, hidden, name)
        self.folder = os.path.join(os.path.realpath(parent), hidden)
        self.temporary = Path(self.folder, name)
        # Waiting for the disk protects the previous file. A million new ones shouldn't pay.
        self.durable = os.path.exists(self.path)

    def __enter__(self) -> "StagedSave":
        # `realpath` passes over a missing folder, as in `absent/../a.pt`, and a write doesn't.
        os.stat(os.path.dirname(self._given) or os.curdir)
        if self.durable and not os.path.samefile(self._given, self.path):
            raise OSError(errno.EXDEV, "its real path names another file", self._given)
        _sweep(os.path.dirname(self.folder))
        os.mkdir(self.folder, FOLDER_MODE)
        with contextlib.ExitStack() as undo:
            undo.callback(shutil.rmtree, self.folder, ignore_errors=True)
            super().__enter__()
            undo.callback(self.stream.close)
            os.close(os.open(self._spelled, os.O_WRONLY))  # torch must be able to open it too
            undo.pop_all()
        return self

    def for_torch(self) -> Union[str, BinaryIO]:
        """What to pass to `torch.save`."""
        return self.stream if torch_writer.opens_in_python(self._given) else self._spelled

    def take(self, other: str) -> None:
        """Makes another file in the draft's folder the draft."""
        self.stream.close()
        os.replace(other, self.temporary)
        self.stream = open(self.temporary, "r+b")  # noqa: SIM115 (closed on exit)

    def _must_be_copied(self) -> bool:
        """After a rename, other links and open handles would go on showing the old content."""
        if not os.path.exists(self.path):
            return False
        if file_identity.is_open_here(self.path, for_writing=not self._unnoticed):
            return True
        if not self._unnoticed:
            return False
        if os.stat(self.path).st_nlink > 1 or file_identity.is_written_by_parent(self.path):
            return True
        self.inherit()
        return not file_identity.have_same_access(self.path, self.temporary)

    def publish(self) -> None:
        self.sync()
        if self._must_be_copied():
            shutil.copyfile(self.temporary, self.path)
            return
        try:
            super().publish()
        except OSError as error:  # a file that is mounted by itself, or open on Windows
            if os.path.exists(self.path) and not os.path.isfile(self.path):
                raise
            shutil.copyfile(self.temporary, self.path)
            if self.durable:
                warn(f"{printable(self.path)} could only be overwritten in place: {error.strerror}")

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        shutil.rmtree(self.folder, ignore_errors=True)
