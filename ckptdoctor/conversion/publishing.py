"""The one publisher. Outputs are written under hidden names, and get their own ones together.

It replaces only regular files, and only those that it was given. It removes no folder but its own.
"""

import contextlib
import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from ckptdoctor.conversion import disk, moving
from ckptdoctor.conversion.moving import Move
from ckptdoctor.conversion.watching import Watch, identity
from ckptdoctor.model import tree
from ckptdoctor.model.assembly import Content
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.source import File
from ckptdoctor.runtime import atomic

Progress = Callable[[str, int, int], None]  # the output's name, bytes written, bytes in all
# Keeps what is at a path, before that changes. If its block fails, it takes its copy away again.
Keeper = Callable[[str], AbstractContextManager[object]]


def backup_name(path: str) -> str:
    """Returns the first free backup name, or one that an interrupted run linked to the file."""
    own = os.lstat(path)
    names = moving.backup_names(path)
    return next(n for n in names if not os.path.lexists(n) or os.path.samestat(os.lstat(n), own))


def duplicate(path: str, copy: str) -> None:
    """Gives a file that is about to be replaced a second name, or else a copy."""
    if os.path.islink(path):
        os.symlink(os.readlink(path), copy)
        return
    try:
        os.link(path, copy)
    except (OSError, NotImplementedError):  # the file system has no hard links
        with atomic.Pending(copy) as pending, File.open(path) as original:
            shutil.copymode(path, pending.temporary)
            pending.stream.writelines(original.chunks())
            pending.sync()
            shutil.copystat(path, pending.temporary)
            moving.move(str(pending.temporary), copy)


@contextlib.contextmanager
def keep_backup(path: str) -> Iterator[None]:
    if not os.path.lexists(path) or os.path.lexists(backup := backup_name(path)):
        yield
        return
    before = os.lstat(path)
    try:
        duplicate(path, backup)
        yield
    except BaseException:
        if os.path.lexists(path) and os.path.samestat(os.lstat(path), before):
            moving.remove(backup)
        raise


@dataclass(eq=False)
class Publication:
    """The outputs of one job. Leaving the `with` block without `commit()` leaves no trace of them.

    Its paths are absolute, and lie in `folder` or in a new folder. Entering the block undoes a
    change of `folder` that was interrupted.
    """

    folder: str
    watch: Watch
    inputs: Collection[object] = ()  # the identities of the files that must stay as they are
    is_dry: bool = False
    progress: Progress | None = None
    # By output: the hidden file, or the hidden folder, that will become it.
    staged: dict[str, str] = field(default_factory=dict)
    new_folders: dict[str, str] = field(default_factory=dict)
    obsolete: list[str] = field(default_factory=list)
    made_parents: list[str] = field(default_factory=list)

    def __enter__(self) -> "Publication":
        if not self.is_dry:
            moving.recover(self.folder)
        return self

    def __exit__(self, *exception: object) -> None:
        for hidden in (*self.staged.values(), *self.new_folders.values()):
            with contextlib.suppress(OSError):
                moving.remove(hidden)
        for folder in reversed(self.made_parents):
            with contextlib.suppress(OSError):  # another job has written into it
                os.rmdir(folder)

    def _place(self, path: str) -> str:
        """Where a path lies until the commit."""
        for folder, hidden in self.new_folders.items():
            if tree.is_within(path, folder):
                return hidden + path.removeprefix(folder)
        return path

    def add_folder(self, path: str) -> None:
        """Makes sure that there will be a folder, even if nothing is written into it."""
        place = self._place(path)
        if not self.is_dry and not os.path.isdir(place):
            if os.path.dirname(place) != place:
                self.add_folder(os.path.dirname(place))
            self.made_parents.append(place)
            os.makedirs(place, exist_ok=True)

    def add_new_folder(self, path: str, like: str | None = None) -> None:
        """A folder that is not there yet, and will appear with all its files at once."""
        if os.path.lexists(path):
            raise Refusal(f"{path} is in the way, and is no folder")
        if not self.is_dry:
            self.add_folder(os.path.dirname(path))
            hidden = self.new_folders[path] = moving.hidden_beside(path)
            os.mkdir(hidden)
            if like and os.name != "nt":
                os.chmod(hidden, stat.S_IMODE(os.stat(like).st_mode) | stat.S_IRWXU)

    def claim(self, path: str, shown: str, is_source: bool = False) -> None:
        """Refuses a path that is never replaced, even by force. `shown` is the user's spelling."""
        if not os.path.isdir(path):
            self.watch.add(path)
        if not os.path.lexists(path) or is_source:
            return
        if identity(path) in self.inputs:
            raise Refusal(f"{shown} is an input, or was written by this run")
        if os.path.islink(path) or not os.path.isfile(path):
            kind = "a link" if os.path.islink(path) else "no regular file"
            raise Refusal(f"{shown} is {kind}, and only regular files are replaced")

    def write(self, path: str, content: Content, like: str | None = None) -> str | None:
        """Returns the hidden file, or None in a dry run. A new file takes its mode from `like`."""
        disk.check_space(path, content.size)
        self.discard(path)
        if self.is_dry:
            return None
        self.add_folder(os.path.dirname(path))
        with atomic.Pending(self._place(path)) as pending:
            if like and not os.path.exists(path):
                shutil.copymode(like, pending.temporary)
            for written in disk.copy(content, pending.stream):
                if self.progress:
                    self.progress(path, written, content.size)
            pending.sync()
            pending.inherit()
            hidden = self.staged[path] = pending.hand_over()
        return hidden

    def link(self, path: str, target: str) -> None:
        if not self.is_dry:
            self.add_folder(os.path.dirname(path))
            hidden = self.staged[path] = moving.hidden_beside(self._place(path))
            os.symlink(target, hidden)

    def discard(self, path: str) -> None:
        if hidden := self.staged.pop(path, None):
            moving.remove(hidden)

    def retire(self, path: str) -> None:
        """For a file that ckptdoctor once wrote, and that the new ones supersede."""
        self.claim(path, path)
        if path not in self.obsolete:
            self.obsolete.append(path)

    def _fill_new_folders(self) -> None:
        for path, hidden in list(self.staged.items()):
            if (place := self._place(path)) != path:
                moving.move(hidden, place)
                del self.staged[path]

    def commit(self, keep: Keeper | None = None) -> None:
        if self.is_dry or not (self.staged or self.new_folders or self.obsolete):
            self.made_parents.clear()
            return
        self._fill_new_folders()
        old = [path for path in (*self.obsolete, *self.staged) if os.path.lexists(path)]
        new = [Move(hidden, path) for path, hidden in self.staged.items()]
        with contextlib.ExitStack() as stack:
            if old or new:
                stack.enter_context(moving.exclusive(self.folder))
            self.watch.check()
            if keep:
                for path in (*self.obsolete, *self.staged):
                    stack.enter_context(keep(path))
                self.watch.check(is_backed_up=True)
            # A new folder beside replaced files is their backup, so it comes first, and stays.
            for path, hidden in self.new_folders.items():
                moving.move(hidden, path)
                atomic.sync_folder(os.path.dirname(path))
            if old or new:
                moving.swap(self.folder, old, new)
        self.made_parents.clear()
