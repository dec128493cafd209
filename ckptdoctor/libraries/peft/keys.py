"""The keys under which PEFT saves an adapter's weights, and what other code leaves in them."""

import re
from collections.abc import Collection

ROOT = "base_model.model."  # before the path of a layer in the base model
SHARED = "base_model."  # before a weight that all layers share
_WRAPPER = re.compile(r"(?<![^.])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_STARTS = re.compile(r"(module\.|base_model\.model\.)*")
_ADAPTER_NAME = re.compile(r"(\.modules_to_save\.[^.]+(?=\.)|\.default(?=(\.[^.]+)?$))")
_LORA_NAME = re.compile(
    r"(\.lora_(?:[ABE]|embedding_[AB]|magnitude_vector))\.(?!weight$|bias$)[^.]+"
)


def _as_saved(key: str, has_root: bool) -> str:
    key = _LORA_NAME.sub(r"\1", _ADAPTER_NAME.sub("", _WRAPPER.sub("", key)))
    path = _STARTS.sub("", key, count=1)
    if ROOT in key.removesuffix(path) or not has_root:
        return ROOT + path
    return path


def as_saved(keys: Collection[str]) -> dict[str, str]:
    """For each key, the one that `save_pretrained` would have written for the same weight."""
    has_root = any(SHARED in key or key.endswith("prompt_embeddings") for key in keys)
    return {key: _as_saved(key, has_root) for key in keys}
