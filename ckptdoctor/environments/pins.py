"""What a target says about one package, and the versions that follow from all that it says."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from ckptdoctor.environments import version_ranges
from ckptdoctor.environments.environment import UnreadPin
from ckptdoctor.environments.version_ranges import ANY, VersionSet
from ckptdoctor.model.errors import UsageError
from ckptdoctor.runtime import wording

# Every declared environment has these, whether or not the target names them.
MEASURED = ("torch", "python", "numpy")
SETTINGS = ("os", "device", "gpus")
CONDA_NAMES = {"pytorch": "torch", "pytorch-cpu": "torch", "pytorch-gpu": "torch"}
LONGEST_QUOTE = 100
TomlTable = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Pin:
    name: str
    where: str  # the file and the line, for messages
    versions: VersionSet = ANY
    marker: Marker | None = None
    is_unread: bool = False  # It installs one version, but doesn't say which.
    is_constraint: bool = False  # It limits the package, but doesn't install it.
    is_choice: bool = False  # Only one of the package's choices has to hold.
    conda_name: str | None = None  # the package that conda installs; None for pip


@dataclass(frozen=True)
class Setting:
    name: str
    where: str
    value: str


@dataclass(frozen=True)
class Include:
    path: str  # relative to the file that includes it
    where: str
    is_constraint: bool = False


Declaration = Pin | Setting | UnreadPin


class Contradiction(UsageError):
    """No version satisfies all the pins of a package."""


def package_name(text: str) -> str:
    name = canonicalize_name(text).strip("-")  # conda has names such as _libgcc_mutex.
    return CONDA_NAMES.get(name, name)


def unreadable(text: str, where: str) -> UsageError:
    quoted = text if len(text) <= LONGEST_QUOTE else text[:LONGEST_QUOTE] + "..."
    hint = "write it like torch==1.4.0 or torch>=2.1,<2.9"
    return UsageError(f"{where}: can't read {quoted!a}; {hint}")


def check_name(name: str, where: str) -> None:
    # `torch-1.4.0` is a valid name, but it is a pin that has lost its `==`.
    has_version = re.match(r"(py)?(torch|python|numpy)[-_]?v?\d+\.\d", name, re.IGNORECASE)
    if has_version or not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise unreadable(name, where)


def _common(pins: Sequence[Pin]) -> VersionSet:
    sets = [pin.versions for pin in pins if not pin.is_choice]
    if choices := [pin.versions for pin in pins if pin.is_choice]:
        sets.append(version_ranges.union(choices))
    if common := version_ranges.intersection(sets):
        return common
    limiting = [pin for pin in pins if pin.versions != ANY]
    listed = [f"{version_ranges.spell(pin.versions)} ({pin.where})" for pin in limiting]
    raise Contradiction(f"the pins of {pins[0].name} contradict each other: {wording.some(listed)}")


def allowed_versions(pins: Iterable[Pin]) -> VersionSet:
    """Returns what the pins of one package allow, or raises Contradiction."""
    by_installer: dict[str | None, list[Pin]] = {}
    for pin in pins:
        by_installer.setdefault(pin.conda_name, []).append(pin)
    allowed = {installer: _common(some) for installer, some in by_installer.items()}
    common = version_ranges.intersection(allowed.values())
    # pip runs after conda, and replaces a package that doesn't suit it.
    pip_pins = by_installer.get(None, [])
    if pip_pins and (not common or any(pin.is_unread for pin in pip_pins)):
        return allowed[None]
    # To conda, typing-extensions and typing_extensions are two packages, which may differ.
    return common or version_ranges.union(allowed.values())
