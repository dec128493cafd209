"""spaCy's single files: a DocBin (`.spacy`), and a project's `project.lock`."""

import struct
import zlib
from dataclasses import dataclass
from typing import Any

from ckptdoctor.formats import small_files
from ckptdoctor.formats.graph import Reading
from ckptdoctor.formats.small_files import FlawError, Flaws
from ckptdoctor.model import limits
from ckptdoctor.model.library_records import FlawKind, LibraryRecord
from ckptdoctor.model.source import File

ATTRIBUTE_SIZE = 8


@dataclass(frozen=True)
class DocBinRecord(LibraryRecord):
    keys: frozenset[str] = frozenset()


@dataclass(frozen=True)
class LockRecord(LibraryRecord):
    steps: tuple[tuple[str, str | None], ...] = ()  # those with outputs, and the spaCy they name


def _inflated(path: str) -> bytes:
    small_files.require(path)
    with File.open(path) as file:
        limit, inflater = limits.expansion(file.size), zlib.decompressobj()
        try:
            data = inflater.decompress(file.read(), limit.most + 1)
        except zlib.error as error:
            raise FlawError(FlawKind.CORRUPT, f"it is no DocBin (E1014): {error}") from None
    limit.check(len(data))
    if not inflater.eof:
        raise FlawError(FlawKind.CUT, "its compressed stream doesn't end (E1014)")
    return data


def _check_counts(content: dict[str, Any]) -> None:
    lengths = content["lengths"]
    if len(lengths) % 4 == 0 and isinstance(content["strings"], list):
        tokens = sum(length for (length,) in struct.iter_unpack("<i", lengths))
        size = tokens * len(content["attrs"]) * ATTRIBUTE_SIZE
        if (len(content["spaces"]), len(content["tokens"])) == (tokens, size):
            return
    raise FlawError(FlawKind.CORRUPT, "its counts of documents and tokens contradict each other")


def read_docbin(path: str) -> Reading:
    flaws, keys = Flaws(), frozenset[str]()
    with flaws.noting(""):
        data = _inflated(path)
        content = small_files.extra("msgpack", "spacy").unpackb(data, strict_map_key=False)
        _check_counts(content)
        keys = frozenset(map(str, content))
    loader = "spacy.tokens.DocBin.from_disk"
    return small_files.reading(path, DocBinRecord("spaCy DocBin", loader, tuple(flaws), keys))


def read_lock(path: str) -> Reading:
    import yaml

    flaws, steps = Flaws(), []
    with flaws.noting(""):
        try:
            # Every scalar stays text, so that the version 3.10 is not the number 3.1.
            content = yaml.load(small_files.text(path), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise FlawError(
                FlawKind.CORRUPT, f"it is not YAML: {' '.join(str(error).split())}"
            ) from None
        for name, entry in content.items():
            version = entry.get("spacy_version")
            if entry.get("outs"):  # a step without outputs runs every time
                steps.append((name, version if isinstance(version, str) else None))
    record = LockRecord("lock of a spaCy project", "spacy project run", tuple(flaws), tuple(steps))
    return small_files.reading(path, record)
