"""A config in one spelling, whichever release wrote it, for `diff`."""

import json
from collections.abc import Iterator
from typing import Any

from ckptdoctor.libraries.transformers import CONFIG, rotary
from ckptdoctor.libraries.transformers.read import GENERATION_CONFIG, ModelRecord
from ckptdoctor.libraries.transformers.settings import Section, defaults_of, is_implied
from ckptdoctor.model.library_records import Settings

# What every architecture inherits. Source: `PretrainedConfig` and `GenerationConfig` in 4.44.
INHERITED: dict[str, object] = {
    "add_cross_attention": False, "chunk_size_feed_forward": 0, "cross_attention_hidden_size": None,
    "gradient_checkpointing": False, "is_decoder": False, "is_encoder_decoder": False,
    "output_attentions": False, "output_hidden_states": False, "return_dict": True,
    "tie_word_embeddings": True, "torchscript": False, "use_bfloat16": False, "use_cache": True,
    "pruned_heads": {}, "tie_encoder_decoder": False, "tf_legacy_loss": False,
    "do_sample": False, "num_beams": 1, "max_length": 20, "min_length": 0, "temperature": 1.0,
    "top_k": 50, "top_p": 1.0, "repetition_penalty": 1.0, "length_penalty": 1.0,
}  # fmt: skip
# A config without one of these has the value that the architecture had before the setting came.
USUAL_ROTARY = {"rope_theta": rotary.USUAL_THETA, "partial_rotary_factor": 1}
NAMES = {"torch_dtype": "dtype"} | {
    name: names[0]
    for names in (rotary.THETA_NAMES, rotary.LOCAL_THETA_NAMES, rotary.FRACTION_NAMES)
    for name in names
}
DEEPEST = 8  # levels of configs inside a config


def _scaling(given: dict[str, Any], scaling: object) -> object:
    old = rotary.old_scaling(scaling, given) if isinstance(scaling, dict) else scaling
    if not isinstance(old, dict):
        return old
    return {"rope_type" if key == "type" else key: value for key, value in old.items()}


def _respelled(given: dict[str, Any]) -> dict[str, Any]:
    """`rope_parameters` stays where the older settings can't say the same, or contradict it."""
    values = {}
    for name, value in given.items():
        if not name.startswith("_") and name != "transformers_version":
            values[NAMES.get(name, name)] = value
    if "rope_scaling" in values:
        values["rope_scaling"] = _scaling(given, values["rope_scaling"])
    parameters = given.get(rotary.NAME)
    wanted = rotary.in_old_spelling(parameters, given) if isinstance(parameters, dict) else None
    older = {names[0]: _scaling(given, value) for names, value, _ in wanted or ()}
    if older and all(values.get(name) in (None, value) for name, value in older.items()):
        del values[rotary.NAME]
        values |= older
    return values


def _is_neutral(section: Section, name: str) -> bool:
    value, defaults = section.given[name], defaults_of(section, name)
    for older in (older for older, newer in NAMES.items() if newer == name):
        defaults += defaults_of(section, older)
    if is_implied(section, name):
        return True
    if not defaults:
        defaults = [(INHERITED | USUAL_ROTARY).get(name)]
    return all(default == value for default in defaults)


def _settings(member: str, given: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[Settings]:
    values = _respelled(given)
    for name, value in list(values.items()):
        if isinstance(value, dict) and "model_type" in value and len(path) < DEEPEST:
            yield from _settings(member, values.pop(name), (*path, name))
    section = Section(path, str(given.get("model_type")), values, [], {})
    neutral = [section.spell(name) for name in values if _is_neutral(section, name)]
    yield Settings(member, {section.spell(name): v for name, v in values.items()}, neutral)


def settings(record: ModelRecord, folder: str) -> Iterator[Settings]:
    config = json.loads(record.config or "{}")
    yield from _settings(CONFIG, config)
    generation = json.loads(record.generation_config or "{}")
    for found in _settings(GENERATION_CONFIG, generation):
        # Without that file, a release takes these from the config.
        repeated = [name for name, value in found.values.items() if config.get(name) == value]
        yield found._replace(neutral=(*found.neutral, *repeated))
