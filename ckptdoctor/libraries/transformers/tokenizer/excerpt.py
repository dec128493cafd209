"""A small tokenizer.json that splits a few sample texts as the whole one does.

It has all the steps and added tokens, but of the vocabulary only the start and what can occur in
those texts. The tokens keep their order and get new ids, so a rehearsal compares their spelling.
"""

import functools
import json
import re
import unicodedata
from typing import Any

from ckptdoctor.libraries.transformers.tokenizer import MERGES, VOCABULARY, WORDS

ORDINARY_TEXTS = (
    "the quick brown fox jumps over a lazy dog.",
    "Hello World, it's 12345 o'clock (Monday)!",
)
RARE_TEXTS = (
    " a space at each end ",
    "two  spaces\n\n\tand lines\r\n    7",
    "Na\u00efve caf\u00e9 \u4f60\u597d \U0001f600 \ufb01 \u00bd",
)
KEPT_AT_THE_START = 300  # classes count on the ids of the first special tokens and bytes
BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")


def _as_byte_level(text: str) -> str:
    """ByteLevel spells each byte as a printable character."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    others = [byte for byte in range(256) if byte not in printable]
    return "".join(chr(b if b in printable else 256 + others.index(b)) for b in text.encode())


@functools.cache
def _spellings() -> str:
    """The sample texts, as normalizers and pre-tokenizers may pass them on."""
    text = " " + " ".join(ORDINARY_TEXTS + RARE_TEXTS)
    forms = [text, *(unicodedata.normalize(form, text) for form in ("NFKC", "NFKD"))]
    forms.append("".join(each for each in forms[-1] if not unicodedata.combining(each)))
    forms += [form.lower() for form in forms]
    forms += [re.sub(r"\s+", " ", form) for form in forms]
    forms += [re.sub(r"(\w+|\S)", r" \1", form) for form in forms]  # a space before each word
    spelled = [(form, form.replace(" ", "\u2581"), _as_byte_level(form)) for form in forms]
    return "".join(dict.fromkeys(each for three in spelled for each in three))


def _strings_in(value: Any) -> set[str]:
    if isinstance(value, dict | list):
        inner = [*value, *value.values()] if isinstance(value, dict) else value
        return {string for item in inner for string in _strings_in(item)}
    return {value} if isinstance(value, str) else set()


def _kept_tokens(model: dict[str, Any], tokens: list[str], named: set[str]) -> list[int]:
    prefix, suffix = model.get("continuing_subword_prefix"), model.get("end_of_word_suffix")
    start = max(KEPT_AT_THE_START, (model.get("unk_id") or 0) + 1)
    spellings, kept = _spellings(), []
    starts = {spellings[at : at + size] for at in range(len(spellings)) for size in range(5)}
    for place, token in enumerate(tokens):
        core = token.removeprefix(prefix or "").removesuffix(suffix or "")
        can_occur = core[:4] in starts and core in spellings  # the first test is much faster
        if place < start or can_occur or token in named or BYTE_TOKEN.fullmatch(token):
            kept.append(place)
    return kept


def _kept_merges(model: dict[str, Any], kept: dict[str, int]) -> list[Any]:
    """As strings where that can be, which all releases read. A faulty merge stays in."""
    pairs, prefix = [], model.get("continuing_subword_prefix") or ""
    for merge in model["merges"]:
        pair = merge.split(" ") if isinstance(merge, str) else merge
        if len(pair) == 2 and pair[0] in kept and pair[1] in kept:
            joined = pair[0] + pair[1][len(prefix) :]
            if joined in kept or joined not in model["vocab"]:
                pairs.append(pair)
    has_spaces = any(" " in left + right for left, right in pairs)
    return pairs if has_spaces else [" ".join(pair) for pair in pairs]


def _with_old_metaspace(step: dict[str, Any]) -> dict[str, Any]:
    if step.get("type") == "Metaspace":
        step.setdefault("add_prefix_space", step.get("prepend_scheme") != "never")
    return step


def of_tokenizer(content: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Tokens that `settings` name stay too. It is spelled as `convert` would for old releases."""
    model = dict(content["model"])
    rest = {key: value for key, value in content.items() if key != "model"}
    named = _strings_in([rest, settings, model.get("unk_token")])
    vocabulary = model["vocab"]
    if isinstance(vocabulary, list):
        places = _kept_tokens(model, [entry[0] for entry in vocabulary], named)
        model["vocab"] = [vocabulary[place] for place in places]
    else:
        tokens = sorted(vocabulary, key=vocabulary.get)
        kept = {tokens[place]: new for new, place in enumerate(_kept_tokens(model, tokens, named))}
        if model.get("merges"):
            model["merges"] = _kept_merges(model, kept)
        model["vocab"] = kept
    if model.get("dropout"):
        model["dropout"] = None
    steps: dict[str, Any] = json.loads(json.dumps(rest), object_hook=_with_old_metaspace)
    return steps | {"model": model}


def text_vocabularies(content: dict[str, Any]) -> dict[str, Any]:
    """The files in which the slow classes look for a tokenizer.json's vocabulary, if it has any."""
    model = content["model"]
    vocabulary = model["vocab"]
    if model.get("type") == "BPE":
        merges = [m if isinstance(m, str) else " ".join(m) for m in model.get("merges") or ()]
        if all(merge.count(" ") == 1 and "\n" not in merge for merge in merges):
            return {VOCABULARY: vocabulary, MERGES: "\n".join(["#version: 0.2", *merges, ""])}
    elif model.get("type") == "WordPiece":
        is_dense = sorted(vocabulary.values()) == list(range(len(vocabulary)))
        if is_dense and not any("\n" in token or "\r" in token for token in vocabulary):
            return {WORDS: "\n".join([*sorted(vocabulary, key=vocabulary.get), ""])}
    return {}
