"""What all files and folders of libraries have in common. Each library adds its own record."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, ClassVar, NamedTuple

from ckptdoctor.model.facts import Record
from ckptdoctor.model.fixes import LibraryFix


class FlawKind(Enum):
    CUT = "cut"
    CUT_SILENTLY = "cut silently"  # what is left reads without an error
    CORRUPT = "corrupt"
    POINTER = "pointer"
    MISSING = "missing"
    LINK = "link"
    LEFTOVER = "leftover"
    LIMIT = "limit"
    EXTRA = "extra"  # reading it takes a package that this tool's environment lacks


class Flaw(NamedTuple):
    """A defect that doesn't depend on the library's release."""

    fault: FlawKind
    member: str  # a path inside the folder, with forward slashes; empty for the thing itself
    what: str
    is_needed: bool = True  # False: the load itself doesn't read it, but later work does


class Refused(Enum):
    """Which releases of a library are known to refuse a wrong field, from most to fewest."""

    BY_ALL = 1  # no reader finds the data without this field
    BY_MEASURED = 2
    PERHAPS = 3


class JsonStrictness(NamedTuple):
    """The library that reads a JSON file, and what is known of its releases."""

    library: str
    refuses_from: tuple[int, ...]  # the oldest release that was seen to refuse wrong fields
    # A field's key path, what was found there, and the first release that accepts that.
    accepts: tuple[tuple[str, str, tuple[int, ...]], ...] = ()


class WrongField(NamedTuple):
    """A field that is absent or has the wrong type, in JSON that is whole."""

    reader: JsonStrictness
    key_path: str  # empty for the whole content
    found: str  # such as "null" or "absent"
    expected: str
    refused: Refused
    member: str = ""


class TrialLoad(NamedTuple):
    """How `--verify` really loads a file or folder. Without a loader, only its parts are loaded."""

    loaders: tuple[str, ...] = ()  # the first one that exists gets the path
    options: tuple[tuple[str, object], ...] = ()
    needs: str | None = None  # a library without which the load is left out
    script: str | None = None  # its function `load` gets the path and the loader's name instead


class Settings(NamedTuple):
    """Some settings of a file in one spelling. A library's `diffing.settings` yields these."""

    member: str
    values: Mapping[str, Any]
    neutral: Collection[str] = ()  # the names of those that mean the same when they are left out


@dataclass(frozen=True)
class LibraryRecord(Record):
    label: str
    loader: str
    flaws: tuple[Flaw, ...] = ()
    wrong_fields: tuple[WrongField, ...] = field(default=(), kw_only=True)
    trial: TrialLoad | None = field(default=None, kw_only=True)  # None: the declared Loader

    # Files of these suffixes hold its data, and `cache --fix` may set one aside by itself.
    data_suffixes: ClassVar[tuple[str, ...]] = ()
    names_files_beside_it: ClassVar[bool] = False  # where it is a file, and not a folder

    def native_loader(self) -> str:
        return self.loader

    def title(self) -> str:
        return self.label

    def is_read_by(self, loader: str) -> bool:
        return loader == self.loader

    def files_beside(self) -> tuple[str, ...]:
        """The files that a file is of no use without, by their paths from its folder."""
        return ()

    def found_at(self, path: str) -> "LibraryRecord":
        """For a file that was read from a Source: the record, once those files are checked."""
        return self

    def all_flaws(self) -> tuple[Flaw, ...]:
        """Also those that matter only to some releases."""
        return self.flaws

    def loaded_weight_files(self) -> tuple[str, ...]:
        """The members that a current release reads as a model's weights."""
        return ()

    def state_files(self) -> tuple[str, ...]:
        """The other members that hold tensors, such as an optimizer's state."""
        return ()

    def fixes_after_cast(self, casts: tuple[tuple[str, str], ...]) -> tuple[LibraryFix, ...]:
        """What `--cast` has to change in a folder's own files."""
        return ()
