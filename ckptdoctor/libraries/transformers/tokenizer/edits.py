"""Edits of the settings of tokenizers and processors."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ckptdoctor.formats import small_files
from ckptdoctor.libraries.common.folder_edits import FolderEdits
from ckptdoctor.libraries.transformers.tokenizer import TOKENIZER, excerpt
from ckptdoctor.model.assembly import json_file
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.fixes import LibraryFix
from ckptdoctor.model.source import Memory


@dataclass(frozen=True)
class Restate(LibraryFix):
    """Set and remove keys at the top of a JSON file, which is made if it is not there."""

    member: str
    values: str  # a JSON object
    removed: tuple[str, ...]
    change: str

    def apply_to(self, content: dict[str, Any]) -> None:
        for key in self.removed:
            content.pop(key, None)
        content.update(json.loads(self.values))


@dataclass(frozen=True)
class AddTextVocabularies(LibraryFix):
    """Write the vocabulary of tokenizer.json into the files that a slow class reads."""


def restate(
    member: str, values: Mapping[str, Any], change: str = "", removed: Iterable[str] = ()
) -> Restate:
    spelled = ", ".join(f"{key} becomes {json.dumps(value)}" for key, value in values.items())
    return Restate(member, json.dumps(values), tuple(removed), change or spelled)


def restated(files: Mapping[str, Any], fixes: Iterable[object]) -> dict[str, Any]:
    """Parsed files as they will be after some fixes, so that those can be rehearsed."""
    result = dict(files)
    for fix in fixes:
        if isinstance(fix, Restate):
            result[fix.member] = dict(result.get(fix.member, {}))
            fix.apply_to(result[fix.member])
        elif isinstance(fix, AddTextVocabularies):
            result |= excerpt.text_vocabularies(result[TOKENIZER])
    return result


def _add_text_vocabularies(edits: FolderEdits) -> None:
    content = small_files.json_object(edits.source(edits.existing(TOKENIZER)))
    files = excerpt.text_vocabularies(content)
    if not files:
        raise Refusal(f"the vocabulary of {TOKENIZER} can't be written as lines of text")
    for name, value in files.items():
        if name not in edits.members:
            edits.add(name, Memory(value.encode()) if isinstance(value, str) else json_file(value))
            edits.changes.append(f"{name} is written from {TOKENIZER}")


def apply(edits: FolderEdits, fixes: Collection[Restate | AddTextVocabularies]) -> None:
    new: dict[str, dict[str, Any]] = {}
    for fix in fixes:
        if isinstance(fix, AddTextVocabularies):
            _add_text_vocabularies(edits)
            continue
        is_new = fix.member not in edits.members
        fix.apply_to(new.setdefault(fix.member, {}) if is_new else edits.edit_json(fix.member))
        edits.changes.append(f"{fix.member}: {fix.change}")
    for member, content in new.items():
        edits.add(member, json_file(content))
