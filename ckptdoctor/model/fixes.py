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


@dataclass(frozen=True)
class Fix:
    """An edit, as data."""


@dataclass(frozen=True)
class Repack(Fix):
    """Write the same content afresh: unwrapped, in order, with a whole directory."""


@dataclass(frozen=True)
class ChangeContainer(Fix):
    accepted: frozenset[Container]


@dataclass(frozen=True)
class LowerProtocol(Fix):
    highest: int


@dataclass(frozen=True)
class PlainOpcodes(Fix):
    """Use only the opcodes that `torch.save` itself writes at protocol 2."""


@dataclass(frozen=True)
class DecodeStrings(Fix):
    """Turn Python 2 strings into text or bytes."""


@dataclass(frozen=True)
class Rename(Fix):
    old: Global
    new: Global


@dataclass(frozen=True)
class Rewrite(Fix):
    """Store every value of one form in another that gives the same value."""

    form: str


@dataclass(frozen=True)
class SetAttribute(Fix):
    """Give modules of a class an attribute that they lack."""

    cls: Global
    attribute: str
    value: str | None  # a Python literal; None: it is computed from the other attributes


@dataclass(frozen=True)
class Retag(Fix):
    old: str
    new: str


@dataclass(frozen=True)
class SwapBytes(Fix):
    """Turn big-endian storages into little-endian ones."""


@dataclass(frozen=True)
class LibraryFix(Fix):
    """An edit of another library's file or folder, which has no pickle to rewrite."""
