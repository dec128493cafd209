"""What an index lists for a distribution, and which of a release's files suits a reader."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

SDIST_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".zip")
PLATFORMS = {"linux": r"(many|musl)?linux", "macos": r"macosx", "windows": r"win"}
Python = tuple[int, ...]  # such as (3, 11)


@functools.cache
def _interpreters(python: Python) -> frozenset[tuple[str, str]]:
    """The pairs of interpreter and ABI in the tags that this CPython installs."""
    name = f"cp{python[0]}{python[1]}"
    own = tags.cpython_tags(python[:2], [name, f"{name}m", f"{name}mu"], ["any"])
    pure = tags.compatible_tags(python[:2], name, ["any"])
    return frozenset((tag.interpreter, tag.abi) for tag in (*own, *pure))


@functools.lru_cache(1 << 16)
def _tags_in(wheel: str) -> frozenset[tags.Tag]:
    return parse_wheel_filename(wheel)[3]


class ListedFile(NamedTuple):
    name: str
    size: int | None
    requires_python: str | None
    uploaded: str | None  # in ISO 8601
    is_yanked: bool
    sha256: str | None
    position: int = 0  # of its index in the configuration

    @property
    def is_wheel(self) -> bool:
        return self.name.endswith(".whl")

    @property
    def tags(self) -> frozenset[tags.Tag]:
        return _tags_in(self.name) if self.is_wheel else frozenset()

    def allows(self, python: Python) -> bool:
        """By its Requires-Python. A minor release stands for its first and its latest patch."""
        try:
            allowed = SpecifierSet(self.requires_python or "")
        except InvalidSpecifier:
            return True  # as pip has it
        patches = python[2:3] or (0, 99)
        return any(f"{python[0]}.{python[1]}.{patch}" in allowed for patch in patches)

    def is_for_python(self, python: Python) -> bool:
        return any((tag.interpreter, tag.abi) in _interpreters(python) for tag in self.tags)

    def is_for_system(self, system: str) -> bool:
        return any(re.match(f"any$|{PLATFORMS[system]}", tag.platform) for tag in self.tags)


class ListedRelease(NamedTuple):
    version: Version
    files: tuple[ListedFile, ...]

    @property
    def is_yanked(self) -> bool:
        return all(file.is_yanked for file in self.files)

    @property
    def uploaded(self) -> str | None:
        return min((file.uploaded for file in self.files if file.uploaded), default=None)

    def allows(self, python: Python) -> bool:
        return any(file.allows(python) for file in self.files)

    def has_wheel_for(self, python: Python, system: str) -> bool:
        suiting = (f for f in self.files if f.is_for_python(python) and f.is_for_system(system))
        return any(file.allows(python) for file in suiting)

    def file_for(self, python: Python | None, system: str) -> ListedFile:
        """The wheel that suits, else any other wheel, else the sdist."""

        def rank(file: ListedFile) -> tuple[bool, ...]:
            is_usual = bool(re.search(r"(manylinux.*x86_64|amd64|macosx.*)\.whl$", file.name))
            is_for_python = python is not None and file.is_for_python(python)
            suits = file.is_for_system(system), is_for_python
            return file.is_wheel, *suits, not file.is_yanked, is_usual

        return max(self.files, key=rank)


def version_in(file_name: str, distribution: str) -> Version | None:
    """None unless it is the name of a wheel or an sdist of this distribution."""
    try:
        if file_name.endswith(".whl"):
            name, version, _, _ = parse_wheel_filename(file_name)
            return version if name == distribution else None
        for suffix in filter(file_name.endswith, SDIST_SUFFIXES):
            stem = file_name.removesuffix(suffix)
            for dash in re.finditer("-", stem):
                if canonicalize_name(stem[: dash.start()]) == distribution:
                    return Version(stem[dash.end() :])
    except ValueError:
        pass
    return None


def grouped(files: Sequence[ListedFile], distribution: str) -> list[ListedRelease]:
    """Oldest first. A plain folder says nothing about a file, which another index may describe."""
    by_version: dict[Version, list[ListedFile]] = {}
    described = {file.name: file for file in files if file.uploaded or file.requires_python}
    for file in files:
        if version := version_in(file.name, distribution):
            if not (file.uploaded or file.requires_python) and (twin := described.get(file.name)):
                file = file._replace(uploaded=twin.uploaded, requires_python=twin.requires_python)
            by_version.setdefault(version, []).append(file)
    return [ListedRelease(version, tuple(by_version[version])) for version in sorted(by_version)]


def matching(releases: Sequence[ListedRelease], version: str) -> ListedRelease | None:
    """The release of this version or, failing that, one that differs only in its local part."""
    try:
        wanted = Version(version)
    except InvalidVersion:
        return None
    public = Version(wanted.public)
    alike = [release for release in releases if Version(release.version.public) == public]
    return max(alike, key=lambda r: (r.version == wanted, r.version == public), default=None)
