"""What the fixes do to the files of other libraries. Weights go through the common edits."""

import os
from collections.abc import Collection, Iterable

from ckptdoctor.caches import datasets as layout
from ckptdoctor.caches.parts import Flaws
from ckptdoctor.conversion.libraries import datasets, tokenizers, transformers
from ckptdoctor.conversion.libraries.revision import Revision
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.library_records import Edit, LibraryEdit

_OF_FEATURES = {Edit.SPELL_LISTS, Edit.SPELL_STRUCTS, Edit.DROP_INPUT_SHARDS}
_OF_TOKENIZER = {Edit.JOIN_MERGES, Edit.SPELL_METASPACE}


def _plan(revision: Revision, fixes: list[LibraryEdit]) -> None:
    edits = {fix.edit for fix in fixes}
    respell = datasets.respelling(edits)
    if edits & _OF_FEATURES:
        datasets.rewrite_descriptions(revision, edits)
    for fix in fixes:
        state = os.path.join(fix.member, layout.STATE)
        if fix.edit is Edit.RESET_FORMAT:
            datasets.reset_format(revision, state)
        elif fix.edit is Edit.APPLY_SELECTION:
            datasets.apply_selection(revision, state, respell)
        elif fix.edit in _OF_TOKENIZER:
            tokenizers.respell(revision, fix.member, fix.edit)


def revise(
    path: str, members: Collection[str], fixes: Iterable[LibraryEdit], casts: dict[str, str]
) -> Revision:
    revision, flaws = Revision(path, members), Flaws()
    with flaws.of(path):
        _plan(revision, list(dict.fromkeys(fixes)))
        if casts:
            transformers.follow_casts(revision, casts)
        revision.finish()
    if flaws:
        raise Refusal(f"{path} can't be converted: {flaws[0].what}")
    return revision
