"""Edits of a pipeline's `model_index.json`, and of the name of an index of shards."""

from collections.abc import Collection
from dataclasses import dataclass

from ckptdoctor.formats import small_files
from ckptdoctor.libraries.common.folder_edits import FolderEdits
from ckptdoctor.libraries.diffusers import INDEX
from ckptdoctor.model.assembly import json_file
from ckptdoctor.model.fixes import LibraryFix


@dataclass(frozen=True)
class RenameClass(LibraryFix):
    """Name a component's class as the reader knows it."""

    component: str
    library: str
    cls: str


@dataclass(frozen=True)
class CopyIndex(LibraryFix):
    """Put a copy of an index of shards under the name that the reader looks for."""

    old: str
    new: str


def apply(edits: FolderEdits, fixes: Collection[RenameClass | CopyIndex]) -> None:
    for fix in fixes:
        if isinstance(fix, RenameClass):
            index = edits.edit_json(INDEX)
            old, index[fix.component] = index[fix.component], [fix.library, fix.cls]
            edits.changes.append(f"{INDEX}: {'.'.join(old)} becomes {fix.library}.{fix.cls}")
        else:
            content = small_files.json_object(edits.source(edits.existing(fix.old)))
            edits.add(fix.new, json_file(content))
            edits.changes.append(f"{fix.new} is added, as a copy of {fix.old}")
