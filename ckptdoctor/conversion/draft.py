"""The output of one job while it is put together, member by member.

A member is a path under the source's folder. A single file is a folder's only member.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from ckptdoctor.conversion import disk, moving
from ckptdoctor.conversion.publishing import Publication
from ckptdoctor.conversion.watching import is_ours
from ckptdoctor.formats import detect
from ckptdoctor.model import naming, tree
from ckptdoctor.model.assembly import Content
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.source import File, Source
from ckptdoctor.runtime import atomic


@dataclass
class Listing:
    files: list[str] = field(default_factory=list)  # a link to a file counts as that file
    links: list[str] = field(default_factory=list)  # that lead nowhere, or to a folder in here
    folders: list[str] = field(default_factory=list)


def _only_leads_to(folder: str, left_out: Collection[str]) -> bool:
    """Whether a folder is one of those, or was made only to hold one."""
    if folder in left_out:
        return True
    if not any(tree.is_within(each, folder) for each in left_out):
        return False
    names = tree.names_in(folder)
    return len(names) == 1 and _only_leads_to(os.path.join(folder, names[0]), left_out)


def list_members(top: str, left_out: Collection[str] = ()) -> Listing:
    """All that a copy of a folder needs. `left_out` has real paths of folders."""
    listing, real_top = Listing(), os.path.realpath(top)
    for folder in tree.walk(top, follow_links=True):
        if folder.error:
            raise folder.unreadable()
        if folder.is_repeated:
            raise Refusal(f"links lead to {os.path.realpath(folder.path)} twice")
        if naming.JOURNAL in folder.names:
            raise Refusal(f"a change of {folder.path} was interrupted; convert that folder first")
        inner = []
        for entry in folder.folders:
            real, member = os.path.realpath(entry.path), os.path.join(folder.relative, entry.name)
            is_near = tree.is_within(real, real_top) or tree.is_within(real_top, real)
            if entry.is_symlink() and is_near:
                listing.links.append(member)
            elif not is_ours(entry.name) and not _only_leads_to(real, left_out):
                listing.folders.append(member)
                inner.append(entry)
        folder.folders = inner
        for entry in folder.files:
            if not is_ours(entry.name):
                kind = listing.files if os.path.exists(entry.path) else listing.links
                kind.append(os.path.join(folder.relative, entry.name))
    return listing


def _show(file: str, place: str) -> None:
    """Makes a file readable under another name. On Windows, symbolic links take a privilege."""
    os.makedirs(os.path.dirname(place), exist_ok=True)
    if os.name != "nt":
        os.symlink(os.path.realpath(file), place)
        return
    try:
        os.link(os.path.realpath(file), place)
    except OSError:
        shutil.copyfile(file, place)


def _under(member: str, prefix: str) -> str | None:
    """A member's path inside another, which is empty for that one itself."""
    if not prefix or member == prefix:
        return member.removeprefix(prefix)
    return member[len(prefix) + 1 :] if member.startswith(prefix + os.sep) else None


