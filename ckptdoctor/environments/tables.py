"""The text form of measured data: one file per package and table.

    releases<TAB>1.0.1 1.1.0 ...
    [section]
    key<TAB>value<TAB>added..removed

A row holds from the release `added` up to, and without, `removed`, which is empty while the row
still holds. Sections are parsed when they are first asked for.
"""

import functools
import itertools
import os
import re
from collections.abc import Iterator, Mapping

FOLDER = os.path.join(os.path.dirname(__file__), "profiles")
Sections = Mapping[str, Mapping[str, str]]


@functools.cache
def numbers(version: str) -> tuple[int, ...]:
    """`(2, 13, 0)` for `2.13.0+cpu`; empty for text that is no version."""
    found = re.match(r"\d{1,9}(\.\d{1,9})*", version)
    return tuple(map(int, found[0].split("."))) if found else ()


class Table:
    def __init__(self, text: str) -> None:
        self.text = text
        self.releases = tuple(text[: text.index("\n")].split()[1:])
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
def shipped(package: str, table: str) -> Table:
    with open(path_of(package, table), encoding="utf-8") as stream:
        return Table(stream.read())


def _lines(measured: Mapping[str, Sections]) -> Iterator[str]:
    releases = sorted(measured, key=numbers)
    yield "releases\t" + " ".join(releases)
    for section in sorted({name for sections in measured.values() for name in sections}):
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


def render(measured: Mapping[str, Sections]) -> str:
    """The text of a table, from what was measured in each release."""
    return "".join(line + "\n" for line in _lines(measured))
