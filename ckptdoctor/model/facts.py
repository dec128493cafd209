"""What a file is, with no reference to any release.

Two Facts are equal when they would get the same verdict everywhere, so counts, offsets and
summaries take no part in comparisons. That lets similar files share one survey of releases.
"""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from ckptdoctor.model.footprint import Footprint


class Format(str, Enum):
    ZIP = "zip"
    LEGACY = "legacy"
    TAR = "tar"
    PICKLE = "pickle"
    TORCHSCRIPT = "torchscript"
    SAFETENSORS = "safetensors"
    NUMPY = "numpy"  # .npy or .npz
    EXPORT = "pt2"
    FOLDER = "folder"  # files that belong together; the record says how
    OTHER = "other"  # a healthy file of a format that is only named
    NONE = "none"  # not a checkpoint at all


class Global(NamedTuple):
    """A name that a pickle imports, spelled as in Python 3."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"

    @classmethod
    def parse(cls, path: str) -> "Global":
        module, _, name = path.rpartition(".")
        return cls(module, name)

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]


@dataclass(frozen=True, slots=True)
class Use:
    """How often something occurs in the pickle, and where first."""

    count: int = field(default=1, compare=False)
    offset: int | None = field(default=None, compare=False)


class CallShape(NamedTuple):
    callee: Global | None  # None: the result of another call
    new: bool  # through `__new__`, which skips `__init__`
    arguments: int | None  # None: not a literal tuple
    state: str | None  # `dict`, `slots` or `other`
    items: bool
    appends: bool


class ModuleShape(NamedTuple):
    """A pickled `nn.Module`: its attributes, and the source text of those with simple values."""

    cls: Global
    attributes: frozenset[str]
    settings: frozenset[tuple[str, str]]


class CodeShape(NamedTuple):
    """Code objects that dill or cloudpickle stored in one way."""

    by_dill: bool
    arguments: int  # of `CodeType`, which differ between Pythons
    traits: frozenset[str]  # see formats/bytecode.py
    instructions: frozenset[tuple[int, int]]  # opcodes, and the cache entries that follow them


@dataclass(frozen=True)
class PickleFacts:
    protocol: int
    opcodes: tuple[tuple[str, Use], ...] = ()
    names: tuple[tuple[Global, Use], ...] = ()
    spellings: tuple[tuple[Global, Global], ...] = ()  # names stored in their Python 2 spelling
    calls: tuple[tuple[CallShape, Use], ...] = ()
    forms: tuple[tuple[str, Use], ...] = ()  # see formats/value_forms.py
    modules: tuple[tuple[ModuleShape, Use], ...] = ()
    size: int = field(default=0, compare=False)
    footprint: Footprint = field(default=Footprint(), compare=False)
    estimators: tuple[tuple[ModuleShape, Use], ...] = ()  # objects of scikit-learn's classes
    code: tuple[tuple[CodeShape, Use], ...] = ()


@dataclass(frozen=True)
class TensorSummary:
    count: int = 0
    bytes: int = 0
    dtypes: tuple[tuple[str, int], ...] = ()


class Harm(str, Enum):
    TRUNCATED = "truncated"
    SAVE_DIED = "save-died"
    MEMBER_MISSING = "member-missing"
    CORRUPT = "corrupt"
    CHECKSUM = "checksum-mismatch"
    LINE_ENDS = "line-ends"
    LIMIT = "limit-exceeded"
    OPAQUE = "opaque-pickle"


@dataclass(frozen=True)
class Damage:
    harm: Harm
    what: str
    member: str | None = None
    missing_bytes: int | None = None
    whole: tuple[str, ...] = ()  # key paths of the tensors that survive
    lost: tuple[str, ...] = ()
    repairable: bool = False  # every value is still in the file


@dataclass(frozen=True)
class Wrapper:
    kind: str  # gzip, bzip2, xz, zip, tar, folder or crlf
    member: str | None = None
    has_others: bool = False  # the archive holds other files too, besides a file manager's litter
    is_alone: bool = True  # it has no other member of any kind


@dataclass(frozen=True)
class Record:
    """What is particular to one format. A check declares the kind of record that it reads."""

    def native_loader(self) -> str | None:
        """The call that such a file is meant for, where the format alone doesn't say."""
        return None


@dataclass(frozen=True)
class ZipRecord(Record):
    version: int | None
    version_member: str | None = "version"
    storage_folder: str | None = None
    big_endian: bool = False
    deflated: bool = False
    misplaced: str | None = None  # why torch won't find its members
    stray: str | None = None  # a member outside the archive's folder
    records: tuple[tuple[str, str], ...] = ()  # bookkeeping members, as evidence of the writer
    root: str = field(default="", compare=False)


class OperatorCall(NamedTuple):
    namespace: str
    name: str
    arguments: int
    keywords: frozenset[str]


@dataclass(frozen=True)
class ScriptRecord(ZipRecord):
    constructs: frozenset[str] = frozenset()
    operators: frozenset[OperatorCall] = frozenset()
    custom_classes: frozenset[str] = frozenset()
    unparsed: str | None = None  # a code member that could not be analysed


@dataclass(frozen=True)
class SafetensorsRecord(Record):
    dtypes: tuple[str, ...]  # as the header spells them
    metadata: tuple[tuple[str, str], ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class ImpostorRecord(Record):
    """Something that stands where a checkpoint should be."""

    kind: str  # lfs, annex, dvc, html, api, empty, zeros, bundle, text or unknown
    detail: str | None = None
    expected_size: int | None = None


@dataclass(frozen=True)
class OtherRecord(Record):
    name: str
    loader: str

    def native_loader(self) -> str:
        return self.loader


@dataclass(frozen=True)
class Facts:
    format: Format
    size: int = field(compare=False)
    record: Record | None = None
    pickle: PickleFacts | None = None
    devices: tuple[tuple[str, Use], ...] = ()
    nested: tuple["Facts", ...] = ()  # the distinct torch files stored inside the pickle
    wrappers: tuple[Wrapper, ...] = ()  # outermost first; the rest describes what is inside
    damage: tuple[Damage, ...] = ()
    prefixes: tuple[tuple[str, str], ...] = ()  # key path of a state_dict, and its keys' prefix
    versions: tuple[tuple[str, str], ...] = ()  # library versions stored in the file
    tensors: TensorSummary = field(default=TensorSummary(), compare=False)
    trailing_bytes: int = 0
    is_sampled: bool = False  # only its ends were read, as reading between them is slow
