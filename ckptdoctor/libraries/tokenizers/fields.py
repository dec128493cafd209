"""The types that tokenizers expects in `tokenizer.json`.

Source: loads of every field with every type, in tokenizers 0.22.2 and 0.23.3.
"""

import re
from dataclasses import replace
from typing import Any

from ckptdoctor.libraries.common.json_fields import (
    BOOLEAN,
    INTEGER,
    LIST,
    NULL,
    NUMBER,
    OBJECT,
    TEXT,
    Field,
    Spelling,
    each,
    usually,
)
from ckptdoctor.libraries.tokenizers import ADDED_TOKEN_FLAGS
from ckptdoctor.model.library_records import JsonStrictness

READER = JsonStrictness("tokenizers", refuses_from=(0, 22))

_FLAG, _COUNT, _STRING = Field(BOOLEAN), Field(INTEGER), Field(TEXT)


def _object(**keys: Field) -> Field:
    return Field(OBJECT, keys=keys)


def _list_of(item: Field) -> Field:
    return Field(LIST, items=(item,))


def _pair(first: Field, second: Field) -> Field:
    return Field(LIST, items=(first, second), fewest_items=2, most_items=2)


_PATTERN = _object(String=_STRING, Regex=_STRING)
_TEMPLATE = _list_of(Field(OBJECT, other_keys=each(_object(id=_STRING, type_id=_COUNT))))
_TEMPLATE_TOKEN = _object(id=_STRING, ids=_list_of(_COUNT), tokens=_list_of(_STRING))
_MARKER = _pair(_STRING, _COUNT)
# By the step's type, in whichever section it stands.
_STEPS = {
    "BertNormalizer": _object(
        clean_text=_FLAG,
        handle_chinese_chars=_FLAG,
        strip_accents=Field(BOOLEAN | NULL),
        lowercase=_FLAG,
    ),
    "BertProcessing": _object(sep=_MARKER, cls=_MARKER),
    "BPEDecoder": _object(suffix=_STRING),
    "ByteLevel": _object(add_prefix_space=_FLAG, trim_offsets=_FLAG, use_regex=_FLAG),
    "CharDelimiterSplit": _object(delimiter=_STRING),
    "CTC": _object(pad_token=_STRING, word_delimiter_token=_STRING, cleanup=_FLAG),
    "Digits": _object(individual_digits=_FLAG),
    "FixedLength": _object(length=_COUNT),
    "Metaspace": _object(
        replacement=_STRING,
        prepend_scheme=_STRING,
        split=Field(BOOLEAN | NULL),
        add_prefix_space=Field(BOOLEAN | NULL),
    ),
    "Precompiled": _object(precompiled_charsmap=_STRING),
    "Prepend": _object(prepend=_STRING),
    "Punctuation": _object(behavior=Field(TEXT, doubtful=OBJECT)),
    "Replace": _object(pattern=_PATTERN, content=_STRING),
    # With a wrong setting, the reader takes this for a BertProcessing.
    "RobertaProcessing": _object(
        sep=_MARKER, cls=_MARKER, trim_offsets=usually(BOOLEAN), add_prefix_space=usually(BOOLEAN)
    ),
    "Split": _object(pattern=_PATTERN, behavior=_STRING, invert=_FLAG),
    "Strip": _object(
        strip_left=_FLAG, strip_right=_FLAG, content=_STRING, start=_COUNT, stop=_COUNT
    ),
    "TemplateProcessing": _object(
        single=_TEMPLATE,
        pair=_TEMPLATE,
        special_tokens=Field(OBJECT, other_keys=each(_TEMPLATE_TOKEN)),
    ),
    "WordPiece": _object(prefix=_STRING, cleanup=_FLAG),
}


