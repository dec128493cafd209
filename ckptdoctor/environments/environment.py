"""An environment that loads files, and a target, which stands for one or several."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.knowledge.versions import Release, Version, numbers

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

    def version_of(self, library: str) -> Version | None:
        """None if it is not there, and empty if it is declared without a pin."""
        version = self.libraries().get(library)
        return None if version is None else numbers(version)

    def release_of(self, library: str) -> Release | None:
        """None unless it is there, in one known release."""
        return Release(library, self.libraries()[library]) if self.version_of(library) else None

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
