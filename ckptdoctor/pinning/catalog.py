"""The releases that can be pinned: when each came, for which Pythons, and what it requires."""

import contextlib
import functools
import re
from collections.abc import Iterable
from datetime import date, timedelta

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ckptdoctor.knowledge import profile, support
from ckptdoctor.pinning.held import NUMPY, PYTHON, TORCH, Held
from ckptdoctor.remote.index import GetIndex
from ckptdoctor.remote.index.releases import ListedFile, ListedRelease, matching

LONGEST_CURRENT = timedelta(days=180)  # after which a release without a successor counts as old
_RARE_MACHINE = re.compile(r"aarch64|armv\d|ppc64|s390x|riscv|i686|win32|win_arm64|musllinux")
# torch had these pairs with a Python only on some systems. Source: its wheels on PyPI.
_RARE_BUILDS = (((1, 5), (2, 7)), ((1, 10), (3, 10)))


def _day(text: str | None) -> date | None:
    return date.fromisoformat(text[:10]) if text else None


class Catalog:
    """Without an index, it has only the measured releases of torch and numpy, and no dates."""

    def __init__(self, held: Held, index: GetIndex | None, stated_torch: Version | None) -> None:
        self.held, self.index, self.stated_torch = held, index, stated_torch
        self.versions = functools.cache(self._versions)
        self.requirements = functools.cache(self._requirements)
        self.current_until = functools.cache(self._current_until)
        self._wheels = functools.cache(self._find_wheels)
        self._listed = functools.cache(self._releases)

    def _releases(self, name: str) -> dict[Version, ListedRelease]:
        releases = self.index().releases(name) if self.index else []
        return {each.version: each for each in releases}

    def _find_wheels(self, name: str, version: Version, python: Version) -> list[ListedFile]:
        listed = self._listed(name)
        release = listed.get(version) or matching(list(listed.values()), str(version))
        wheels = []
        for file in release.files if release else ():
            if file.is_for_python(python.release) and file.is_for_system(self.held.system):
                if file.allows(python.release) and not _RARE_MACHINE.search(file.name):
                    wheels.append(file)
        return wheels

    def _from_tables(self, name: str, python: Version) -> list[Version]:
        found = set()
        for release in profile.releases(name):
            is_built = python.release in (each.minor for each in support.pythons(release))
            if is_built and not (name == TORCH and (release.minor, python.release) in _RARE_BUILDS):
                found.add(Version(release.version))
                stated = self.stated_torch
                if name == TORCH and stated and stated.release[:2] == release.minor:
                    found.add(min(stated, Version(release.version)))
        return sorted(found)

    def _from_index(self, name: str, python: Version) -> list[Version]:
        is_base = name in (TORCH, NUMPY)
        measured = {each.minor for each in profile.releases(name)} if is_base else None
        found = []
        for version, release in self._listed(name).items():
            is_plain = not (release.is_yanked or version.is_prerelease or version.local)
            if is_plain and (measured is None or version.release[:2] in measured):
                if self._wheels(name, version, python):
                    found.append(version)
        return found

    def _versions(self, name: str, python: Version) -> list[Version]:
        """Those that the user allows, and that have a wheel for this Python; oldest first."""
        if exact := self.held.exact(python, name):  # the user may have it from elsewhere
            is_elsewhere = not self._is_built_for(name, exact, python) and any(
                self._is_built_for(name, exact, other) for other in self.held.setups
            )
            return [] if is_elsewhere else [exact]
        found = self._from_index(name, python) if self.index else self._from_tables(name, python)
        return [version for version in found if self.held.allows(python, name, version)]

    def versions_for(
        self, name: str, python: Version, limits: Iterable[SpecifierSet]
    ) -> list[Version]:
        """Pre-releases count too, if a requirement names one."""
        found = self.versions(name, python)
        if self.held.exact(python, name) or not any(each.prereleases for each in limits):
            return found
        early = [
            v for v, each in self._listed(name).items() if v.is_prerelease and not each.is_yanked
        ]
        early = [v for v in early if self._wheels(name, v, python)]
        return sorted([*found, *(v for v in early if self.held.allows(python, name, v))])

    def _is_built_for(self, name: str, version: Version, python: Version) -> bool:
        if self.index:
            return bool(self._wheels(name, version, python))
        return any(v.release[:2] == version.release[:2] for v in self._from_tables(name, python))

    def all_versions(self, name: str) -> list[Version]:
        """For any Python that the user allows; oldest first."""
        if name == PYTHON:
            return sorted(self.held.setups)
        return sorted({v for python in self.held.setups for v in self.versions(name, python)})

    def series(self, name: str) -> list[Version]:
        """Those that are tried. Of torch and numpy, the last of a minor release stands for all."""
        versions = self.all_versions(name)
        if name in (TORCH, NUMPY):
            return sorted({version.release[:2]: version for version in versions}.values())
        return versions

    def uploaded(self, name: str, version: Version, python: Version) -> date | None:
        """The day from which it could be installed on this Python."""
        days = (_day(file.uploaded) for file in self._wheels(name, version, python))
        return min(filter(None, days), default=None)

    def came_before(self, name: str, version: Version, other: str, major: int) -> bool:
        """Whether a release is older than the first of another package's major release."""
        own = self._listed(name).get(version)
        days = [each.uploaded for v, each in self._listed(other).items() if v.major == major]
        first = min(filter(None, days), default=None)
        return bool(own and own.uploaded and first and own.uploaded < first)

    def _current_until(self, name: str, version: Version) -> date | None:
        """The day on which the next release came. None for the newest, or without dates."""
        listed = self._listed(name)
        own = _day(listed[version].uploaded) if version in listed else None
        later = [_day(r.uploaded) for v, r in listed.items() if v > version and not v.is_prerelease]
        if own is None or not any(later):
            return None
        return max(own, min(*filter(None, later), own + LONGEST_CURRENT))

    def allows_python(self, name: str, version: Version, python: Version) -> bool:
        """By the release's own metadata, as not every index repeats that on its pages."""
        if self.index is None or name in (TORCH, NUMPY):
            return True
        release = self.index().open(name, str(version), python.release, self.held.system)
        return release.file._replace(requires_python=release.metadata.requires_python).allows(
            python.release
        )

    def _requirements(self, name: str, version: Version, python: Version) -> list[Requirement]:
        """Those that hold without extras. torch and numpy have none that matter here."""
        if self.index is None or name in (TORCH, NUMPY):
            return []
        release = self.index().open(name, str(version), python.release, self.held.system)
        markers, found = {**self.held.setups[python].marker_values, "extra": ""}, []
        for requirement in release.metadata.requirements:
            with contextlib.suppress(ValueError, LookupError):  # a marker that has no meaning now
                if requirement.marker is None or requirement.marker.evaluate(markers):
                    found.append(requirement)
        return found
