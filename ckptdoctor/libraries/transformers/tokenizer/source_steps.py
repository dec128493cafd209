"""Compares the steps that a class gives its tokenizer with those of tokenizer.json.

No text is split, so only some differences are sure to change the tokens.
"""

import json
import re
from typing import Any

from ckptdoctor.libraries.transformers.tokenizer import excerpt
from ckptdoctor.libraries.transformers.tokenizer.source_backend import Backend, Step

State = dict[str, Any]
# By type, the fields that have a say in the tokens, with their defaults. Others keep all fields.
FIELDS: dict[str, State] = {
    "BPE": {
        "continuing_subword_prefix": None,
        "end_of_word_suffix": None,
        "byte_fallback": False,
        "ignore_merges": False,
        "unk_token": None,
        "fuse_unk": False,
    },
    "WordPiece": {
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    },
    "Unigram": {"unk_id": None, "byte_fallback": False},
    "BertNormalizer": {
        "clean_text": True,
        "handle_chinese_chars": True,
        "strip_accents": None,
        "lowercase": True,
    },
    "ByteLevel": {"add_prefix_space": True, "use_regex": True},
    "Metaspace": {"replacement": "\u2581", "prepend_scheme": "always", "split": True},
    "Split": {"pattern": None, "behavior": None, "invert": False},
    "Digits": {"individual_digits": False},
    "Punctuation": {"behavior": "isolated"},
}
DECODER_FIELDS: dict[str, State] = {
    "ByteLevel": {},
    "Metaspace": {"replacement": "\u2581"},
    "WordPiece": {"prefix": "##", "cleanup": True},
    "BPEDecoder": {"suffix": "</w>"},
    "Strip": {"content": " "},
}
LISTS = ("steps", "normalizers", "pretokenizers", "processors", "decoders")
BYTES = 256


def _flat(step: Step | State | None) -> list[State]:
    state = step.state if isinstance(step, Step) else step
    if state and state.get("type") == "Sequence":
        return [each for key in LISTS for inner in state.get(key, ()) for each in _flat(inner)]
    return [state] if state else []


def _plain(state: State, fields: dict[str, State]) -> State:
    """In one spelling, whether it comes from a file or from the arguments of a class."""
    kind = state.get("type", "")
    if kind == "Metaspace" and state.get("add_prefix_space") is False:
        state = state | {"prepend_scheme": "never"}
    found = {key: state.get(key, default) for key, default in fields.get(kind, state).items()}
    if isinstance(found.get("pattern"), str):
        found["pattern"] = {"String": found["pattern"]}
    if "behavior" in found:
        found["behavior"] = str(found["behavior"]).replace("_", "").lower()
    return {"type": kind} | {key: value for key, value in found.items() if value not in (None, "")}


def _ends(step: Step | State | None) -> list[str]:
    """What a post-processor makes of one text, which is `$`."""
    for state in _flat(step):
        if "cls" in state:
            return [state["cls"][0], "$", state["sep"][0]]
        single, found = state.get("single"), []
        for piece in single.split() if isinstance(single, str) else single or ():
            if isinstance(piece, dict):
                piece = piece.get("SpecialToken", {"id": "$"})["id"]
            found.append("$" if piece.startswith("$") else re.sub(r":\d$", "", piece))
        if found:
            return found
    return ["$"]


def _models(content: State, backend: Backend) -> list[list[State]]:
    """Where every byte is a token, none is unknown."""
    saved, loaded = content["model"], backend.model.state
    saved = {"type": loaded.get("type")} | saved  # the oldest files don't name it
    pair = [_plain(saved, FIELDS), _plain(loaded, FIELDS)]
    vocabulary = saved["vocab"] if isinstance(saved["vocab"], dict) else ()
    has_bytes = sum(bool(excerpt.BYTE_TOKEN.fullmatch(token)) for token in vocabulary) >= BYTES - 1
    is_byte_level = any(s.get("type") == "ByteLevel" for s in _flat(content.get("pre_tokenizer")))
    for model in pair if (has_bytes and saved.get("byte_fallback")) or is_byte_level else ():
        model.pop("unk_token", None)
        model.pop("fuse_unk", None)
    return [[model] for model in pair]


def _effects(steps: list[State]) -> tuple[bool, ...]:
    """Those that show in an ordinary sentence."""
    return (
        any(each["type"] == "Lowercase" or each.get("lowercase") for each in steps),
        any(each["type"] == "ByteLevel" for each in steps),
        any(each.get("add_prefix_space") for each in steps[:1]),
    )


def _shown(steps: list[State], others: list[State]) -> str:
    if [each["type"] for each in steps] != [each["type"] for each in others]:
        return ", ".join(each["type"] for each in steps) or "none"
    own, other = next(pair for pair in zip(steps, others, strict=True) if pair[0] != pair[1])
    keys = [key for key in own | other if own.get(key) != other.get(key)]
    return f"{own['type']} with {json.dumps({key: own.get(key) for key in keys}, default=str)}"[
        :100
    ]


def difference(content: State, backend: Backend | None) -> tuple[str, str, str, bool] | None:
    """What is done otherwise, what the file and the class say, and whether tokens surely differ."""
    if backend is None:
        return "may split text", "", "", False
    ends = _ends(content.get("post_processor")), _ends(backend.post_processor)
    if ends[0] != ends[1]:
        saved, loaded = (" ".join(each).replace("$", "TEXT") for each in ends)
        return "starts or ends a text", saved, loaded, True
    found = []
    for section in ("normalizer", "pre_tokenizer", "model", "decoder"):
        fields = DECODER_FIELDS if section == "decoder" else FIELDS
        both = content.get(section), getattr(backend, section)
        pair = [[_plain(state, fields) for state in _flat(step)] for step in both]
        theirs, ours = _models(content, backend) if section == "model" else pair
        if theirs != ours:
            is_sure = section != "decoder" and _effects(theirs) != _effects(ours)
            found.append(
                (f"sets the {section}", _shown(theirs, ours), _shown(ours, theirs), is_sure)
            )
    if lost := [
        t["content"] for t in content.get("added_tokens") or () if t["content"] not in backend.ids
    ]:
        found.append((f"splits {lost[0]!r}", "", "", True))
    return max(found, key=lambda each: each[3], default=None)
