"""What releases of other libraries have, from the tables that `tools/check_libraries.py` writes."""

import functools
import os
from collections.abc import Callable, Mapping

from ckptdoctor.environments.environment import Environment
from ckptdoctor.environments.tables import Table, numbers

FOLDER = os.path.join(os.path.dirname(__file__), "measured")
Version = tuple[int, ...]
# How many leading numbers of a version name a series whose pickles are alike.
_SERIES = {"dill": 3, "safetensors": 3}


@functools.cache
def table(distribution: str) -> Table:
    with open(os.path.join(FOLDER, f"{distribution}.txt"), encoding="utf-8") as stream:
        return Table(stream.read())


def version_in(environment: Environment, distribution: str) -> Version | None:
    """None if it is not there, and empty if it is declared without a pin."""
    version = environment.libraries().get(distribution)
    return None if version is None else numbers(version)


def spelled(version: Version) -> str:
    return ".".join(map(str, version))


@functools.cache
def _columns(distribution: str, version: Version) -> tuple[int, ...]:
    """The measured release that answers for a version, or the two around it."""
    known = [numbers(release) for release in table(distribution).releases]
    width = _SERIES.get(distribution, 2)
    if same := [n for n, other in enumerate(known) if other[:width] == version[:width]]:
        earlier = [n for n in same if len(version) < 3 or known[n] <= version]
        return (earlier[-1] if earlier else same[0],)
    later = sum(other < version for other in known)
    return (later - 1, later) if 0 < later < len(known) else ()


def sections(distribution: str, version: Version, section: str) -> list[Mapping[str, str]]:
    """Empty for a version outside the measured ones."""
    return [table(distribution).section(n, section) for n in _columns(distribution, version)]


def measured(distribution: str, version: Version, section: str, key: str) -> str | None:
    """None if it was not measured, or if the releases around this one disagree."""
    values = {rows.get(key) for rows in sections(distribution, version, section)}
    return values.pop() if len(values) == 1 else None


def spans(distribution: str, section: str, holds: Callable[[Mapping[str, str]], object]) -> str:
    """The measured releases for whose section something holds, such as `0.4.1 to 0.8.0`."""
    known = table(distribution)
    runs: list[list[str]] = [[]]
    for column, release in enumerate(known.releases):
        if holds(known.section(column, section)):
            runs[-1].append(release)
        elif runs[-1]:
            runs.append([])
    return ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else run[0] for run in runs if run)
