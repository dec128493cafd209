"""What is particular to the files of joblib, pandas and numpy, and to torch's other formats."""

from dataclasses import dataclass
from typing import NamedTuple

from ckptdoctor.model.call import (
    DISTRIBUTED_LOAD,
    EXPORT_LOAD,
    JOBLIB_LOAD,
    NUMPY_LOAD,
)
from ckptdoctor.model.facts import Damage, Facts, Global, Record

# Files inside another that its loader hands to a further one: the distinct ones, each with the
# first place that holds it.
Parts = tuple[tuple[str, Facts], ...]


@dataclass(frozen=True)
class PickleRecord(Record):
    """A plain pickle that is meant for another loader than `pickle.load`."""

    loader: str

    def native_loader(self) -> str:
        return self.loader


@dataclass(frozen=True)
class JoblibRecord(Record):
    """A pickle with the bytes of arrays between its opcodes."""

    wrapper: Global  # the class that stands for an array
    is_padded: bool = False
    has_matrix: bool = False

    def native_loader(self) -> str:
        return JOBLIB_LOAD


class ArrayShape(NamedTuple):
    """An array of a .npy or .npz file, as far as releases of numpy tell arrays apart."""

    version: int
    header_length: int
    axes: int
    codes: frozenset[str]  # such as `f8` or `M8`
    pickle: Facts | None = None  # of an array of objects


@dataclass(frozen=True)
class NumpyRecord(Record):
    is_archive: bool = False
    arrays: tuple[tuple[str | None, ArrayShape], ...] = ()  # distinct, with the first member
    damage: tuple[Damage, ...] = ()  # in members, which are read only when they are asked for

    def native_loader(self) -> str:
        return NUMPY_LOAD


@dataclass(frozen=True)
class ExportRecord(Record):
    layout: str | None = None  # flat, pickled weights or raw weights; None: it can't be told
    schema: tuple[int, ...] = ()
    archive_version: str = "0"
    operators: frozenset[tuple[str, str]] = frozenset()  # namespace and name
    devices: frozenset[str] = frozenset()  # of raw weights
    parts: Parts = ()
    unchecked: str | None = None  # what it holds that is not read here

    def native_loader(self) -> str:
        return EXPORT_LOAD


@dataclass(frozen=True)
class DistributedRecord(Record):
    metadata: Facts | None = None
    parts: Parts = ()
    transforms: tuple[str, ...] = ()  # such as compression, under which nothing is checked

    def native_loader(self) -> str:
        return DISTRIBUTED_LOAD
