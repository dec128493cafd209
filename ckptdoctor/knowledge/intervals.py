"""The text form of measured data, and its lookup by version.

    releases<TAB>1.0.1 1.1.0 ...
    [section]
    key<TAB>value<TAB>added..removed

A row holds from the release `added` up to, and without, `removed`, which is empty while the row
still holds. Under the heading `releases`, a measurement of 2.1.0 applies to every 2.1.x. Under
`patches`, it applies only to that version. Between two measured versions, only what both agree on
is known. A table that is written by hand names its source before its first section.
Sections are parsed when they are first asked for.
"""

import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from ckptdoctor.knowledge.versions import Version, numbers
from ckptdoctor.model.plugins import Library

FOLDER = os.path.join(os.path.dirname(__file__), "tables")
LIBRARY_TABLE = "measured.txt"
Sections = Mapping[str, Mapping[str, str]]


class Table:
    def __init__(self, text: str) -> None:
        self.text = text
        self.heading, *self.releases = text[: text.index("\n")].split()
        self.width = 3 if self.heading == "patches" else 2  # numbers that tell releases apart
        self.columns = functools.cache(self._columns)
        self.rows = functools.cache(self._rows)
        self.section = functools.cache(self._section)

    def _rows(self, section: str) -> dict[str, list[tuple[range, str]]]:
        start = self.text.find(f"\n[{section}]\n")
        if start < 0:
            return {}
        end = self.text.find("\n[", start + 1)
        index = {release: n for n, release in enumerate((*self.releases, ""))}
        rows: dict[str, list[tuple[range, str]]] = {}
        for line in self.text[start + 1 : end if end >= 0 else -1].split("\n")[1:]:
            key, value, interval = line.split("\t")
            added, _, removed = interval.partition("..")
            rows.setdefault(key, []).append((range(index[added], index[removed]), value))
        return rows

    def get(self, release: int, section: str, key: str) -> str | None:
        for span, value in self.rows(section).get(key, ()):
            if release in span:
                return value
        return None

    def _section(self, release: int, section: str) -> dict[str, str]:
        rows = self.rows(section).items()
        return {key: value for key, spans in rows for span, value in spans if release in span}

    def _columns(self, version: Version) -> tuple[int, ...]:
        """The release that answers for a version, or else its one or two neighbours."""
        known = [numbers(release) for release in self.releases]
        alike = [n for n, other in enumerate(known) if other[: self.width] == version[: self.width]]
        if alike:
            earlier = [n for n in alike if len(version) < 3 or known[n] <= version]
            return (earlier[-1] if earlier else alike[0],)
        later = sum(other < version for other in known)
        return tuple(n for n in (later - 1, later) if 0 <= n < len(known))

    def sections_at(self, version: Version, section: str) -> list[Mapping[str, str]]:
        """Those of the releases that stand for a version; none beyond the table's ends."""
        columns, width = self.columns(version), self.width
        if len(columns) == 1 and numbers(self.releases[columns[0]])[:width] != version[:width]:
            return []
        return [self.section(column, section) for column in columns]

    def value_at(self, version: Version, section: str, key: str) -> str | None:
        """None if it was not measured, or if the releases around this one disagree."""
        values = {rows.get(key) for rows in self.sections_at(version, section)}
        return values.pop() if len(values) == 1 else None

    def has_at(self, version: Version, section: str, key: str) -> bool | None:
        """None if that can't be told."""
        answers = {key in rows for rows in self.sections_at(version, section)}
        return answers.pop() if len(answers) == 1 else None

    def added(self, section: str) -> dict[str, Version]:
        """For each key, the first release that has it."""
        rows = self.rows(section).items()
        return {key: numbers(self.releases[spans[0][0].start]) for key, spans in rows}

    def sections(self) -> list[str]:
        return re.findall(r"^\[(.*)\]$", self.text, re.MULTILINE)

    def by_release(self) -> dict[str, Sections]:
        names = self.sections()
        return {
            release: {name: rows for name in names if (rows := self._section(n, name))}
            for n, release in enumerate(self.releases)
        }


def path_of(package: str, table: str) -> str:
    return os.path.join(FOLDER, f"{package}-{table}.txt")


@functools.cache
def _read(path: str) -> Table:
    with open(path, encoding="utf-8") as stream:
        return Table(stream.read())


def core_table(package: str, table: str) -> Table:
    return _read(path_of(package, table))


def library_table(library: Library, name: str = LIBRARY_TABLE) -> Table:
    return _read(os.path.join(library.folder, name))


def spell_runs(releases: Sequence[str], holds: Callable[[int], object]) -> str:
    """The releases at whose position something holds, such as `1.4, 1.6 to 2.5`, or nothing."""
    runs = []
    for is_true, run in itertools.groupby(range(len(releases)), lambda n: bool(holds(n))):
        if is_true:
            names = [releases[n] for n in run]
            runs.append(names[0] if names[0] == names[-1] else f"{names[0]} to {names[-1]}")
    return ", ".join(runs)


def _lines(measured: Mapping[str, Sections], heading: str) -> Iterator[str]:
    releases = sorted(measured, key=numbers)
    yield f"{heading}\t" + " ".join(releases)
    for section in sorted(
        {name for sections in measured.values() for name in sections if sections[name]}
    ):
        yield f"[{section}]"
        columns = [measured[release].get(section, {}) for release in releases]
        for key in sorted({key for column in columns for key in column}):
            first = 0
            for value, run in itertools.groupby(column.get(key) for column in columns):
                end = first + len(list(run))
                if value is not None:
                    removed = releases[end] if end < len(releases) else ""
                    yield f"{key}\t{' '.join(value.split())}\t{releases[first]}..{removed}"
                first = end


def render(measured: Mapping[str, Sections], heading: str = "releases") -> str:
    """The text of a table, from what was measured in each release."""
    return "".join(line + "\n" for line in _lines(measured, heading))
