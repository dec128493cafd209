"""What a file is, with no reference to any release.

Two Facts are equal when they would get the same verdict everywhere, so counts, offsets and
summaries take no part in comparisons. That lets similar files share one survey of releases.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import ClassVar, NamedTuple, TypeAlias, TypeVar

Shape = TypeVar("Shape")


@dataclass(frozen=True)
class Footprint:
    objects: int = 0  # bytes of Python objects, with those that the unpickler keeps until it ends
    memoized: int = 0  # entries in the unpickler's memo


class Format(str, Enum):
    """The formats that the core's rules speak of. Another format has a name of its own."""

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

    def __str__(self) -> str:
        return self.value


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


@dataclass(frozen=True)
class Literal:
    text: str  # as Python spells it


@dataclass(frozen=True)
class Held:
    """Another saved object."""

    index: int  # in `PickleFacts.objects`


@dataclass(frozen=True)
class OwnMethod:
    """A bound method of the object itself, such as a replaced `forward`."""

    name: str


@dataclass(frozen=True)
class Opaque:
    """A tensor, or any other value of which only this is known: it is not None."""


SavedValue: TypeAlias = Literal | Held | OwnMethod | Opaque
OPAQUE = Opaque()


class SavedObject(NamedTuple):
    """Objects that are alike are listed once, and each comes after those that it holds."""

    cls: Global
    attributes: tuple[tuple[str, SavedValue], ...]  # with parameters, buffers and submodules
    layers: tuple[str, ...] | None = None  # the names of its submodules; None: it is no module
    weights: tuple[str, ...] = ()  # its parameters, and the submodules that have some
    is_in_model: bool = False  # it is a module, or one holds it. Other objects' values are opaque


@dataclass(frozen=True)
class PickleFacts:
    protocol: int
    opcodes: tuple[tuple[str, Use], ...] = ()
    names: tuple[tuple[Global, Use], ...] = ()
    spellings: tuple[tuple[Global, Global], ...] = ()  # names stored in their Python 2 spelling
    calls: tuple[tuple[CallShape, Use], ...] = ()
    forms: tuple[tuple[str, Use], ...] = ()  # see formats/value_forms.py
    modules: tuple[tuple[ModuleShape, Use], ...] = ()
    objects: tuple[SavedObject, ...] = ()  # see formats/object_table.py
    methods: tuple[tuple[Global, str], ...] = ()  # bound ones, by the class of their object
    size: int = field(default=0, compare=False)
    footprint: Footprint = field(default=Footprint(), compare=False)

    @property
    def names_torch(self) -> bool:
        return any(name.package == "torch" for name, _ in self.names)

    shapes: tuple[tuple[Hashable, Use], ...] = ()  # what libraries say of their objects

    def shapes_of(self, kind: type[Shape]) -> list[tuple[Shape, Use]]:
        return [(shape, use) for shape, use in self.shapes if isinstance(shape, kind)]


@dataclass(frozen=True)
class TensorSummary:
    count: int = 0
    bytes: int = 0
    dtypes: tuple[tuple[str, int], ...] = ()


class DamageKind(str, Enum):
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
    harm: DamageKind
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

    has_unread_values: ClassVar[bool] = False  # it may hold numbers in a form that is not read

    def native_loader(self) -> str | None:
        """The call that such a file is meant for, where the format alone doesn't say."""
        return None

    def title(self) -> str | None:
        """What a report calls such a file, where the format alone doesn't say."""
        return None

    def saved_by(self) -> tuple[tuple[str, str], ...]:
        """The distributions that its settings name as their writers, with the versions."""
        return ()

    def is_partly_unread(self) -> bool:
        """Whether a load would run something that was not looked into."""
        return False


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


@dataclass(frozen=True)
class OtherRecord(Record):
    name: str
    loader: str

    has_unread_values = True

    def native_loader(self) -> str:
        return self.loader

    def title(self) -> str:
        return self.name


class TensorHeader(NamedTuple):
    key: str
    dtype: str | None  # None: the value is no tensor
    shape: tuple[int, ...]


class Part(NamedTuple):
    """A file in another or in a folder, which the loader of the whole hands to a further one."""

    member: str | None  # empty for what another library reads from the same folder
    facts: "Facts"
    is_storage: bool = False  # `pickle.dump` stores each of torch's storages as a whole file
    headers: tuple[TensorHeader, ...] | None = None  # of a model's weights


@dataclass(frozen=True)
class Facts:
    format: str
    size: int = field(compare=False)
    record: Record | None = None
    pickle: PickleFacts | None = None
    devices: tuple[tuple[str, Use], ...] = ()
    parts: tuple[Part, ...] = ()
    wrappers: tuple[Wrapper, ...] = ()  # outermost first; the rest describes what is inside
    damage: tuple[Damage, ...] = ()
    prefixes: tuple[tuple[str, str], ...] = ()  # key path of a state_dict, and its keys' prefix
    versions: tuple[tuple[str, str], ...] = ()  # library versions stored in the file
    tensors: TensorSummary = field(default=TensorSummary(), compare=False)
    trailing_bytes: int = 0
    is_sampled: bool = False  # only its ends were read, as reading between them is slow

    @property
    def nested(self) -> tuple["Facts", ...]:
        """The distinct torch files that are stored inside the pickle."""
        return tuple(part.facts for part in self.parts if part.is_storage)

    def with_parts(self) -> Iterator["Facts"]:
        yield self
        for part in self.parts:
            yield from part.facts.with_parts()
