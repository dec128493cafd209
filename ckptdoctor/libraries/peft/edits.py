"""Edits of `adapter_config.json`."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from ckptdoctor.libraries.common.folder_edits import FolderEdits
from ckptdoctor.libraries.peft import CONFIG
from ckptdoctor.model.fixes import LibraryFix


@dataclass(frozen=True)
class DropSettings(LibraryFix):
    """Take out settings that have their neutral value."""

    names: tuple[str, ...]


def apply(edits: FolderEdits, fixes: Collection[DropSettings]) -> None:
    settings = edits.edit_json(CONFIG)
    for name in sorted({name for fix in fixes for name in fix.names}):
        value = json.dumps(settings.pop(name))
        edits.changes.append(f"{CONFIG}: {name} is dropped, as {value} changes no result")
