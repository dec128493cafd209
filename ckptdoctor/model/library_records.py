"""What the files and folders of datasets, the hub, transformers and spaCy hold."""

from dataclasses import dataclass, field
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


class Refused(Enum):
    """Which releases of a library are known to refuse a wrong field, from most to fewest."""

    BY_ALL = 1  # no reader finds the data without this field
    BY_MEASURED = 2
    PERHAPS = 3


class WrongField(NamedTuple):
    """A field that is absent or has the wrong type, in JSON that is whole."""

    library: str  # the one that reads the file
    key_path: str  # empty for the whole content
    found: str  # such as "null" or "absent"
    expected: str
    refused: Refused
    member: str = ""


@dataclass(frozen=True)
class LibraryRecord(Record):
    label: str
    loader: str
    flaws: tuple[Flaw, ...] = ()
    wrong_fields: tuple[WrongField, ...] = field(default=(), kw_only=True)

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


class Weights(NamedTuple):
    """One weight file, or an index with its shards. Its faults matter only to who reads it."""

    name: str
    files: tuple[tuple[str, Facts], ...] = ()
    flaws: tuple[Flaw, ...] = ()
    wrong_fields: tuple[WrongField, ...] = ()
    is_sharded: bool = False
    with_empty_metadata: frozenset[str] = frozenset()  # `{}`, which differs from having none
    variant: str | None = None  # such as `fp16`
    is_outside: bool = False  # the name leads out of the folder, so the file was not read


@dataclass(frozen=True)
class ModelRecord(LibraryRecord):
    """A model's folder, or its tokenizer or shard index alone."""

    model_type: str | None = None
    architecture: str | None = None  # the class that saved it
    has_own_code: bool = False
    usual_weights: Weights | None = None  # what transformers finds by their file names
    named_weights: Weights | None = None  # what `transformers_weights` in the config names
    has_pickled_weights: bool = False  # whether or not transformers prefers them
    tokenizer: Tokenizer | None = None

    @property
    def weights(self) -> tuple[tuple[str, Facts], ...]:
        """The files that a current transformers reads."""
        chosen = self.named_weights or self.usual_weights
        return chosen.files if chosen else ()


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
