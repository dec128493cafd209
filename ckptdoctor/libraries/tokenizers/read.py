"""`tokenizer.json`: a model, and the steps before and after it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from ckptdoctor.formats import small_files
from ckptdoctor.formats.graph import Reading
from ckptdoctor.formats.small_files import FlawError, Flaws
from ckptdoctor.libraries.common import json_fields
from ckptdoctor.libraries.tokenizers import FILE_NAME, LOADER, fields
from ckptdoctor.model import tree
from ckptdoctor.model.call import OWN_LOADER
from ckptdoctor.model.facts import Facts, Format, OtherRecord, Part
from ckptdoctor.model.library_records import FlawKind, LibraryRecord, TrialLoad

# Each section, and the key under which its `Sequence` lists the steps.
SECTIONS = {
    "normalizer": "normalizers",
    "pre_tokenizer": "pretokenizers",
    "post_processor": "processors",
    "decoder": "decoders",
    "model": "",
}


class Trait(Enum):
    """Something in a tokenizer that not every release reads alike."""

    PAIRS = "merges that are stored as pairs"
    UNJOINABLE = "a merge that one string can't spell, as when a token holds a space"
    IGNORES_MERGES = "the setting ignore_merges"
    UNIGRAM_BYTES = "byte_fallback in a Unigram model"
    NEW_METASPACE = "a Metaspace without add_prefix_space"
    FIRST_WORD_ONLY = "a Metaspace's prepend_scheme"
    UNSPLIT = "a Metaspace's split=false"


class Tokenizer(NamedTuple):
    member: str
    steps: frozenset[tuple[str, str]]  # the section, such as `normalizer`, and the type
    traits: frozenset[Trait]


@dataclass(frozen=True)
class TokenizerRecord(LibraryRecord):
    tokenizer: Tokenizer | None = None


def steps(content: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for section, key in SECTIONS.items():
        pending = [content[section]] if content.get(section) is not None else []
        while pending:
            yield section, (step := pending.pop())
            pending += step[key] if step.get("type") == "Sequence" else ()


def _model_traits(model: dict[str, Any]) -> Iterator[Trait]:
    vocabulary = model["vocab"]
    if model.get("ignore_merges"):
        yield Trait.IGNORES_MERGES
    if model.get("type") == "Unigram" and model.get("byte_fallback"):
        yield Trait.UNIGRAM_BYTES
    for merge in model.get("merges") or ():
        if isinstance(merge, str) and merge.startswith("#version"):
            continue
        left, right = merge.split(" ") if isinstance(merge, str) else merge
        if left not in vocabulary or right not in vocabulary:
            raise FlawError(FlawKind.CORRUPT, f"the merge {merge!r} has a part that is no token")
        if not isinstance(merge, str):
            yield Trait.PAIRS
            # A reader splits the string at spaces, and skips it if it looks like a header.
            if " " in left + right or left.startswith("#version"):
                yield Trait.UNJOINABLE


def _traits(content: dict[str, Any]) -> Iterator[Trait]:
    yield from _model_traits(content["model"])
    for section, step in steps(content):
        if step.get("type") == "Metaspace":
            if "add_prefix_space" not in step:
                yield Trait.NEW_METASPACE
            if section == "pre_tokenizer" and step.get("prepend_scheme") == "first":
                yield Trait.FIRST_WORD_ONLY
            if section == "pre_tokenizer" and step.get("split") is False:
                yield Trait.UNSPLIT


def _describe(path: str, member: str) -> Tokenizer | None:
    """None for JSON that some other library wrote under this name."""
    content = small_files.json_value(path)
    if isinstance(content, dict):
        if not content.keys() & {"model", "added_tokens"}:
            return None
    elif not member:  # outside a model's folder, nothing says that tokenizers will read it
        return None
    json_fields.check(content, fields.TOKENIZER, fields.READER)
    types = ((section, str(step["type"])) for section, step in steps(content) if "type" in step)
    return Tokenizer(member, frozenset(types), frozenset(_traits(content)))


def read_part(folder: str) -> Part | None:
    described = _describe(os.path.join(folder, FILE_NAME), FILE_NAME)
    record = TokenizerRecord("tokenizer", LOADER, tokenizer=described)
    return Part(FILE_NAME, Facts(Format.OTHER, 0, record)) if described else None


def read_file(path: str) -> Reading:
    flaws, described = Flaws(), None
    with flaws.noting(""):
        described = _describe(path, "")
    if described is None and not flaws and not flaws.wrong_fields:
        other = OtherRecord("JSON that tokenizers didn't write", OWN_LOADER)
        return Reading(Facts(Format.OTHER, tree.size_of(path, follow_links=True), other))
    record = TokenizerRecord(
        "tokenizer",
        LOADER,
        tuple(flaws),
        described,
        wrong_fields=flaws.wrong_fields,
        trial=TrialLoad((LOADER,)),
    )
    return small_files.reading(path, record)
