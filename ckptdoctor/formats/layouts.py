"""Folders whose files belong together, and files that their library knows by name.

A layout is chosen by file names, and may read a small file to be sure. The first match wins:
those that hold another, then the formats, then the libraries in alphabetical order.
"""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from ckptdoctor.formats import registry, shard_sets
from ckptdoctor.formats.graph import Reading
from ckptdoctor.model import plugins, tree
from ckptdoctor.model.facts import Part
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
    # Another library reads the same folder, as a Trainer's checkpoint is also a model's folder.
    holds_another: bool = False
    is_outermost: bool = False  # it may hold even a layout that holds another
    # Its files are checkpoints of their own, as the ranks of a run save them. Other files may lie
    # among them, and it gives way to a layout that has weights in the folder.
    is_loose: bool = False


@dataclass(frozen=True)
class NamedFile:
    matches: Callable[[str], bool]  # of a file's name
    read: Reader


def layout_of(folder: str, names: Names | None = None) -> FolderLayout | None:
    """None for a folder of separate files."""
    if names is None:
        names = next(tree.walk(folder)).names
    return next(_matching(folder, names), None)


def _has_weights(layout: FolderLayout, folder: str) -> bool:
    if layout.all_weight_files:
        return bool(layout.all_weight_files(folder))
    return layout.holds_tensors


def _matching(folder: str, names: Names) -> Iterator[FolderLayout]:
    declared = plugins.declared(FolderLayout)
    ordered = sorted(declared, key=lambda each: (not each.is_outermost, not each.holds_another))
    others = (each for each in ordered if not each.is_loose and each.matches(folder, names))
    loose = next((each for each in ordered if each.is_loose and each.matches(folder, names)), None)
    if loose is None:
        return others
    rivals = list(others)
    return iter(rivals if any(_has_weights(each, folder) for each in rivals) else [loose])


def is_loose(path: str) -> bool:
    layout = layout_of(path) if os.path.isdir(path) else None
    return layout is not None and layout.is_loose


def inner_layout(folder: str, outer: FolderLayout | None = None) -> FolderLayout | None:
    """The next layout that matches after `outer`. Without that, the first one."""
    matching = list(_matching(folder, tree.names_in(folder)))
    inner = matching[matching.index(outer) + 1 :] if outer in matching else matching
    return inner[0] if inner else None


def read_inner(folder: str, member: str = "", outer: FolderLayout | None = None) -> Part | None:
    """A folder inside as its own library reads it or, with `outer`, the folder itself."""
    path = os.path.join(folder, member) if member else folder
    layout = inner_layout(path, outer) if os.path.isdir(path) else None
    return Part(member, layout.read(path).facts) if layout else None


def own_verdicts_in(folder: str, names: Names) -> Callable[[str], bool]:
    """Says which entries of a folder are looked at on their own, as a model's weight files are."""
    matching = list(_matching(folder, names))
    return lambda name: atomic.is_temporary(name) or all(m.gets_own_verdict(name) for m in matching)


def all_weight_files(folder: str) -> set[str]:
    found = set()
    for layout in _matching(folder, tree.names_in(folder)):
        if layout.all_weight_files:
            found |= layout.all_weight_files(folder)
    return found


def holds_tensors(path: str) -> bool:
    """False for the files and folders of libraries that have no keys or values to edit."""
    if not os.path.isdir(path):
        if registry.format_named_by(path):
            return False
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
