"""The names of the files in a folder for `from_pretrained`."""

import os
import re
from collections.abc import Collection

from ckptdoctor.caches import parts
from ckptdoctor.model.errors import Unreadable

CONFIG = "config.json"
NAMED_WEIGHTS = "transformers_weights"  # the key under which a config may name its weights
INDEXES = (".safetensors.index.json", ".bin.index.json")
# In the order in which transformers looks for them.
WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_INDEX = re.compile(r".*\.(safetensors|bin)\.index(\.[^.]+)?\.json")
_SHARD = re.compile(r"(pytorch_)?model(\.[^.]+)?-\d+-of-\d+\..+")


def with_variant(name: str, variant: str | None) -> str:
    """transformers puts a variant, such as `fp16`, before the last suffix of the name."""
    stem, suffix = os.path.splitext(name)
    return f"{stem}.{variant}{suffix}" if variant else name


def variants(names: Collection[str]) -> list[str]:
    found = set()
    for usual in WEIGHTS:
        stem, suffix = os.path.splitext(usual)
        pattern = re.compile(rf"{re.escape(stem)}\.([^.]+){re.escape(suffix)}")
        for name in names:
            if (match := pattern.fullmatch(name)) and not _SHARD.fullmatch(name):
                found.add(match[1])
    return sorted(found)


def is_index(name: str) -> bool:
    """Whether a file of this name says which shard holds each tensor."""
    return bool(_INDEX.fullmatch(name))


def _names_its_weights(folder: str) -> bool:
    try:
        with parts.Flaws().of(CONFIG):
            return parts.json_object(os.path.join(folder, CONFIG)).get(NAMED_WEIGHTS) is not None
    except Unreadable:
        pass
    return False


def is_model(names: Collection[str], folder: str | None = None) -> bool:
    """Given the folder, this also finds a model whose config names its weights."""
    if CONFIG not in names:
        return False
    if any(name in WEIGHTS or _SHARD.fullmatch(name) for name in names) or variants(names):
        return True
    return folder is not None and _names_its_weights(folder)


def is_beside_model(name: str) -> bool:
    """Whether an entry of a model's folder gets a verdict of its own, as a variant's index does."""
    return name not in (CONFIG, "tokenizer.json") and not name.endswith(INDEXES)
