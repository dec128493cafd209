"""What is read from a dataset's folder, and the fixes for it."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from ckptdoctor.model.fixes import LibraryFix
from ckptdoctor.model.library_records import LibraryRecord


class Trait(Enum):
    """Something in the features that not every release reads alike."""

    OMITS_LENGTH = "a Sequence without its length"
    FIXED_LIST_OF_STRUCTS = "a List of dicts with a fixed length"
    SEQUENCE_OF_LISTS = "a Sequence of a dict of Sequences"


class RowSelection(NamedTuple):
    """The rows that an early `state.json` picks from its files, where it doesn't take them all."""

    stored: int
    selected: int
    by_indices: bool
    by_slices: bool


class Dataset(NamedTuple):
    member: str  # the split's folder, in a DatasetDict
    columns: tuple[str, ...] = ()
    feature_types: frozenset[str] = frozenset()
    dtypes: frozenset[str] = frozenset()
    traits: frozenset[Trait] = frozenset()
    pickled_columns: tuple[str, ...] = ()
    misdescribed: tuple[str, ...] = ()  # columns on which the JSON and the Arrow files disagree
    split_fields: frozenset[str] = frozenset()
    state_keys: frozenset[str] = frozenset()
    format_type: str | None = None
    format_columns: tuple[str, ...] | None = None
    outputs_all_columns: bool = False
    selection: RowSelection | None = None
    missing_shards: tuple[str, ...] = ()  # of `map` calls with `num_proc`


@dataclass(frozen=True)
class DatasetsRecord(LibraryRecord):
    datasets: tuple[Dataset, ...] = ()

    data_suffixes = (".arrow",)

    def is_partly_unread(self) -> bool:
        return any(dataset.pickled_columns for dataset in self.datasets)


class Edit(Enum):
    SPELL_LISTS = "spell lists"  # `List` as `Sequence` or `[...]`, and every length written out
    SPELL_STRUCTS = "spell structs"  # a `Sequence` of a dict as a dict of `Sequence`s
    DROP_INPUT_SHARDS = "drop input shards"  # a count of rows by input file, which no load uses
    RESET_FORMAT = "reset format"
    APPLY_SELECTION = "apply selection"


@dataclass(frozen=True)
class DatasetFix(LibraryFix):
    edit: Edit
    member: str = ""
