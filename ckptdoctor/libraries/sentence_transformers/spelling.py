"""Spells a module's settings as another release does, without changing what they mean.

Source: the constructors and `config_key_renames` of the modules in 3.0.1, 5.1.1 and 6.3.0.
"""

from collections.abc import Collection, Mapping
from typing import Any

# Each mode has a flag in the older spelling, and the results are joined in this order.
POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
SAME_SETTING = (
    ("word_embedding_dimension", "embedding_dimension"),
    ("model_args", "model_kwargs"),
    ("tokenizer_args", "processor_kwargs"),
    ("config_args", "config_kwargs"),
)
_ON_SENTENCES: dict[str, list[Any]] = {
    "module_input_name": ["sentence_embedding"],
    "module_output_name": ["sentence_embedding", None],
}
# By module: the values with which a release that lacks a setting computes the same.
NEUTRAL: Mapping[str, Mapping[str, list[Any]]] = {
    "Transformer": {
        "transformer_task": ["feature-extraction"],
        "modality_config": [
            {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}
        ],
        "module_output_name": ["token_embeddings"],
        "processing_kwargs": [None, {}],
        "unpad_inputs": [None, False],
        "query_length": [None],
        "document_length": [None],
        "query_expansion": [None],
    },
    "Pooling": {
        "include_prompt": [True],
        "pooling_mode_weightedmean_tokens": [False],
        "pooling_mode_lasttoken": [False],
    },
    "Dense": {**_ON_SENTENCES, "use_residual": [False]},
    "Normalize": _ON_SENTENCES,
}


def is_neutral(kind: str, key: str, value: Any) -> bool:
    return value in NEUTRAL.get(kind, {}).get(key, ())


def _with_pooling_flags(settings: dict[str, Any]) -> dict[str, Any]:
    """Flags can't say that the modes come in another order, or twice."""
    named = settings["pooling_mode"]
    modes = named if isinstance(named, list) else [named]
    has_flags = any(flag in settings for flag in POOLING_FLAGS.values())
    if has_flags or not modes or modes != [mode for mode in POOLING_FLAGS if mode in modes]:
        return settings
    others = {key: value for key, value in settings.items() if key != "pooling_mode"}
    return others | {flag: mode in modes for mode, flag in POOLING_FLAGS.items()}


def respelled(kind: str, settings: dict[str, Any], parameters: Collection[str]) -> dict[str, Any]:
    """For a constructor with these parameters. A setting without an equal stays as it is."""
    if kind == "Pooling" and "pooling_mode" in settings and POOLING_FLAGS["mean"] in parameters:
        settings = _with_pooling_flags(settings)
    twins = dict(SAME_SETTING) | {new: old for old, new in SAME_SETTING}
    result = {}
    for key, value in settings.items():
        if key in parameters:
            result[key] = value
        elif key in twins and twins[key] in parameters and twins[key] not in settings:
            result[twins[key]] = value
        elif not is_neutral(kind, key, value):
            result[key] = value
    return result
