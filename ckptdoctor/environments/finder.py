"""Finds a module's file as the import system would, without importing anything."""

import functools
import os
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ckptdoctor.remote.index.release_files import ReleaseFiles

LARGEST_SOURCE = 20_000_000
COMPILED = (".so", ".pyd", ".pyc", ".dylib")
LIBRARY_FOLDERS = ("site-packages", "dist-packages")


@functools.cache
def _zipped(archive: str) -> frozenset[str]:
    import zipfile

    try:
        with zipfile.ZipFile(archive) as opened:
            return frozenset(opened.namelist())
    except (OSError, zipfile.BadZipFile):
        return frozenset()


class ModulePath(NamedTuple):
    """A file or folder, which may lie inside a zip, or in a release on the package index."""

    path: str
    archive: str | None = None
    release: "ReleaseFiles | None" = None

    @classmethod
    def from_search_path(cls, entry: str) -> "ModulePath":
        return cls("", entry) if os.path.isfile(entry) else cls(entry)

    def __str__(self) -> str:
        if self.release:
            return f"{self.release} ({self.path})" if self.path else str(self.release)
        return os.path.join(self.archive, self.path) if self.archive else self.path

    @property
    def is_in_library(self) -> bool:
        """Whether it is part of a release, as opposed to being the user's own code."""
        steps = re.split(r"[\\/]", str(self))
        return self.release is not None or any(step in LIBRARY_FOLDERS for step in steps)

    def child(self, *names: str) -> "ModulePath":
        if self.archive or self.release:
            return self._replace(path="/".join((self.path, *names)).lstrip("/"))
        return ModulePath(os.path.join(self.path, *names))

    @property
    def parent(self) -> "ModulePath":
        return self._replace(path=os.path.dirname(self.path))

    def names(self) -> frozenset[str]:
        if self.release:
            return self.release.names_in(self.path)
        if self.archive:
            prefix = f"{self.path}/".lstrip("/")
            inside = (name for name in _zipped(self.archive) if name.startswith(prefix))
            return frozenset(name[len(prefix) :].partition("/")[0] for name in inside)
        try:
            return frozenset(os.listdir(self.path))
        except (OSError, ValueError):
            return frozenset()

    def read(self, most: int = LARGEST_SOURCE) -> bytes | None:
        """None if it is missing or too large. Raises IndexFailure if it can't be fetched."""
        if self.release:
            return self.release.read(self.path, most)
        if self.archive:
            import zipfile

            try:
                with zipfile.ZipFile(self.archive) as opened, opened.open(self.path) as member:
                    data = member.read(most + 1)
            except (OSError, KeyError, zipfile.BadZipFile):
                return None
        elif os.path.isfile(self.path):
            try:
                with open(self.path, "rb") as stream:
                    data = stream.read(most + 1)
            except OSError:
                return None
        else:
            return None
        return data if len(data) <= most else None


class Module(NamedTuple):
    name: str
    source: ModulePath | None = None
    compiled: ModulePath | None = None
    stub: ModulePath | None = None
    folders: tuple[ModulePath, ...] = ()  # where its submodules are, if it is a package

    @property
    def is_namespace(self) -> bool:
        return self.source is None and self.compiled is None


class Finder:
    def __init__(self, allows_namespaces: bool) -> None:
        self.allows_namespaces = allows_namespaces
        self.names = functools.cache(ModulePath.names)

    def _file(
        self, name: str, folder: ModulePath, stem: str, inner: Iterable[ModulePath]
    ) -> Module | None:
        names = self.names(folder)
        source, stub = (stem + suffix for suffix in (".py", ".pyi"))
        built = (n for n in names if n.endswith(COMPILED) and n.partition(".")[0] == stem)
        compiled = None if source in names else min(built, default=None)
        if source not in names and compiled is None:
            return None
        return Module(
            name,
            folder.child(source) if source in names else None,
            folder.child(compiled) if compiled else None,
            folder.child(stub) if stub in names else None,
            tuple(inner),
        )

    def find(self, name: str, folders: Sequence[ModulePath]) -> Module | None:
        """The module of a dotted name, in the folders of its parent or of the search path."""
        stem, portions = name.rpartition(".")[2], []
        for folder in folders:
            if stem in self.names(folder):
                package = folder.child(stem)
                if found := self._file(name, package, "__init__", [package]):
                    return found
                portions += [package] if self.names(package) else []
            if found := self._file(name, folder, stem, []):
                return found
        if portions and self.allows_namespaces:
            return Module(name, folders=tuple(portions))
        return None


def package_in(name: str, folders: Sequence[ModulePath]) -> ModulePath | None:
    """The folder of a top-level package that has an `__init__`."""
    module = Finder(allows_namespaces=False).find(name, folders)
    return module.folders[0] if module and module.folders else None
