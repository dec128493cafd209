"""`tokenizer.json`: a model, and the steps before and after it."""

from collections.abc import Iterator
from typing import Any

from ckptdoctor.caches import json_fields, parts, tokenizer_fields
from ckptdoctor.caches.parts import Flawed
from ckptdoctor.model.library_records import Fault, Tokenizer, Trait

NAME = "tokenizer.json"
# Each section, and the key under which its `Sequence` lists the steps.
SECTIONS = {
    "normalizer": "normalizers",
    "pre_tokenizer": "pretokenizers",
    "post_processor": "processors",
    "decoder": "decoders",
    "model": "",
}


def steps(content: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for section, key in SECTIONS.items():
        pending = [content[section]] if content.get(section) is not None else []
        while pending:
            yield section, (step := pending.pop())
            pending += step[key] if step.get("type") == "Sequence" else ()


def _of_model(model: dict[str, Any]) -> Iterator[Trait]:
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
            raise Flawed(Fault.CORRUPT, f"the merge {merge!r} has a part that is no token")
        if not isinstance(merge, str):
            yield Trait.PAIRS
            # A reader splits the string at spaces, and skips it if it looks like a header.
            if " " in left + right or left.startswith("#version"):
                yield Trait.UNJOINABLE


def _traits(content: dict[str, Any]) -> Iterator[Trait]:
    yield from _of_model(content["model"])
    for section, step in steps(content):
        if step.get("type") == "Metaspace":
            if "add_prefix_space" not in step:
                yield Trait.NEW_METASPACE
            if section == "pre_tokenizer" and step.get("prepend_scheme") == "first":
                yield Trait.FIRST_WORD_ONLY
            if section == "pre_tokenizer" and step.get("split") is False:
                yield Trait.UNSPLIT


def describe(path: str, member: str) -> Tokenizer | None:
    """None for JSON that some other library wrote under this name."""
    content = parts.json_value(path)
    if isinstance(content, dict):
        if not content.keys() & {"model", "added_tokens"}:
            return None
    elif not member:  # outside a model's folder, nothing says that tokenizers will read it
        return None
    json_fields.check(content, tokenizer_fields.TOKENIZER, "tokenizers")
    types = ((section, str(step["type"])) for section, step in steps(content) if "type" in step)
    return Tokenizer(member, frozenset(types), frozenset(_traits(content)))
