"""Edits of `modules.json`, and of a module's settings."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from ckptdoctor.formats import small_files
from ckptdoctor.libraries.common.folder_edits import FolderEdits
from ckptdoctor.libraries.sentence_transformers import MODULES
from ckptdoctor.model.assembly import json_file
from ckptdoctor.model.fixes import LibraryFix


@dataclass(frozen=True)
class RenameModule(LibraryFix):
    position: int
    type: str


@dataclass(frozen=True)
class Respell(LibraryFix):
    """Give a module settings that mean the same."""

    member: str
    settings: str  # as JSON


def _rename(edits: FolderEdits, fixes: list[RenameModule]) -> None:
    entries = small_files.json_value(edits.source(edits.existing(MODULES)))
    for fix in fixes:
        edits.changes.append(f"{MODULES}: {entries[fix.position]['type']} becomes {fix.type}")
        entries[fix.position]["type"] = fix.type
    edits.contents[MODULES] = json_file(entries)


def _respell(edits: FolderEdits, fix: Respell) -> None:
    settings, new = edits.edit_json(fix.member), json.loads(fix.settings)
    gone = [f"{key}={json.dumps(value)}" for key, value in settings.items() if key not in new]
    added = [f"{key}={json.dumps(value)}" for key, value in new.items() if key not in settings]
    fate = f"respelled as {', '.join(added)}" if added else "dropped, being neutral"
    edits.changes.append(f"{fix.member}: {', '.join(gone)} {'are' if gone[1:] else 'is'} {fate}")
    settings.clear()
    settings.update(new)


def apply(edits: FolderEdits, fixes: Collection[RenameModule | Respell]) -> None:
    if renames := [fix for fix in fixes if isinstance(fix, RenameModule)]:
        _rename(edits, renames)
    for fix in fixes:
        if isinstance(fix, Respell):
            _respell(edits, fix)
