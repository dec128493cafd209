"""Tells a folder that is one thing from a folder of separate files."""

from collections.abc import Callable, Collection

from ckptdoctor.caches import unpacked
from ckptdoctor.formats.graph import Reading


def reader_for(names: Collection[str]) -> Callable[[str], Reading] | None:
    """The reader of a folder with these entries, if they belong together."""
    return unpacked.read if unpacked.matches(names) else None
