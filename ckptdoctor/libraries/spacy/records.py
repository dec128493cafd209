"""What is read from a pipeline, a DocBin and a project's lock."""

from dataclasses import dataclass
from typing import NamedTuple

from ckptdoctor.model.library_records import LibraryRecord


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
