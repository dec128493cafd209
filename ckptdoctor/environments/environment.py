"""An environment that loads files, and a target, which stands for one or several."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ckptdoctor.environments.finder import ModulePath, package_in
from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.knowledge.versions import Release, Version, numbers
from ckptdoctor.remote.index import IndexFailure

if TYPE_CHECKING:
    from ckptdoctor.environments.declared_sources import DeclaredSources

SYSTEMS = ("linux", "macos", "windows")
MARKER_VALUES = {
    "linux": {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"},
    "macos": {"sys_platform": "darwin", "platform_system": "Darwin", "os_name": "posix"},
    "windows": {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt"},
}


@dataclass(frozen=True)
class Installation:
    """Where a real interpreter finds its modules."""

    interpreter: str
    path: tuple[str, ...]
    editable: tuple[tuple[str, str], ...] = ()  # top-level modules that a finder maps to a place
    has_import_hooks: bool = False  # finders that may supply any other module
    variables: frozenset[str] = frozenset()  # the TORCH_FORCE_* variables that are on

    def folders_for(self, top: str) -> list[ModulePath]:
        """Those in which a top-level module is looked for."""
        for module, place in self.editable:
            if module == top:
                package = place.removesuffix("__init__.py").rstrip("/\\")
                return [ModulePath(package[: max(package.rfind("/"), package.rfind("\\"))])]
        return [ModulePath.from_search_path(entry) for entry in self.path]


@dataclass(frozen=True)
class UnreadPin:
    """An entry of a declared target that doesn't say which version it installs."""

    name: str  # of the package or, if the entry has none, of its folder or repository
    where: str
    is_named: bool = True  # whether `name` is that of a package


@dataclass(frozen=True, eq=False)
class Environment:
    python: Profile
    torch: Profile | None
    numpy: Profile | None
    os: str
    # How many devices of a kind there are; None if that can't be told. Asking may be slow.
    devices: Callable[[str], int | None] = field(repr=False)
    # Versions by canonical distribution name. A declared one without a pin has "".
    libraries: Callable[[], Mapping[str, str]] = field(repr=False)
    installation: Installation | None = None  # None: it is declared
    memory: Callable[[], int | None] = field(default=lambda: None, repr=False)  # in bytes
    unread_pins: tuple[UnreadPin, ...] = field(default=(), repr=False)
    declared: "DeclaredSources | None" = field(default=None, repr=False)

    def version_of(self, library: str) -> Version | None:
        """None if it is not there, and empty if it is declared without a pin."""
        version = self.libraries().get(library)
        return None if version is None else numbers(version)

    def release_of(self, library: str) -> Release | None:
        """None unless it is there, in one known release."""
        return Release(library, self.libraries()[library]) if self.version_of(library) else None

    def declares(self, top: str) -> bool:
        """Whether a declared distribution should provide this module. Nothing is fetched."""
        return self.declared is not None and bool(self.declared.providers(top))

    def gets(self, distribution: str) -> bool:
        """Whether it is installed, declared, or required by a declared, well-known library."""
        if distribution in self.libraries():
            return True
        return self.declared is not None and self.declared.is_required(distribution)

    def package(self, name: str) -> ModulePath | None:
        """The folder of a top-level package, installed or declared. `why_no_package` explains None.

        For a declared one this asks the index, so try a measured table first. Reading one of its
        files may raise IndexFailure, which ends a check, and makes the verdict unknown.
        """
        if self.installation:
            return package_in(name, self.installation.folders_for(name))
        if self.declared is None or not self.declares(name):
            return None
        try:
            return package_in(name, [self.declared.root(name)])
        except IndexFailure as failure:
            self.note_failure(failure)
            return None

    def why_no_package(self, name: str) -> str:
        try:
            if self.declared:
                self.declared.root(name)
        except IndexFailure as failure:
            return str(failure)
        return f"the source of {name} is not at hand"

    def note_failure(self, failure: IndexFailure) -> None:
        """Whoever catches one says so here, and the case can then not be said to load."""
        if self.declared:
            self.declared.note_failure(str(failure))

    def has_unread_pin(self, package: str) -> bool:
        return any(pin.is_named and pin.name == package for pin in self.unread_pins)

    def __str__(self) -> str:
        return f"{self.torch} on {self.python}" if self.torch else f"{self.python} without torch"


@dataclass(frozen=True)
class Variant:
    environment: Environment
    depends_on: str | None = None  # how it fills what the target leaves open
    is_neighbour: bool = False  # it stands in for a release that was not measured


@dataclass(frozen=True, eq=False)
class Target:
    """The worst verdict among the variants counts."""

    label: str
    variants: tuple[Variant, ...]

    @property
    def environment(self) -> Environment:
        """The most typical variant."""
        return self.variants[0].environment
