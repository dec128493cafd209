"""What a library says about its cache: where it is, what is in it, and what may be set aside."""

import functools
import os
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from ckptdoctor.model import plugins
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.findings import Finding
from ckptdoctor.model.library_records import Flaw


class EntryKind:
    """What the walk has found. A library's subclass overrides what `cache` does otherwise."""

    has_verdict = True
    why_not_read: str | None = None  # only `cache` lists such an entry
    is_the_users_own = False  # no library made it, so a pointer file may be meant to be one
    is_named_when_whole = False  # its library gives a file its name only when it is whole
    is_written_as_one = False  # one writer holds all of its files
    has_published_hashes = False

    def __init__(self, label: str, **settings: Any) -> None:
        self.label = label
        vars(self).update(settings)

    def call_options(self, loader: str | None, weights_only: bool | None) -> dict[str, Any]:
        """The options that differ from the user's, because its library makes the call."""
        return {}

    def is_as_published(self, entry: str, path: str) -> bool | None:
        """None if the cache has no hash for the file."""
        return None

    def changed_members(self, entry: str) -> Iterator[str]:
        """Those that differ from their published hashes."""
        return iter(())

    def part_to_set_aside(self, entry: str, path: str, flaw: Flaw | None) -> str | None:
        """What has to go with a damaged file, if its library makes no less than that again."""
        return None

    def files_behind(self, entry: str, path: str) -> list[str]:
        """A damaged file, and the others that hold or link to the same bytes."""
        return [path]

    def part_to_convert(self, path: str, errors: list[Finding]) -> str:
        return path


class Download(EntryKind):
    """One file that was fetched as a checkpoint, whatever its name."""

    is_named_when_whole = True

    def hash_in_name(self, name: str) -> str | None:
        return None

    def part_to_convert(self, path: str, errors: list[Finding]) -> str:
        raise Refusal("a download may be checked against its hash; `convert -o` makes a copy")


FILE = EntryKind("file", is_the_users_own=True)
FOLDER = EntryKind("folder", is_the_users_own=True)
INTERRUPTED = EntryKind("interrupted change")
LEFTOVER = EntryKind(
    "leftover", has_verdict=False, why_not_read="it is a write or download that has not ended"
)
UNCHECKED = EntryKind(
    "not checked",
    has_verdict=False,
    why_not_read="it holds raw downloads or code, and is searched only when it is named",
)


class Location(NamedTuple):
    label: str
    path: str


class Cache:
    """A library declares an instance of its own subclass. Folders are given by their real paths."""

    position = 9  # among the caches of a report
    own_folders: tuple[str, ...] = ()  # hidden ones that hold no model, and are not mentioned
    unfinished: re.Pattern[str] | None = None  # the names of what it is still writing

    def locations(self) -> Iterator[Location]:
        return iter(())

    def kind_of_folder(self, folder: str, names: Collection[str]) -> EntryKind | None:
        return None

    def kind_of_file(self, folder: str, name: str) -> EntryKind | None:
        """Of a checkpoint."""
        return None

    def uses_tempfile_in(self, folder: str, names: Collection[str]) -> bool:
        return False

    def hidden_leftovers(self, folder: str, names: Collection[str]) -> Iterator[str]:
        """Those in places that the walk doesn't enter. This folder is spelled as the user does."""
        return iter(())

    def locks_of(self, path: str) -> Iterator[str]:
        """The files that the library locks while it writes this one."""
        return iter(())

    def why_needed(self, path: str) -> str | None:
        """Why something that looks damaged or left over has to stay."""
        return None


@functools.cache
def all_caches() -> list[Cache]:
    return sorted(plugins.declared(Cache), key=lambda cache: cache.position)


def variable(*names: str) -> str | None:
    """The path in the first of some environment variables that is set."""
    value = next(filter(None, map(os.environ.get, names)), None)
    return value and os.path.expandvars(os.path.expanduser(value))


def general_folder() -> str:
    return variable("XDG_CACHE_HOME") or os.path.expanduser(os.path.join("~", ".cache"))


def on_this_machine() -> list[Location]:
    distinct: dict[str, Location] = {}
    for cache in all_caches():
        for location in cache.locations():
            if os.path.isdir(location.path):
                distinct.setdefault(os.path.realpath(location.path), location)
    return list(distinct.values())
