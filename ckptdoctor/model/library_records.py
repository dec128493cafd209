"""What the files and folders of datasets, the hub, transformers and spaCy hold."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from ckptdoctor.model.facts import Facts, Record
from ckptdoctor.model.fixes import LibraryFix

SAVED = "datasets.load_from_disk"
BUILT = "datasets.load_dataset"
ARROW_FILE = "datasets.Dataset.from_file"


class Fault(Enum):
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
    """A fault that is one in every release."""

    fault: Fault
    member: str  # a path inside the folder, with forward slashes; empty for the thing itself
    what: str
    is_needed: bool = True  # False: the load itself doesn't read it, but later work does


@dataclass(frozen=True)
class LibraryRecord(Record):
    label: str
    loader: str
    flaws: tuple[Flaw, ...] = ()

    def native_loader(self) -> str:
        return self.loader


class Trait(Enum):
    """Something in a dataset's features or in a tokenizer that not every release reads alike."""

    OMITS_LENGTH = "a Sequence without its length"
    FIXED_LIST_OF_STRUCTS = "a List of dicts with a fixed length"
    SEQUENCE_OF_LISTS = "a Sequence of a dict of Sequences"
    PAIRS = "merges that are stored as pairs"
    UNJOINABLE = "a merge that one string can't spell, as when a token holds a space"
    IGNORES_MERGES = "the setting ignore_merges"
    UNIGRAM_BYTES = "byte_fallback in a Unigram model"
    NEW_METASPACE = "a Metaspace without add_prefix_space"
    FIRST_WORD_ONLY = "a Metaspace's prepend_scheme"
    UNSPLIT = "a Metaspace's split=false"


class Selection(NamedTuple):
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
    selection: Selection | None = None
    missing_shards: tuple[str, ...] = ()  # of `map` calls with `num_proc`


@dataclass(frozen=True)
class DatasetsRecord(LibraryRecord):
    datasets: tuple[Dataset, ...] = ()


class Tokenizer(NamedTuple):
    member: str
    steps: frozenset[tuple[str, str]]  # the section, such as `normalizer`, and the type
    traits: frozenset[Trait]


@dataclass(frozen=True)
class ModelRecord(LibraryRecord):
    """A model's folder, or its tokenizer or shard index alone."""

    model_type: str | None = None
    has_own_code: bool = False
    weights: tuple[tuple[str, Facts], ...] = ()  # the files that transformers prefers
    has_pickled_weights: bool = False  # whether or not it prefers them
    tokenizer: Tokenizer | None = None


class Function(NamedTuple):
    """A name that spaCy looks up in one of its registries."""

    registry: str
    name: str
    section: str


@dataclass(frozen=True)
class PipelineRecord(LibraryRecord):
    has_config: bool = False
    spacy_range: str | None = None
    requirements: tuple[str, ...] = ()
    functions: tuple[Function, ...] = ()
    package_code: tuple[str, ...] = ()  # Python files of the package around the pipeline


@dataclass(frozen=True)
class DocBinRecord(LibraryRecord):
    keys: frozenset[str] = frozenset()


@dataclass(frozen=True)
class LockRecord(LibraryRecord):
    steps: tuple[tuple[str, str | None], ...] = ()  # those with outputs, and the spaCy they name


class Edit(Enum):
    SPELL_LISTS = "spell lists"  # `List` as `Sequence` or `[...]`, and every length written out
    SPELL_STRUCTS = "spell structs"  # a `Sequence` of a dict as a dict of `Sequence`s
    DROP_INPUT_SHARDS = "drop input shards"  # a count of rows by input file, which no load uses
    RESET_FORMAT = "reset format"
    APPLY_SELECTION = "apply selection"
    JOIN_MERGES = "join merges"
    SPELL_METASPACE = "spell metaspace"
    ADD_SAFETENSORS = "add safetensors"


@dataclass(frozen=True)
class LibraryEdit(LibraryFix):
    edit: Edit
    member: str = ""
