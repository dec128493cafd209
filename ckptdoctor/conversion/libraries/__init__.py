"""Converts the files and folders of other libraries: a copy, with a few files written afresh."""

import os
from collections.abc import Iterable

from ckptdoctor.caches import datasets as layout
from ckptdoctor.caches.parts import Flaws
from ckptdoctor.conversion.libraries import datasets, models
from ckptdoctor.conversion.libraries.draft import Draft
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.fixes import Fix
from ckptdoctor.model.library_records import Edit, LibraryEdit

_OF_FEATURES = {Edit.SPELL_LISTS, Edit.SPELL_STRUCTS, Edit.DROP_INPUT_SHARDS}
_OF_TOKENIZER = {Edit.JOIN_MERGES, Edit.SPELL_METASPACE}


def _plan(draft: Draft, fixes: list[LibraryEdit]) -> None:
    edits = {fix.edit for fix in fixes}
    respell = datasets.respelling(edits)
    if edits & _OF_FEATURES:
        datasets.rewrite_descriptions(draft, edits)
    for fix in fixes:
        state = os.path.join(fix.member, layout.STATE)
        if fix.edit is Edit.RESET_FORMAT:
            datasets.reset_format(draft, state)
        elif fix.edit is Edit.APPLY_SELECTION:
            datasets.apply_selection(draft, state, respell)
        elif fix.edit is Edit.ADD_SAFETENSORS:
            models.add_safetensors(draft)
        elif fix.edit in _OF_TOKENIZER:
            models.respell_tokenizer(draft, fix.member, fix.edit)


def convert(path: str, output: str, fixes: Iterable[Fix], dry_run: bool) -> list[str]:
    """Writes the whole result at `output`, which doesn't exist yet, and returns the changes."""
    draft, flaws = Draft(path), Flaws()
    with flaws.of(path):
        _plan(draft, [fix for fix in dict.fromkeys(fixes) if isinstance(fix, LibraryEdit)])
        if not dry_run:
            draft.write(output)
    if flaws:
        raise Refusal(f"{path} can't be converted: {flaws[0].what}")
    return draft.changes
