"""The source of the libraries that a target declares, as the package index has it."""

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from ckptdoctor.environments import import_names, version_ranges
from ckptdoctor.environments.finder import ModulePath
from ckptdoctor.environments.version_ranges import VersionSet
from ckptdoctor.remote.index import Cause, GetIndex, IndexFailure

if TYPE_CHECKING:
    from ckptdoctor.remote.index.release_files import ReleaseFiles


@dataclass(eq=False)
class Trail:
    """What the checks of one case asked of the declared releases."""

    # For each distribution that was read, the oldest and the newest release that it may be.
    ends: dict[str, tuple[str, str]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)


@dataclass(eq=False)
class DeclaredSources:
    """Only a distribution that the target declares is ever looked up."""

    index: GetIndex
    versions: Mapping[str, VersionSet]  # by distribution
    unread: Collection[str]  # those that come from a folder or a URL, and not from the index
    python: tuple[int, ...]  # this and the system choose among the wheels of a release
    system: str
    takes_oldest: bool = False  # of the releases that a range allows; otherwise the newest
    _trails: list[Trail] = field(default_factory=list)
    _known_ends: dict[str, tuple[str, str]] = field(default_factory=dict)
    _roots: dict[str, ModulePath | IndexFailure] = field(default_factory=dict)

    @functools.cached_property
    def oldest(self) -> "DeclaredSources":
        return replace(self, takes_oldest=True, _roots={})

    def providers(self, top: str) -> list[str]:
        """The declared distributions that may have this top-level module."""
        return [name for name in import_names.candidates(top) if name in self.versions]

    def _ends(self, distribution: str) -> tuple[str, str]:
        if distribution in self.unread:
            raise IndexFailure(Cause.MISSING, f"the target gives no version for {distribution}")
        versions = self.versions[distribution]
        if exact := version_ranges.exact_version(versions):
            return exact, exact
        allowed = [
            release
            for release in self.index().releases(distribution)
            if any(version_ranges.contains(clauses, str(release.version)) for clauses in versions)
        ]
        if not allowed:
            wanted = distribution + version_ranges.spell(versions)
            raise IndexFailure(Cause.MISSING, f"the index has no release that fits {wanted}")
        # An installer takes any other only if it must.
        allowed = [each for each in allowed if not each.is_yanked] or allowed
        allowed = [each for each in allowed if not each.version.is_prerelease] or allowed
        allowed = [each for each in allowed if each.allows(self.python)] or allowed
        return str(allowed[0].version), str(allowed[-1].version)

    def _release(self, distribution: str) -> "ReleaseFiles":
        if distribution not in self._known_ends:
            self._known_ends[distribution] = self._ends(distribution)
        version = self._known_ends[distribution][0 if self.takes_oldest else 1]
        return self.index().open(distribution, version, self.python, self.system)

    def is_required(self, distribution: str) -> bool:
        """By one of the well-known libraries that are declared, without its extras."""
        for name in self.versions:
            if name in ("torch", "numpy") or not import_names.import_names(name):
                continue
            try:
                requirements = self._release(name).metadata.requirements
            except IndexFailure as failure:
                self.note_failure(str(failure))
                return True
            if any(
                each.name == distribution and "extra" not in str(each.marker)
                for each in requirements
            ):
                return True
        return False

    def _find_root(self, top: str) -> ModulePath:
        reason = f"the target doesn't declare {import_names.candidates(top)[0]}"
        for distribution in self.providers(top):
            release = self._release(distribution)
            root = ModulePath("", release=release)
            if any(name.partition(".")[0] == top for name in root.names()):
                return root
            reason = f"{release} holds no module {top}, though a requirement of it may"
        raise IndexFailure(Cause.MISSING, reason)

    def root(self, top: str) -> ModulePath:
        """What site-packages would hold of the release with this module. Raises IndexFailure."""
        if top not in self._roots:
            try:
                self._roots[top] = self._find_root(top)
            except IndexFailure as failure:
                self._roots[top] = failure
        root = self._roots[top]
        if isinstance(root, IndexFailure):
            raise IndexFailure(root.cause, str(root))
        self.note_use(top)
        return root

    @contextlib.contextmanager
    def watching(self) -> Iterator[Trail]:
        self._trails.append(trail := Trail())
        try:
            yield trail
        finally:
            self._trails.remove(trail)

    def note_use(self, top: str) -> None:
        """An answer rests on this module, if that is one which was read from a release."""
        root = self._roots.get(top)
        if isinstance(root, ModulePath) and root.release:
            name = root.release.distribution
            for trail in self._trails:
                trail.ends[name] = self._known_ends[name]

    def note_failure(self, reason: str) -> None:
        """A check went on without source that it asked for, so the case can't be said to load."""
        for trail in self._trails:
            if reason not in trail.failures:
                trail.failures.append(reason)
