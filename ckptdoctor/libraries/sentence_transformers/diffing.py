"""A model's modules and their settings in one spelling, for `diff`."""

import json
from collections.abc import Iterator

from ckptdoctor.libraries.sentence_transformers import CONFIG, MODULES, spelling
from ckptdoctor.libraries.sentence_transformers.read import TRANSFORMER, StackRecord
from ckptdoctor.model.library_records import Settings

OLD_NAMES = (*spelling.POOLING_FLAGS.values(), *(old for old, _ in spelling.SAME_SETTING))
# Newer releases save these with the tokenizer, and not with the module.
MOVED = ("max_seq_length", "do_lower_case")


def settings(record: StackRecord, folder: str) -> Iterator[Settings]:
    yield Settings(MODULES, {"modules": [module.kind or module.type for module in record.modules]})
    config = json.loads(record.config or "{}")
    prompts = config.get("prompts")
    values = {
        "model_type": record.model_class,
        "prompts": {n: p for n, p in prompts.items() if p} if isinstance(prompts, dict) else {},
        "default_prompt_name": config.get("default_prompt_name"),
        "similarity_fn_name": config.get("similarity_fn_name") or "cosine",
    }
    yield Settings(CONFIG, values)
    for module in record.modules:
        values = spelling.respelled(module.kind, json.loads(module.settings or "{}"), OLD_NAMES)
        neutral = [name for name, v in values.items() if spelling.is_neutral(module.kind, name, v)]
        neutral += MOVED if module.kind == TRANSFORMER else ()
        yield Settings(module.member(module.settings_name or "config.json"), values, neutral)
