"""The systems and Pythons that a target allows, each with the packages that it gets there."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ckptdoctor.environments import markers, pins, version_ranges
from ckptdoctor.environments.environment import MARKER_VALUES, UnreadPin
from ckptdoctor.environments.pins import MEASURED, Contradiction, Pin
from ckptdoctor.environments.version_ranges import ANY, Range, VersionSet
from ckptdoctor.knowledge import profile
from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.knowledge.versions import numbers
from ckptdoctor.model.errors import UsageError

OPEN_VARIABLES = ("python_full_version", "platform_machine", "platform_release", "platform_version")


@dataclass(frozen=True, eq=False)
class Selection:
    """What the pins come to, once their markers are decided."""

    versions: Mapping[str, VersionSet]
    releases: Mapping[str, list[Profile]]  # of torch, Python and numpy, oldest first
    libraries: Mapping[str, str]  # as in Environment
    unread: tuple[UnreadPin, ...]  # those of torch and numpy first


@dataclass(frozen=True, eq=False)
class Setup:
    system: str
    python: Profile
    marker_values: Mapping[str, str]
    selection: Selection

    def differences(self, other: "Setup") -> list[str]:
        """Returns the open parts of the target in which two setups differ."""
        parts = []
        if self.python != other.python:
            parts.append(str(self.python))
        if self.system != other.system:
            parts.append(f"os={self.system}")
        if parts:
            return parts
        return [v for v in OPEN_VARIABLES if self.marker_values[v] != other.marker_values[v]]


def _releases_in(package: str, clauses: Range) -> Sequence[Profile]:
    if version := version_ranges.pinned(clauses):
        return profile.around(package, version)
    known = profile.releases(package)
    tried = [*version_ranges.edges(clauses), *(f"{profile.short(each)}.0" for each in known)]
    tried += [each.version for each in known]
    columns = set()
    for version in tried:
        if version_ranges.contains(clauses, version):
            around = profile.around(package, version)
            columns |= {each.column for each in around if each.minor == numbers(version)[:2]}
    return [each for each in known if each.column in columns]


def _releases(package: str, versions: VersionSet) -> list[Profile]:
    found = [release for clauses in versions for release in _releases_in(package, clauses)]
    if not found:
        wanted, known = version_ranges.spell(versions), profile.spans(package, lambda _: True)
        raise UsageError(f"no {package} fits {wanted}; the measured ones are {known}")
    return sorted(dict.fromkeys(found), key=lambda release: release.column)


def _only_version(versions: VersionSet) -> str:
    found = {version_ranges.pinned(clauses) or "" for clauses in versions}
    return found.pop() if len(found) == 1 else ""


def _select(active: tuple[Pin, ...]) -> Selection:
    by_name: dict[str, list[Pin]] = {}
    for pin in active:
        by_name.setdefault(pin.name, []).append(pin)
    versions = {
        name: pins.allowed_versions(some)
        for name, some in by_name.items()
        if name in MEASURED or not all(pin.is_constraint for pin in some)
    }
    releases = {name: _releases(name, versions.get(name, ANY)) for name in MEASURED}
    libraries = {name: _only_version(allowed) for name, allowed in versions.items()}
    doubtful = [pin for pin in active if pin.is_unread and libraries.get(pin.name) == ""]
    doubtful.sort(key=lambda pin: pin.name not in MEASURED)
    unread = tuple(UnreadPin(pin.name, pin.where) for pin in doubtful)
    return Selection(versions, releases, libraries, unread)


def _cases(
    all_pins: Sequence[Pin], systems: Sequence[str]
) -> Iterator[tuple[str, Profile, dict[str, str], tuple[Pin, ...]]]:
    """Yields a system, a Python, the values of the markers there, and the pins that hold there."""
    python_pins = [pin for pin in all_pins if pin.name == "python" and pin.marker is None]
    allowed = pins.allowed_versions(python_pins)
    places = {pin.marker: pin.where for pin in reversed(all_pins) if pin.marker}
    for system in systems:
        for python in reversed(_releases("python", allowed)):
            for case in markers.cases(places, system, python, allowed):
                values = case | MARKER_VALUES[system]
                true = {m for m, where in places.items() if markers.holds(m, values, where)}
                active = tuple(pin for pin in all_pins if pin.marker is None or pin.marker in true)
                yield system, python, values, active


def setups_of(all_pins: Sequence[Pin], systems: Sequence[str]) -> list[Setup]:
    """Returns the setups in the order of `systems`, and within each the newest Python first.

    A target is not meant for a setup in which its pins can't be installed, or in which its markers
    leave out a torch that they install elsewhere.
    """
    select = functools.cache(_select)
    found, contradictions = [], []
    for system, python, values, active in _cases(all_pins, systems):
        try:
            selection = select(active)
        except Contradiction as error:
            contradictions.append(error)
            continue
        if any(python.minor == each.minor for each in selection.releases["python"]):
            found.append(Setup(system, python, values, selection))
    with_torch = [setup for setup in found if "torch" in setup.selection.versions]
    wants_torch = any(pin.name == "torch" for pin in all_pins)
    if contradictions and not (with_torch if wants_torch else found):
        raise contradictions[0]
    if not found:
        raise UsageError("the target's pins of python contradict their own markers")
    return with_torch or found
