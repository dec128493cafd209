"""What an inspection says about one file."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ckptdoctor.model.bugs import INTERNAL_ERROR
from ckptdoctor.model.call import LoadCall
from ckptdoctor.model.facts import Facts
from ckptdoctor.model.findings import Finding, Verdict, verdict_of
from ckptdoctor.model.values import Values

UNREADABLE = "unreadable"
NOT_JUDGED = (UNREADABLE, INTERNAL_ERROR)  # the codes that say nothing about a file's content


class TensorEntry(NamedTuple):
    key: str
    dtype: str
    shape: tuple[int, ...]
    device: str


class MeasuredTensor(NamedTuple):
    """With `--values`. The statistics cover the finite elements. None: there is no such number."""

    key: str
    dtype: str
    shape: tuple[int, ...]
    device: str
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    norm: float | None = None
    nan: int | None = None
    inf: int | None = None


Tensors = tuple[TensorEntry | MeasuredTensor, ...] | None


class WriterVersions(NamedTuple):
    """The releases of a package that can have written a file."""

    package: str
    releases: str
    evidence: str


@dataclass(frozen=True)
class Survey:
    """The verdict in each minor release of torch, with a Python and numpy that suit the file."""

    verdicts: tuple[tuple[str, Verdict], ...]
    loads_on: str  # such as `1.4, 1.6 to 2.5`; empty for none
    trusted_loads_on: str | None = None  # with weights_only=False, if that differs
    given: tuple[str, ...] = ()  # the libraries and devices that are taken to be there


class LibraryVerdict(NamedTuple):
    """What the loader of a file's own library would do, where `torch.load` was judged."""

    loader: str
    verdict: Verdict
    cause: str | None  # the message of the gravest finding, unless it loads


@dataclass(frozen=True)
class FileReport:
    path: str
    findings: tuple[Finding, ...]
    loader: str | None = None
    survey: Survey | None = None
    origins: tuple[WriterVersions, ...] = ()
    tensors: Tensors = None
    facts: Facts | None = field(default=None, repr=False)  # internal; None: it was not read
    checked: tuple[Finding, ...] = ()  # the checks of a library that found no fault
    part_of: str | None = None  # the path of the library's folder that it belongs to
    call: LoadCall | None = field(default=None, repr=False)  # internal
    # It doesn't load, though its survey has the target's torch among the releases that load it.
    is_torch_blameless: bool = field(default=False, repr=False)
    by_library: LibraryVerdict | None = None  # takes no part in `verdict`
    values: Values | None = None  # None: they were not asked for

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.findings)

    @property
    def is_unreadable(self) -> bool:
        """Whether it could not be read, or a bug of ours stopped the reading."""
        return any(finding.code in NOT_JUDGED for finding in self.findings)
