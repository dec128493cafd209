"""Edits of `trainer_state.json`."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from ckptdoctor.libraries.common.folder_edits import FolderEdits
from ckptdoctor.libraries.transformers.trainer import ARGUMENTS, STATE
from ckptdoctor.model.fixes import LibraryFix


@dataclass(frozen=True)
class DropField(LibraryFix):
    name: str
    why: str  # the run goes on alike without it


@dataclass(frozen=True)
class CopyArgument(LibraryFix):
    """Fill a field with what the saved training arguments say."""

    name: str
    value: int


@dataclass(frozen=True)
class AddControl(LibraryFix):
    """Add the entry that a save overwrites. Without arguments, it stands for the defaults."""


def apply(edits: FolderEdits, fixes: Collection[DropField | CopyArgument | AddControl]) -> None:
    state = edits.edit_json(STATE)
    for fix in fixes:
        match fix:
            case DropField(name, why):
                change = f"{name} is dropped, which was {json.dumps(state.pop(name))}: {why}"
            case CopyArgument(name, value):
                state[name] = value
                change = f"{name} becomes {value}, as in {ARGUMENTS}"
            case AddControl():
                callbacks = state["stateful_callbacks"] = state.get("stateful_callbacks") or {}
                callbacks["TrainerControl"] = {"args": {}, "attributes": {}}
                change = "stateful_callbacks gets a TrainerControl with its defaults"
        edits.changes.append(f"{STATE}: {change}")
