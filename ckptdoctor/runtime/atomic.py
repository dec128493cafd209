"""Writes a file under a hidden name, and gives it its real one only when it is whole."""

import contextlib
import errno
import os
import shutil
import stat
import sys
from pathlib import Path
from typing import BinaryIO, Union

PathArgument = Union[str, "os.PathLike[str]"]

_SUFFIX = ".ckptdoctor-tmp"
_DRAFT_SUFFIX = f".save{_SUFFIX}"
# File systems allow 255 bytes in a name, and a character takes up to four.
_KEPT_CHARACTERS = 50
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP)
_POSIX_ACL = "system.posix_acl_access"


class Pending:
    """A file on its way to `path`. Leaving the `with` block without `publish()` removes it.

    Exactly `path` is replaced: a caller that wants to write through a link resolves it first.
    """

    stream: BinaryIO
    durable = True  # waits for the disk, so that even a power cut leaves one whole file
    is_handed_over = False

    def __init__(self, path: PathArgument) -> None:
        self.path = Path(path)
        self.temporary = self.path.parent / temporary_name(self.path.name)

    def __enter__(self) -> "Pending":
        # A private file must not be readable by others while its successor is written either.
        try:
            mode = stat.S_IMODE(os.stat(self.path).st_mode) & 0o666 | 0o600
        except OSError:
            mode = 0o666
        self.stream = open(
            self.temporary, "x+b", opener=lambda name, flags: os.open(name, flags, mode)
        )
        return self

    def sync(self) -> None:
        """Puts the bytes on the disk and closes the stream. The file can then be inspected."""
        if not self.stream.closed:
            self.stream.flush()
            if self.durable:
                _sync_file(self.stream.fileno())
            self.stream.close()

    def inherit(self) -> None:
        inherit(self.path, self.temporary)

    def publish(self) -> None:
        """Renames the file to `path`, with the mode of the file that it replaces."""
        self.sync()
        self.inherit()
        os.replace(self.temporary, self.path)
        if self.durable:
            sync_folder(self.path.parent)

    def hand_over(self) -> str:
        """Returns the hidden file, which is from now on the caller's to rename or remove."""
        self.is_handed_over = True
        return str(self.temporary)

    def __exit__(self, *_: object) -> None:
        # Closing flushes, which fails again on a full disk.
        with contextlib.suppress(OSError):
            self.stream.close()
        if not self.is_handed_over:
            with contextlib.suppress(OSError):
                os.unlink(self.temporary)


def _sync_file(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:  # some file systems in user space have no `fsync`
            raise


def _inherit_acl(previous: PathArgument, successor: PathArgument) -> None:
    """A new file starts with its folder's ACL, which the previous file may not have had."""
    if sys.platform == "win32":
        from ckptdoctor.runtime.windows import copy_acl

        copy_acl(os.fspath(previous), os.fspath(successor))
    elif sys.platform == "linux":
        with contextlib.suppress(OSError):  # `copystat` brings the previous file's own
            os.removexattr(successor, _POSIX_ACL)


def inherit(previous: PathArgument, successor: PathArgument) -> None:
    """Gives a file the mode, ACL, extended attributes and, where allowed, owner of another."""
    # Either there is nothing to replace, or the file system keeps no modes.
    with contextlib.suppress(OSError):
        status, own = os.stat(previous), os.stat(successor)
        if hasattr(os, "chown"):
            for owner in (status.st_uid, -1):
                with contextlib.suppress(OSError):
                    os.chown(successor, owner, status.st_gid)
                    break
        _inherit_acl(previous, successor)
        try:
            shutil.copystat(previous, successor)
        finally:  # that has copied the times too
            os.utime(successor, ns=(own.st_atime_ns, own.st_mtime_ns))


def temporary_name(name: str) -> str:
    return f".{name[:_KEPT_CHARACTERS]}.{os.urandom(6).hex()}{_SUFFIX}"


def draft_folder_name(name: str) -> str:
    """A temporary name that only the guard's drafts have, so that nothing else is swept."""
    return temporary_name(name)[: -len(_SUFFIX)] + _DRAFT_SUFFIX


def is_draft_folder(name: str) -> bool:
    return name.startswith(".") and name.endswith(_DRAFT_SUFFIX)


def is_temporary(name: str) -> bool:
    """Whether a file of this name is one that a killed `Pending` left behind."""
    return name.startswith(".") and name.endswith(_SUFFIX)


def sync_folder(folder: PathArgument) -> None:
    """Makes a rename survive a power cut. Windows and some network file systems can't."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
