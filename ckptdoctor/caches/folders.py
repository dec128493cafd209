"""Tells a folder that is one thing from a folder of separate files, and chooses the reader.

The choice goes by names alone, as the libraries' own does. A reader is imported when it is used.
"""

import importlib
import os
from collections.abc import Callable, Collection
from typing import NamedTuple

from ckptdoctor.caches import model_files, shard_sets, unpacked
from ckptdoctor.formats.graph import Reading
from ckptdoctor.model import tree
from ckptdoctor.runtime import atomic

Reader = Callable[[str], Reading]
Names = Collection[str]
REPOSITORY_PREFIXES = ("models--", "datasets--", "spaces--")


def _lazily(module: str, function: str = "read") -> Reader:
    def read(path: str) -> Reading:
        reader: Reader = getattr(importlib.import_module(f"ckptdoctor.{module}"), function)
        return reader(path)

    return read


def is_dataset(folder: str, names: Names) -> bool:
    has_arrow = any(name.endswith(".arrow") for name in names)
    if "dataset_info.json" in names:
        is_alone = all(name.startswith(("dataset_info.", "LICENSE")) for name in names)
        return has_arrow or is_alone or "state.json" in names
    is_saved = "state.json" in names or any(name.startswith("data-00000-of-") for name in names)
    return "dataset_dict.json" in names or (has_arrow and is_saved)


def is_saved_dataset(names: Names) -> bool:
    """As opposed to a cache of datasets, which the library can build again."""
    from ckptdoctor.caches import datasets

    return datasets.is_saved(sorted(names))


def is_repository(folder: str, names: Names) -> bool:
    """Where there are no links, `blobs` stays empty, and a copy of the cache may lack it."""
    if "snapshots" not in names:
        return False
    name = os.path.basename(tree.place_of(folder))
    return "blobs" in names or "refs" in names or name.startswith(REPOSITORY_PREFIXES)


def _is_pipeline(folder: str, names: Names) -> bool:
    return sum(name in names for name in ("meta.json", "config.cfg", "vocab", "tokenizer")) > 2


def _is_distributed(folder: str, names: Names) -> bool:
    return any(name.endswith(".distcp") for name in names)


class Layout(NamedTuple):
    matches: Callable[[str, Names], bool]
    read: Reader
    holds_tensors: bool = True
    is_separate: Callable[[str], bool] = lambda name: False  # an entry gets its own verdict too


LAYOUTS = (
    Layout(lambda _, names: unpacked.matches(names), unpacked.read),
    Layout(_is_distributed, _lazily("caches.distributed")),
    Layout(is_dataset, _lazily("caches.datasets"), holds_tensors=False),
    Layout(_is_pipeline, _lazily("caches.spacy_pipeline"), holds_tensors=False),
    Layout(
        lambda folder, names: model_files.is_model(names, folder),
        _lazily("caches.model_folder"),
        is_separate=model_files.is_beside_model,
    ),
    Layout(is_repository, _lazily("caches.hub"), is_separate=lambda name: name == "snapshots"),
)


def _layout(folder: str, names: Names) -> Layout | None:
    return next((layout for layout in LAYOUTS if layout.matches(folder, names)), None)


def reader_for(folder: str, names: Names) -> Reader | None:
    """The reader of a folder with these entries, if they belong together."""
    layout = _layout(folder, names)
    return layout.read if layout else None


def separate_in(folder: str, names: Names) -> Callable[[str], bool]:
    """Says which entries of a folder are looked at on their own, as a model's weight files are."""
    layout = _layout(folder, names)
    if layout is None:
        return lambda name: True
    return lambda name: layout.is_separate(name) or atomic.is_temporary(name) or name == ".cache"


def holds_tensors(path: str) -> bool:
    """False for the files and folders of libraries that have no keys or values to edit."""
    if not os.path.isdir(path):
        return shard_sets.is_index(path) or file_reader_for(path) is None
    layout = _layout(path, next(tree.walk(path)).names)
    return layout is None or layout.holds_tensors


def file_reader_for(path: str) -> Reader | None:
    if shard_sets.is_list_index(path):
        return shard_sets.read_list_index
    return reader_by_name(os.path.basename(path))


def reader_by_name(name: str) -> Reader | None:
    """The reader of a file that its library knows by name."""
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