def _section(steps_key: str) -> Field:
    """A section holds one step. A `Sequence` is a step that lists others under the key."""

    def by_type(step: dict[str, Any] | None) -> Field:
        if step is None:
            return Field(NULL)
        name = step.get("type")
        if not isinstance(name, str):  # the reader knows some steps by their other fields
            return Field(OBJECT, keys={"type": usually(TEXT)}, required=("type",))
        return sequence if name == "Sequence" else _STEPS.get(name, Field(OBJECT))

    listed = Field(OBJECT, is_essential=True, refine=by_type)
    steps = Field(LIST, is_essential=True, items=(listed,))
    sequence = Field(OBJECT, keys={steps_key: steps}, required=(steps_key,))
    return replace(listed, types=OBJECT | NULL)


_IDS = Field(OBJECT, is_essential=True, other_keys=each(_COUNT))
_JOINED = Spelling(re.compile(r"[^ ]* [^ ]*|#version.*", re.DOTALL), "two tokens in one string")
_MERGE = replace(_pair(_STRING, _STRING), types=TEXT | LIST, is_essential=True, spelling=_JOINED)
_MODELS = {
    "BPE": {
        "vocab": _IDS,
        "merges": _list_of(_MERGE),
        "dropout": Field(NUMBER | NULL),
        "unk_token": Field(TEXT | NULL),
        "continuing_subword_prefix": Field(TEXT | NULL),
        "end_of_word_suffix": Field(TEXT | NULL),
        "fuse_unk": Field(BOOLEAN | NULL),
        "byte_fallback": Field(BOOLEAN | NULL),
        "ignore_merges": Field(BOOLEAN | NULL),
    },
    "Unigram": {
        "vocab": _list_of(_pair(_STRING, Field(NUMBER))),
        "unk_id": Field(INTEGER | NULL),
        "byte_fallback": _FLAG,
    },
    "WordLevel": {"vocab": _IDS, "unk_token": _STRING},
    "WordPiece": {
        "vocab": _IDS,
        "unk_token": _STRING,
        "continuing_subword_prefix": _STRING,
        "max_input_chars_per_word": _COUNT,
    },
}


def _type_of_model(model: dict[str, Any]) -> Any:
    """Early releases wrote no type, so their models are told apart by their fields."""
    if "type" in model:
        return model["type"]
    if "merges" in model:
        return "BPE"
    if "max_input_chars_per_word" in model:
        return "WordPiece"
    return "Unigram" if "unk_id" in model else "WordLevel"


def _model(model: dict[str, Any]) -> Field:
    name = _type_of_model(model)
    if not isinstance(name, str):
        return _object(type=_STRING)
    keys = _MODELS.get(name, {"vocab": Field(OBJECT | LIST)})
    return Field(OBJECT, is_essential=True, keys=keys, required=("vocab",))


_TRUNCATION = {"direction": _STRING, "max_length": _COUNT, "strategy": _STRING, "stride": _COUNT}
_PADDING = {
    "strategy": Field(
        TEXT | OBJECT,
        keys={"Fixed": _COUNT},
        spelling=Spelling(re.compile("BatchLongest"), "'BatchLongest'"),
    ),
    "direction": _STRING,
    "pad_to_multiple_of": Field(INTEGER | NULL),
    "pad_id": _COUNT,
    "pad_type_id": _COUNT,
    "pad_token": _STRING,
}
TOKENIZER = Field(
    OBJECT,
    is_essential=True,
    keys={
        "version": _STRING,
        "truncation": Field(OBJECT | NULL, keys=_TRUNCATION, required=("max_length",)),
        "padding": Field(OBJECT | NULL, keys=_PADDING, required=("strategy",)),
        "added_tokens": _list_of(
            _object(id=_COUNT, content=_STRING, **dict.fromkeys(ADDED_TOKEN_FLAGS, _FLAG))
        ),
        "normalizer": _section("normalizers"),
        "pre_tokenizer": _section("pretokenizers"),
        "post_processor": _section("processors"),
        "decoder": _section("decoders"),
        "model": Field(OBJECT, is_essential=True, refine=_model),
    },
    required=("model",),
)