@dataclass(eq=False)
class Draft:
    source: str  # a folder, as the user spells it
    output: str  # likewise
    place: str  # the real path of the output
    listing: Listing
    publication: Publication
    is_in_place: bool = False
    force: bool = False
    is_folder: bool = False  # False: the other files of both folders are no concern
    names: dict[str, str] = field(default_factory=dict)  # of members that the output renames
    # By name in the output: a file that has the new content. A dry run may have none.
    ready: dict[str, str | None] = field(default_factory=dict)
    written: dict[str, int] = field(default_factory=dict)  # sizes of those not in the output yet

    def source_of(self, member: str) -> str:
        return os.path.join(self.source, member) if member else self.source

    def name_of(self, member: str) -> str:
        return self.names.get(member, member)

    def output_of(self, member: str) -> str:
        name = self.name_of(member)
        return os.path.join(self.output, name) if name else self.output

    def place_of(self, name: str) -> str:
        return os.path.join(self.place, name)

    def members_under(self, prefix: str) -> list[str]:
        inside = (_under(member, prefix) for member in self.listing.files)
        return [member for member in inside if member is not None]

    def size_under(self, member: str) -> int | None:
        """The bytes that will be written for a member; None if nothing will."""
        name = self.name_of(member)
        sizes = [n for each, n in self.written.items() if _under(each, name) is not None]
        return sum(sizes) if sizes else None

    def put(self, name: str, content: Content, like: str | None = None) -> bool:
        """Returns False if the output has that content already."""
        place, shown = self.place_of(name), os.path.join(self.output, name)
        if not os.path.isdir(place):
            self.publication.watch.add(place)
        if disk.holds(place, content):
            self.ready[name] = place
            return False
        is_own = self.is_in_place and name in self.listing.files
        self.publication.claim(place, shown, is_source=is_own)
        if is_own and naming.is_named_by_hash(place):
            raise Refusal(f"{shown} is named after its hash, so it must stay as it is; use -o")
        if os.path.lexists(place) and not is_own and not self.force:
            raise Refusal(f"{shown} exists, and differs; --force replaces it")
        self.ready[name] = self.publication.write(place, content, like if self.is_folder else None)
        self.written[name] = content.size
        return True

    def check_written(self, name: str, content: Source) -> None:
        """Reads a checkpoint back from the disk."""
        if hidden := self.ready[name]:
            with File.open(hidden) as file:
                if damage := detect.read(disk.Written(file, content)).facts.damage:
                    raise Refusal(f"{name} came out damaged: {damage[0].what}")

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """If the block fails, the draft is again as it was before."""
        names, earlier = dict(self.names), set(self.ready)
        try:
            yield
        except Exception:
            self.names = names
            for name in self.ready.keys() - earlier:
                self.publication.discard(self.place_of(name))
                self.written.pop(name, None)
                del self.ready[name]
            raise

    def _carry(self, member: str) -> None:
        """Copies, and never links: libraries overwrite their files, which would change both."""
        name, path = self.name_of(member), self.source_of(member)
        if name not in self.ready:
            with File.open(path) as file:
                if self.put(name, file, path) and (hidden := self.ready[name]):
                    shutil.copystat(path, hidden)

    def take_along(self, member: str, names: Iterable[str]) -> None:
        """Gives a file's output the files that it names, by their paths from its folder."""
        for name in names:
            if tree.leads_out(name):
                if self.is_in_place:
                    continue
                raise Refusal(f"it needs {name}, which lies outside its folder and can't go along")
            beside = os.path.join(os.path.dirname(member), os.path.normpath(name))
            if os.path.normcase(beside) in map(os.path.normcase, (member, self.name_of(member))):
                raise Refusal(f"it needs {name}, so its output can't have that name")
            if beside not in self.listing.files:
                self.listing.files.append(beside)
                self.publication.watch.add(self.source_of(beside))
            if not self.is_in_place:
                self._carry(beside)

    def carry_the_rest(self) -> None:
        for member in self.listing.folders:
            self.publication.add_folder(self.place_of(member))
        for member in self.listing.files:
            self._carry(member)
        for member in self.listing.links:
            place, target = self.place_of(member), os.readlink(self.source_of(member))
            if not (os.path.islink(place) and os.readlink(place) == target):
                if os.path.lexists(place):
                    raise Refusal(f"{self.output_of(member)} is in the way of a link")
                self.publication.link(place, target)
                self.written[member] = 0

    def others(self) -> list[str]:
        """The files that lie beside ours in the output's folders, and are not ours."""
        if not self.is_folder or self.is_in_place:
            return []
        ours = {*map(self.name_of, self.listing.files), *self.listing.links, *self.ready}
        ours |= set(self.listing.folders)
        found = []
        for inner in ("", *self.listing.folders):
            names = next(tree.walk(self.place_of(inner))).names
            found += [os.path.join(inner, name) for name in sorted(names) if not is_ours(name)]
        return [name for name in found if name not in ours]

    def _files_of_view(self) -> dict[str, str]:
        files = {name: self.place_of(name) for name in self.others()}
        files = {name: path for name, path in files.items() if os.path.isfile(path)}
        files |= {self.name_of(member): self.source_of(member) for member in self.listing.files}
        return files | {name: path for name, path in self.ready.items() if path}

    @contextlib.contextmanager
    def view(self, member: str, name: str) -> Iterator[str]:
        """The path of a member as it will be, called `name`, for readers that take a path."""
        parent = tempfile.gettempdir()
        if os.name == "nt":  # a hard link must lie on the same drive
            parent = self.place
            while not os.path.isdir(parent):
                parent = os.path.dirname(parent)
        top = os.path.join(parent, atomic.temporary_name("view"))
        os.mkdir(top)
        try:
            own = self.name_of(member)
            is_file = member in self.listing.files
            prefix = os.path.dirname(own) if is_file else own
            folder = top if is_file else os.path.join(top, name)
            for inner in filter(None, (_under(each, prefix) for each in self.listing.folders)):
                os.makedirs(os.path.join(folder, inner), exist_ok=True)
            for each, file in self._files_of_view().items():
                shown = name if each == own else _under(each, prefix)
                if shown and (each == own or not is_file or shown != name):
                    _show(file, os.path.join(folder, shown))
            yield os.path.join(top, name)
        finally:
            with contextlib.suppress(OSError):
                moving.remove(top)
