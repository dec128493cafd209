"""The closed set of edits. Rules propose them, and `conversion` carries them out."""

from dataclasses import dataclass
from enum import Enum

from ckptdoctor.model.facts import Global


class Container(str, Enum):
    """What a conversion can write, in order of preference."""

    ZIP = "zip"
    LEGACY = "legacy"
    EARLY_ZIP = "early-zip"  # archive version 2, with the storages under tensors/
    PICKLE = "pickle"
    SAFETENSORS = "safetensors"


class Form(Enum):
    """A way to store a value that has an equal one. The text is its name in the measured tables."""

    DEVICE_TENSOR_FROM_CPU = "device tensor from cpu"
    DEVICE_TENSOR_FROM_NUMPY = "device tensor from numpy"
    FOREIGN_PATH = "foreign path"
    MODULE_SOURCE = "module source"
    NESTED_STORAGE = "nested storage"
    NUMPY_BUFFER = "numpy buffer"
    NUMPY_GENERATOR = "numpy generator"
    NUMPY_RANDOM_STATE = "numpy random state"
    QUANTIZED_FLAT = "quantized flat"
    QUANTIZED_PER_CHANNEL_TENSORS = "quantized per channel, tensors"
    QUANTIZED_PER_TENSOR = "quantized per tensor"
    SIZE_BY_NEW = "size by new"
    SPARSE_COO_WITH_FLAG = "sparse coo with flag"
    SPARSE_CSR = "sparse csr"
    SPARSE_CSR_FUNCTION = "sparse csr function"
    STORAGE_OF_CUDA_TYPE = "storage of cuda type"
    STORAGE_UNTYPED = "storage Untyped"
    SUBCLASS_ATTRIBUTES = "subclass attributes"
    SUBCLASS_V1 = "subclass v1"
    SUBCLASS_WITHOUT_STATE = "subclass without state"
    TENSOR_WITH_NEGATIVE_BIT = "tensor with negative bit"
    TORCH_FUNCTION = "torch function"
    TORCH_VERSION = "torch version"
    UNORDERED_LAYERS = "unordered layers"
    WRAPPED_HOOK = "wrapped hook"


@dataclass(frozen=True)
class Fix:
    """An edit, as data. One without fields needs no `@dataclass`, which slows the start."""


class Repack(Fix):
    """Write the same content afresh: unwrapped, in order, with a whole directory."""


@dataclass(frozen=True)
class ChangeContainer(Fix):
    accepted: frozenset[Container]


@dataclass(frozen=True)
class LowerProtocol(Fix):
    highest: int


class PlainOpcodes(Fix):
    """Use only the opcodes that `torch.save` itself writes at protocol 2."""


class DecodeStrings(Fix):
    """Turn Python 2 strings into text or bytes."""


@dataclass(frozen=True)
class Rename(Fix):
    old: Global
    new: Global


@dataclass(frozen=True)
class Rewrite(Fix):
    """Store every value of one form in another that gives the same value."""

    form: Form


IDENTITY_LAYER = "Identity()"  # as the value of a `SetAttribute`: a submodule that does nothing


@dataclass(frozen=True)
class SetAttribute(Fix):
    """Give objects of a class an attribute that they lack."""

    cls: Global
    attribute: str
    value: str | None  # a Python literal; None: it is computed from the other attributes


@dataclass(frozen=True)
class Retag(Fix):
    old: str
    new: str


class SwapBytes(Fix):
    """Turn big-endian storages into little-endian ones."""


class UseEquivalents(Fix):
    """Turn settings objects and numpy's numbers into plain values that are read in the same way."""


@dataclass(frozen=True)
class StoreNumber(Fix):
    """Store a number in place of the whole value, which only stands for that number."""

    number: float


class AddSafetensors(Fix):
    """Put a copy of a folder's weights beside them, in safetensors."""


class AddPickledWeights(Fix):
    """Put a copy of a folder's weights beside them, in torch's format."""


@dataclass(frozen=True)
class StripKeyPrefix(Fix):
    """Take a wrapper's prefix off every key of a folder's weights."""

    prefix: str


@dataclass(frozen=True)
class RenameKeys(Fix):
    """Give keys of a folder's weights the names that its library looks for."""

    pairs: tuple[tuple[str, str], ...]  # whole keys: the old one, and the new one


@dataclass(frozen=True)
class ConvertPart(Fix):
    """A file or folder inside has the fault, and its own conversion cures it."""

    member: str


@dataclass(frozen=True)
class FixPart(Fix):
    """Apply a fix to one part of a library's archive."""

    member: str
    fix: Fix


class LibraryFix(Fix):
    """An edit of a library's own files. The library defines the subclass, and applies it."""
