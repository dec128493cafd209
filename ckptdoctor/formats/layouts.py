"""Folders whose files belong together, and files that their library knows by name.

A layout is chosen by file names, and may read a small file to be sure. The first match wins: the
formats first, then the libraries in alphabetical order.
"""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass

from ckptdoctor.formats import shard_sets
from ckptdoctor.formats.graph import Reading
from ckptdoctor.model import plugins, tree
from ckptdoctor.runtime import atomic

Reader = Callable[[str], Reading]
Names = Collection[str]


@dataclass(frozen=True)
class FolderLayout:
    matches: Callable[[str, Names], bool]  # of a folder and the names in it
    read: Reader
    holds_tensors: bool = True
    gets_own_verdict: Callable[[str], bool] = lambda name: (
        False
    )  # an entry gets its own verdict too
    # For a model: the names of its weights, to which alone the flags for keys apply.
    all_weight_files: Callable[[str], set[str]] | None = None


@dataclass(frozen=True)
class NamedFile:
    matches: Callable[[str], bool]  # of a file's name
    read: Reader


def layout_of(folder: str, names: Names | None = None) -> FolderLayout | None:
    """None for a folder of separate files."""
    if names is None:
        names = next(tree.walk(folder)).names
    for layout in plugins.declared(FolderLayout):
        if layout.matches(folder, names):
            return layout
    return None


def own_verdicts_in(folder: str, names: Names) -> Callable[[str], bool]:
    """Says which entries of a folder are looked at on their own, as a model's weight files are."""
    layout = layout_of(folder, names)
    return lambda name: layout is None or layout.gets_own_verdict(name) or atomic.is_temporary(name)


def holds_tensors(path: str) -> bool:
    """False for the files and folders of libraries that have no keys or values to edit."""
    if not os.path.isdir(path):
        return shard_sets.is_index(path) or file_reader_for(path) is None
    layout = layout_of(path)
    return layout is None or layout.holds_tensors


def file_reader_for(path: str) -> Reader | None:
    if shard_sets.is_list_index(path):
        return shard_sets.read_list_index
    return reader_by_name(os.path.basename(path))


def reader_by_name(name: str) -> Reader | None:
    for named in plugins.declared(NamedFile):
        if named.matches(name):
            return named.read
    return None
