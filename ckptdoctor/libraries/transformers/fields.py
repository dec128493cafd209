"""The types that transformers expects in the JSON of a model's folder.

Each architecture has settings of its own, so most of a config is compared only with the habits by
which settings are named. A value that breaks a habit is doubtful, and never known to be refused.

Source: loads of every field with every type in transformers 4.57.6 and 5.27.1, and the default
config of each of their architectures.
"""

import re
from typing import Any

from ckptdoctor.libraries.common.json_fields import (
    BOOLEAN,
    FLOAT,
    INTEGER,
    LIST,
    NULL,
    NUMBER,
    OBJECT,
    TEXT,
    Field,
    Types,
    each,
    usually,
)
from ckptdoctor.model.library_records import JsonStrictness

# Source: configuration_utils.py of 4.57.6 and 5.0.0.
READER = JsonStrictness(
    "transformers",
    refuses_from=(4, 57),
    accepts=(("quantization_config", "null", (5, 0)),),
)


def _setting(types: Types) -> Field:
    """A setting is given once, or as a list with a value for each stage, layer or axis."""
    return usually(types | LIST, items=(usually(types | LIST),), fewest_items=2)


# Most architectures have these, and have no use for null in them.
_COMMON_NAMES = {
    INTEGER: "hidden_size vocab_size type_vocab_size intermediate_size num_hidden_layers "
    "num_attention_heads num_layers num_heads num_labels num_channels image_size patch_size "
    "max_position_embeddings dim hidden_dim d_model d_ff d_kv n_embd n_head n_heads n_layer "
    "n_layers n_positions encoder_layers decoder_layers encoder_ffn_dim decoder_ffn_dim "
    "encoder_attention_heads decoder_attention_heads",
    NUMBER: "dropout dropout_rate hidden_dropout_prob attention_probs_dropout_prob attn_pdrop "
    "embd_pdrop resid_pdrop initializer_factor rope_theta",
    FLOAT: "initializer_range layer_norm_eps layer_norm_epsilon rms_norm_eps",
    BOOLEAN: "use_cache tie_word_embeddings is_decoder is_encoder_decoder add_cross_attention "
    "attention_bias mlp_bias",
    TEXT: "hidden_act activation activation_function feed_forward_proj",
}
_COMMON = {name: _setting(types) for types, text in _COMMON_NAMES.items() for name in text.split()}
# These declare a setting that breaks a habit, so their own settings are not checked.
_UNCOMMON_MODEL_TYPES = (
    "cohere2_moe",
    "dpt",
    "esm",
    "esmfold2",
    "gpt_neo",
    "granite4_vision",
    "lxmert",
    "musicflamingo",
    "pvt_v2",
    "rag",
    "rwkv",
    "transfo-xl",
    "wav2vec2",
    "wav2vec2-bert",
    "wav2vec2-conformer",
)

# The first pattern that matches the whole name decides. The first two hold exceptions.
_HABITS = (
    (r"(freeze|share|cross_attn|block_auto)_\w+", None),
    (r"use_bidirectional_attention|token_dropout|pruned_heads", None),
    (r"(use|is|add|do|tie|scale_attn)_\w+|norm_topk_prob", _setting(BOOLEAN | NULL)),
    (r"(attention|mlp|qkv|conv|proj)_bias", _setting(BOOLEAN | NULL)),
    (r"\w*eos_token_id", usually(INTEGER | LIST | NULL, items=(usually(INTEGER),))),
    (r"\w+_token_id|head_dim|n_inner|num_key_value_heads", _setting(INTEGER | NULL)),
    (r"sliding_window|pretraining_tp|\w+_buckets", _setting(INTEGER | NULL)),
    (r"(num|n|d)_\w+|\w+_(size|dim|heads|layers|stride)", usually(INTEGER | LIST | NULL)),
    (r"(\w+_)?max_\w+|\w*(dropout|layerdrop)", _setting(NUMBER | NULL)),
    (r"\w+_(prob|rate|eps|epsilon|std)", _setting(NUMBER | NULL)),
    (r"\w+_(act|act_fn)|(hidden|summary)_activation", _setting(TEXT | NULL)),
    (r"\w+_type", usually(TEXT | LIST | NULL, items=(usually(TEXT),))),
    (r"\w*layer_types", usually(LIST | NULL, items=(usually(TEXT),))),
)


def _by_habit(name: str) -> Field | None:
    if name in ("text_config", "vision_config", "audio_config"):
        return usually(OBJECT | NULL, other_keys=_by_habit)
    for pattern, expected in _HABITS:
        if re.fullmatch(pattern, name):
            return expected
    return None


_ROPE = usually(OBJECT | NULL, keys={"rope_theta": usually(NUMBER), "rope_type": usually(TEXT)})
# The code that all architectures share reads these.
_SHARED = {
    "model_type": Field(TEXT),
    "id2label": Field(OBJECT | NULL),
    "label2id": usually(OBJECT | NULL),
    "auto_map": Field(OBJECT, doubtful=TEXT | LIST),
    "quantization_config": Field(OBJECT),
    "transformers_weights": Field(TEXT | NULL),
    "dtype": usually(TEXT | OBJECT | NULL),
    "torch_dtype": usually(TEXT | OBJECT | NULL),
    "problem_type": usually(TEXT | NULL),
    "pruned_heads": usually(OBJECT | NULL),
    "attn_implementation": usually(TEXT | OBJECT | NULL),
    "rope_scaling": _ROPE,
    "rope_parameters": _ROPE,
}


def _config(content: dict[str, Any]) -> Field:
    if "model_type" not in content:  # another library may have written it
        return Field(OBJECT, keys={"transformers_weights": _SHARED["transformers_weights"]})
    if content["model_type"] in _UNCOMMON_MODEL_TYPES:
        return Field(OBJECT, keys=_SHARED)
    return Field(OBJECT, keys=_COMMON | _SHARED, other_keys=_by_habit)


CONFIG = Field(OBJECT, is_essential=True, refine=_config)
GENERATION_CONFIG = usually(OBJECT, other_keys=_by_habit)

INDEX = Field(
    OBJECT,
    is_essential=True,
    keys={
        "metadata": Field(OBJECT, is_essential=True),
        "weight_map": Field(
            OBJECT, is_essential=True, other_keys=each(Field(TEXT, is_essential=True))
        ),
    },
    required=("metadata", "weight_map"),
)
