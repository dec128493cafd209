"""Edits of a `tokenizer.json`."""

from collections.abc import Collection
from dataclasses import dataclass

from ckptdoctor.libraries.common.folder_edits import FolderEdits
from ckptdoctor.libraries.tokenizers import FILE_NAME, read
from ckptdoctor.libraries.tokenizers.read import Trait
from ckptdoctor.model.fixes import LibraryFix


@dataclass(frozen=True)
class Respell(LibraryFix):
    """Write a trait as the releases before it did."""

    trait: Trait
    member: str


def apply(edits: FolderEdits, fixes: Collection[Respell]) -> None:
    for fix in fixes:
        content = edits.edit_json(fix.member)
        if fix.trait is Trait.PAIRS:
            merges = content["model"]["merges"]
            merges[:] = [merge if isinstance(merge, str) else " ".join(merge) for merge in merges]
            change = f"each of {len(merges):,} merges becomes one string"
        else:
            for _, step in read.steps(content):
                if step.get("type") == "Metaspace":
                    step.setdefault("add_prefix_space", step.get("prepend_scheme") != "never")
            change = "Metaspace gets its add_prefix_space"
        edits.changes.append(f"{FILE_NAME}: {change}")
