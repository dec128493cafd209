"""What one release of torch, numpy or Python has and accepts."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ckptdoctor.knowledge import intervals
from ckptdoctor.knowledge.intervals import Table
from ckptdoctor.knowledge.versions import numbers, spelled

# By package, a small table, whose header lists the measured releases.
_INDEX = {"torch": "loading", "numpy": "loading", "python": "names"}


@dataclass(frozen=True)
class Profile:
    package: str
    version: str  # as installed or declared
    measured: str  # the release whose measurements answer for it
    column: int
    table: Callable[[str], Table] = field(compare=False, repr=False)

    def __str__(self) -> str:
        return f"{'Python' if self.package == 'python' else self.package} {self.version}"

    def __hash__(self) -> int:
        return self.column

    @functools.cached_property
    def minor(self) -> tuple[int, ...]:
        return numbers(self.measured)[:2]

    @property
    def is_assumed(self) -> bool:
        return numbers(self.version)[:2] != self.minor

    def get(self, table: str, section: str, key: str) -> str | None:
        return self.table(table).get(self.column, section, key)

    def section(self, table: str, section: str) -> Mapping[str, str]:
        return self.table(table).section(self.column, section)

    def loading(self, section: str, key: str) -> str | None:
        return self.table("loading").get(self.column, section, key)

    def has(self, module: str, name: str) -> bool:
        return self.get("names", module, name) is not None


@functools.cache
def releases(package: str) -> tuple[Profile, ...]:
    """The measured releases, oldest first."""
    table = functools.cache(functools.partial(intervals.core_table, package))
    versions = table(_INDEX[package]).releases
    return tuple(Profile(package, v, v, column, table) for column, v in enumerate(versions))


@functools.cache
def around(package: str, version: str) -> tuple[Profile, ...]:
    """The profile of a version's minor release or, if there is none, those of its neighbours."""
    columns = intervals.core_table(package, _INDEX[package]).columns(numbers(version))
    chosen = [releases(package)[column] for column in columns]
    return tuple(Profile(package, version, p.measured, p.column, p.table) for p in chosen)


def from_measurement(
    package: str, version: str, measured: Mapping[str, intervals.Sections]
) -> Profile:
    """A profile from the collector's output."""
    table = functools.cache(lambda name: Table(intervals.render({version: measured[name]})))
    return Profile(package, version, version, 0, table)


def short(profile: Profile) -> str:
    return spelled(profile.minor)


def spans(package: str, holds: Callable[[Profile], object]) -> str:
    """The minor releases for which something holds, such as `1.4, 1.6 to 2.5`, or nothing."""
    known = releases(package)
    return intervals.spell_runs([short(each) for each in known], lambda n: holds(known[n]))
