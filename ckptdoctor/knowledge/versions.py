"""Versions as numbers, and a release of a library."""

import functools
import re
from typing import NamedTuple

Version = tuple[int, ...]


@functools.cache
def numbers(version: str) -> Version:
    """`(2, 13, 0)` for `2.13.0+cpu`; empty for text that is no version."""
    found = re.match(r"\d{1,9}(\.\d{1,9})*", version)
    return tuple(map(int, found[0].split("."))) if found else ()


class Release(NamedTuple):
    library: str
    version: str

    @property
    def numbers(self) -> Version:
        return (*numbers(self.version), 0, 0)[:3]

    def __str__(self) -> str:
        return f"{self.library} {self.version}"


def spelled(version: Version) -> str:
    return ".".join(map(str, version))
