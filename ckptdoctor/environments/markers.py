"""Environment markers, judged by what a target allows and never by this machine."""

import itertools
import re
from collections.abc import Collection, Mapping

from packaging.markers import Marker

from ckptdoctor.environments import version_ranges
from ckptdoctor.environments.version_ranges import VersionSet
from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.knowledge.versions import numbers, spelled
from ckptdoctor.model.errors import UsageError

MOST_CASES = 100  # for one system and one Python
MACHINES = {
    "linux": ("x86_64", "aarch64"),
    "macos": ("arm64", "x86_64"),
    "windows": ("AMD64", "ARM64"),
}
# The profiles were measured in CPython, and no extra is asked for.
FIXED_VALUES = {
    "implementation_name": "cpython",
    "platform_python_implementation": "CPython",
    "extra": "",
}


def _compared_with(variable: str, markers: Collection[Marker]) -> list[str]:
    """Returns the values in those markers that test the variable. packaging doesn't list them."""
    comparison = rf'{variable} [^"]+ "([^"]*)"|"([^"]*)" (?:\S+|not in) {variable}'
    found = [match for marker in markers for match in re.findall(comparison, str(marker))]
    return sorted({right or left for right, left in found})


def _machines(system: str, markers: Collection[Marker]) -> list[str]:
    named = _compared_with("platform_machine", markers)
    if not named:
        return [MACHINES[system][0]]
    usual = set(itertools.chain.from_iterable(MACHINES.values()))
    rare = [machine for machine in named if machine not in usual and system == "linux"]
    return [*MACHINES[system], *rare]


def _free_values(variable: str, markers: Collection[Marker]) -> list[str]:
    """No target states a kernel's release, so it is tried above, at and below each comparison."""
    named = _compared_with(variable, markers)
    return ["99999", *named, "0"] if named else ["0"]


def _full_versions(python: Profile, allowed: VersionSet, markers: Collection[Marker]) -> list[str]:
    minor = numbers(python.version)[:2]
    prefix = spelled(minor)
    named = _compared_with("python_full_version", markers)
    patches = [
        text for text in named if numbers(text)[:2] == minor and version_ranges.parse_version(text)
    ]
    bounds = [edge for clauses in allowed for edge in version_ranges.edges(clauses)]
    candidates = [f"{prefix}.99", *patches, python.version, *bounds, f"{prefix}.0"]
    fitting = [
        version
        for version in dict.fromkeys(candidates)
        if numbers(version)[:2] == minor
        if any(version_ranges.contains(clauses, version) for clauses in allowed)
    ]
    return (fitting if patches else fitting[:1]) or [python.version]


def cases(
    markers: Collection[Marker], system: str, python: Profile, allowed: VersionSet
) -> list[dict[str, str]]:
    """Returns values for every marker variable but the system's name, the most typical first.

    There is one case for each way in which these markers can tell machines apart. `allowed` holds
    the versions of Python that the target allows.
    """
    choices = {
        "python_full_version": _full_versions(python, allowed, markers),
        "platform_machine": _machines(system, markers),
        "platform_release": _free_values("platform_release", markers),
        "platform_version": _free_values("platform_version", markers),
    }
    found = []
    for combination in itertools.product(*choices.values()):
        values = dict(zip(choices, combination, strict=True))
        values["implementation_version"] = values["python_full_version"]
        values["python_version"] = spelled(numbers(python.version)[:2])
        found.append(values | FIXED_VALUES)
        if len(found) > MOST_CASES:
            raise UsageError(f"the target's markers tell over {MOST_CASES} kinds of machine apart")
    return found


def holds(marker: Marker, values: Mapping[str, str], where: str) -> bool:
    try:
        return marker.evaluate(dict(values))
    except (ValueError, KeyError) as error:
        raise UsageError(f"{where}: can't decide the marker {marker}: {error}") from None
