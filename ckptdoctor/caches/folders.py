"""Tells a folder that is one thing from a folder of separate files, and chooses the reader.

The choice goes by names alone, as the libraries' own does. A reader is imported when it is used.
"""

import importlib
import os
from collections.abc import Callable, Collection
from typing import NamedTuple

from ckptdoctor.caches import model_files, unpacked
from ckptdoctor.formats.graph import Reading

Reader = Callable[[str], Reading]
Names = Collection[str]


def _lazily(module: str, function: str = "read") -> Reader:
    def read(path: str) -> Reading:
        reader: Reader = getattr(importlib.import_module(f"ckptdoctor.{module}"), function)
        return reader(path)

    return read


def is_dataset(names: Names) -> bool:
    has_arrow = any(name.endswith(".arrow") for name in names)
    if "dataset_info.json" in names:
        is_alone = all(name.startswith(("dataset_info.", "LICENSE")) for name in names)
        return has_arrow or is_alone or "state.json" in names
    is_saved = "state.json" in names or any(name.startswith("data-00000-of-") for name in names)
    return "dataset_dict.json" in names or (has_arrow and is_saved)


def _is_pipeline(names: Names) -> bool:
    return sum(name in names for name in ("meta.json", "config.cfg", "vocab", "tokenizer")) > 2


def is_repository(names: Names) -> bool:
    return "snapshots" in names and ("blobs" in names or "refs" in names)


class Kind(NamedTuple):
    matches: Callable[[Names], bool]
    read: Reader
    is_separate: Callable[[str], bool] = lambda name: False  # an entry gets its own verdict too


KINDS = (
    Kind(unpacked.matches, unpacked.read),
    Kind(lambda names: any(n.endswith(".distcp") for n in names), _lazily("caches.distributed")),
    Kind(is_dataset, _lazily("caches.datasets")),
    Kind(_is_pipeline, _lazily("caches.spacy_pipeline")),
    Kind(model_files.is_model, _lazily("caches.model_folder"), model_files.is_beside_model),
    Kind(is_repository, _lazily("caches.hub"), lambda name: name == "snapshots"),
)


def _kind(names: Names) -> Kind | None:
    return next((kind for kind in KINDS if kind.matches(names)), None)


def reader_for(names: Names) -> Reader | None:
    """The reader of a folder with these entries, if they belong together."""
    kind = _kind(names)
    return kind.read if kind else None


def separate(names: Names) -> set[str]:
    """The entries of a folder that are judged on their own, as a model's weight files are."""
    kind = _kind(names)
    return set(filter(kind.is_separate, names) if kind else names)


def file_reader_for(path: str) -> Reader | None:
    """The reader of a file that its library knows by name."""
    name = os.path.basename(path)
    if name.endswith(".arrow"):
        return _lazily("caches.datasets", "read_file")
    if name.endswith(".spacy"):
        return _lazily("caches.spacy_files", "read_docbin")
    if name == "project.lock":
        return _lazily("caches.spacy_files", "read_lock")
    if name == "tokenizer.json":
        return _lazily("caches.model_folder", "read_tokenizer")
    if model_files.is_index(name):
        return _lazily("caches.model_folder", "read_index")
    return None
