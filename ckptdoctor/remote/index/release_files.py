"""The files of one release. Each is fetched when it is first read, and then kept."""

import contextlib
import functools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ckptdoctor.model.source import File, Memory, Source
from ckptdoctor.remote import urls
from ckptdoctor.remote.index import Cause, IndexFailure, downloads, reading, sdists, wheels
from ckptdoctor.remote.index.listings import Listing, local_path
from ckptdoctor.remote.index.releases import ListedFile
from ckptdoctor.remote.index.store import Store
from ckptdoctor.remote.index.wheels import LARGEST_MEMBER, Member

LARGEST_GAP = 1 << 14  # between members that are fetched in one request
LARGEST_REQUEST = 8 << 20
_BUILT_FROM = (".pyx", ".c", ".cc", ".cpp", ".cu", ".rs", ".f", ".f90", ".proto", ".py.in")
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA|PKG-INFO")


class Metadata(NamedTuple):
    requirements: tuple[Requirement, ...]  # An sdist may leave these to its build, and list none.
    requires_python: str | None


def _requirements(lines: Iterable[str]) -> Iterator[Requirement]:
    for line in lines:
        with contextlib.suppress(InvalidRequirement):
            # Old releases write `torch>=1.8.*`, which uv reads without the star.
            requirement = Requirement(re.sub(r"([<>]=?\s*[\d.]+)\.\*", r"\1", line))
            requirement.name = canonicalize_name(requirement.name)
            yield requirement


class ReleaseFiles:
    """Paths are those under site-packages. Whatever can't be fetched raises IndexFailure."""

    def __init__(self, listing: Listing, version: str, file: ListedFile) -> None:
        self.distribution, self.version, self.file = listing.distribution, version, file
        self._listing = listing
        key = listing.index.address, file.name, file.sha256 or ""
        is_local = listing.index.is_local and urls.scheme(listing.links()[file.name].url) == "file"
        self._store = Store(self.distribution, None if is_local else key)
        self._archive: Source | None = None
        self._failure: IndexFailure | None = None
        self._contents: dict[str, bytes] = {}
        self._size = file.size
        self._unread: list[str] = []  # the files of an sdist that are no text
        self._members = self._load_members()
        self.names = frozenset((*self._members, *self._unread))

    def __str__(self) -> str:
        return f"{self.distribution} {self.version}"

    @contextlib.contextmanager
    def _fetching(self) -> Iterator[None]:
        """After one failure, nothing more is fetched of this release."""
        if self._failure:
            raise IndexFailure(self._failure.cause, str(self._failure))
        try:
            with reading(str(self)):
                yield
        except IndexFailure as failure:
            self._failure = failure
            if failure.cause is Cause.BROKEN:  # the file may have been replaced under its name
                self._store.discard("members")
            raise

    def _open(self) -> Source:
        if self._archive is None and (whole := self._store.get("whole")) is not None:
            self._archive = Memory(whole)
        if self._archive is not None:
            return self._archive
        link, connection = self._listing.links().get(self.file.name), self._listing.connection
        if link is None:
            raise IndexFailure(Cause.MISSING, "the index no longer lists its file")
        is_local = urls.scheme(link.url) == "file"
        if is_local and self.file.is_wheel:
            return File.open(local_path(link.url))  # each time, as workers can't share an offset
        if not is_local:
            connection.announce(self.distribution, link.url)
        if self.file.is_wheel:
            keep = functools.partial(self._store.put, "whole")
            self._archive = downloads.open_wheel(connection, link.url, self._size, keep)
            return self._archive
        if is_local:
            sdist: Source = File.open(local_path(link.url))
        else:
            sdist = downloads.download_sdist(connection, link.url)
        whole, self._unread = sdists.as_wheel(sdist, self.file.name.endswith(".zip"))
        self._store.put("whole", whole)
        self._archive = Memory(whole)
        return self._archive

    def _load_members(self) -> dict[str, Member]:
        if stored := self._store.get_json("members"):
            self._size, self._unread, listed = stored
            return {path: Member(*fields) for path, fields in listed.items()}
        self._store.discard("whole")  # it may be what was broken
        with self._fetching():
            archive = self._open()
            members = wheels.members_of(archive)
        self._store.put_json("members", [archive.size, self._unread, members])
        return members

    @functools.cached_property
    def _folders(self) -> dict[str, set[str]]:
        folders: dict[str, set[str]] = {}
        for path in self.names:
            while path:
                path, _, name = path.rpartition("/")
                folders.setdefault(path, set()).add(name)
        return folders

    @functools.cached_property
    def needs_build(self) -> bool:
        """Whether it is an sdist with source from which modules are compiled or generated."""
        return not self.file.is_wheel and any(path.endswith(_BUILT_FROM) for path in self.names)

    def names_in(self, folder: str) -> frozenset[str]:
        """The files and folders directly in a folder; "" is the top."""
        return frozenset(self._folders.get(folder, ()))

    def packed_size(self, paths: Iterable[str]) -> int:
        """The bytes that reading these would fetch, with an empty cache."""
        return sum(m.end - m.start for m in map(self._members.get, paths) if m)

    def _entry(self, path: str) -> str:
        return f"file {self._members[path].crc} {path}"

    def _is_at_hand(self, path: str) -> bool:
        if path not in self._contents and (data := self._store.get(self._entry(path))) is not None:
            self._contents[path] = data
        return path in self._contents

    def _runs(self, paths: Iterable[str]) -> Iterator[list[str]]:
        """Groups members that lie close together."""
        run: list[str] = []
        for path in sorted(paths, key=self._members.__getitem__):
            member = self._members[path]
            if run and (
                member.start - self._members[run[-1]].end > LARGEST_GAP
                or member.end - self._members[run[0]].start > LARGEST_REQUEST
            ):
                yield run
                run = []
            run.append(path)
        if run:
            yield run

    def prefetch(self, paths: Iterable[str]) -> None:
        """Fetches files that are about to be read, with one request for all that are neighbours."""
        wanted = []
        for path in paths:
            member = self._members.get(path)
            if member and 0 < member.size <= LARGEST_MEMBER and not self._is_at_hand(path):
                wanted.append(path)
        for run in self._runs(wanted):
            start, end = self._members[run[0]].start, self._members[run[-1]].end
            with self._fetching():
                stored = self._open().read(start, end - start)
                for path in run:
                    member = self._members[path]
                    own = stored[member.start - start : member.end - start]
                    self._contents[path] = wheels.unpack(path, member, own)
                    self._store.put(self._entry(path), self._contents[path])

    def read(self, path: str, most: int = LARGEST_MEMBER) -> bytes | None:
        """None if there is no such file, if it is too large, or if it is no text in an sdist."""
        member = self._members.get(path)
        if member is None or member.size > min(most, LARGEST_MEMBER):
            return None
        self.prefetch([path])
        return self._contents[path] if member.size else b""

    @functools.cached_property
    def metadata(self) -> Metadata:
        from email.parser import HeaderParser

        path = min(filter(_METADATA.fullmatch, self.names), default="")
        if (text := self.read(path)) is None:
            raise IndexFailure(Cause.BROKEN, f"{self} can't be read: it has no metadata")
        fields = HeaderParser().parsestr(text.decode(errors="replace"))
        python = fields.get("Requires-Python") or self.file.requires_python
        return Metadata(tuple(_requirements(fields.get_all("Requires-Dist", ()))), python)
