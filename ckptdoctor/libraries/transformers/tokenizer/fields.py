"""The types that transformers expects in the JSON of tokenizers and processors.

Source: loads of every field with every type in transformers 4.57.6 and 5.27.1.
"""

from ckptdoctor.libraries.common.json_fields import (
    BOOLEAN,
    INTEGER,
    LIST,
    NULL,
    NUMBER,
    OBJECT,
    TEXT,
    Field,
    each,
    usually,
)
from ckptdoctor.libraries.tokenizers import ADDED_TOKEN_FLAGS
from ckptdoctor.model.library_records import JsonStrictness

READER = JsonStrictness(
    "transformers", refuses_from=(4, 57), accepts=(("extra_special_tokens", "null", (5, 0)),)
)
ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))

_TOKEN = usually(TEXT | OBJECT | NULL, keys={"content": usually(TEXT)}, required=("content",))
_SPECIAL_TOKENS = {
    **dict.fromkeys(ROLES, _TOKEN),
    "additional_special_tokens": usually(LIST | NULL, items=(_TOKEN,)),
}
SPECIAL_TOKENS_MAP = usually(OBJECT, keys=_SPECIAL_TOKENS)
_TOKEN_FLAGS = dict.fromkeys(ADDED_TOKEN_FLAGS, Field(BOOLEAN))
_ADDED_TOKEN = Field(OBJECT, keys={"content": Field(TEXT | NULL), **_TOKEN_FLAGS})
TOKENIZER_CONFIG = Field(
    OBJECT,
    keys={
        **_SPECIAL_TOKENS,
        "extra_special_tokens": Field(OBJECT | LIST, items=(_TOKEN,), other_keys=each(_TOKEN)),
        "added_tokens_decoder": Field(OBJECT, other_keys=each(_ADDED_TOKEN)),
        "tokenizer_class": Field(TEXT | NULL),
        "padding_side": Field(TEXT),
        "truncation_side": Field(TEXT),
        "model_max_length": usually(NUMBER | NULL),
        "model_input_names": usually(LIST),
        "auto_map": usually(OBJECT | LIST, fewest_items=2),
        "chat_template": usually(TEXT | LIST | OBJECT | NULL, items=(usually(OBJECT),)),
        "do_lower_case": usually(BOOLEAN),
        "tokenize_chinese_chars": usually(BOOLEAN),
        "strip_accents": usually(BOOLEAN | NULL),
        "add_prefix_space": usually(BOOLEAN | NULL),
    },
)

ADDED_TOKENS = usually(OBJECT, other_keys=each(usually(INTEGER)))
ANY_OBJECT = Field(OBJECT, is_essential=True)
TEMPLATE = Field(
    OBJECT,
    is_essential=True,
    keys={"chat_template": usually(TEXT | LIST | OBJECT | NULL)},
    required=("chat_template",),
)
