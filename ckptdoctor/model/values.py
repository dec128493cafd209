"""What was found in the numbers of a file. It is kept apart from Facts, which many files share."""

from dataclasses import dataclass
from typing import NamedTuple


class Statistics(NamedTuple):
    """The last four cover the finite elements, and are None if there is none or nobody asked."""

    elements: int = 0
    nan: int = 0
    inf: int = 0
    is_zero: bool = False  # every element is
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    norm: float | None = None


class Counted(NamedTuple):
    """A tensor of which `found` elements are NaN, infinite or zero."""

    key: str
    found: int
    elements: int


class Unread(NamedTuple):
    key: str | None  # None: the whole file
    reason: str


@dataclass(frozen=True)
class Values:
    tensors: int = 0  # that were read
    elements: int = 0
    nan: tuple[Counted, ...] = ()
    missing: tuple[Counted, ...] = ()  # NaN, where a library marks a missing entry with it
    inf: tuple[Counted, ...] = ()
    zero_matrices: tuple[Counted, ...] = ()
    unread: tuple[Unread, ...] = ()
    parts: tuple[tuple[str, "Values"], ...] = ()  # the files of a folder or an index, by member
