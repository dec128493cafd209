"""Edits of a `tokenizer.json`."""

from ckptdoctor.caches import tokenizer
from ckptdoctor.conversion.libraries.revision import Revision
from ckptdoctor.model.library_records import Edit


def respell(revision: Revision, member: str, edit: Edit) -> None:
    content = revision.edit_json(member)
    if edit is Edit.JOIN_MERGES:
        merges = content["model"]["merges"]
        merges[:] = [merge if isinstance(merge, str) else " ".join(merge) for merge in merges]
        revision.changes.append(
            f"{tokenizer.NAME}: each of {len(merges):,} merges becomes one string"
        )
        return
    for _, step in tokenizer.steps(content):
        if step.get("type") == "Metaspace":
            step.setdefault("add_prefix_space", step.get("prepend_scheme") != "never")
    revision.changes.append(f"{tokenizer.NAME}: Metaspace gets its add_prefix_space")
