"""The names of the files in a folder for `from_pretrained`."""

from collections.abc import Collection

INDEXES = (".safetensors.index.json", ".bin.index.json")
# In the order in which transformers looks for them.
WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def is_index(name: str) -> bool:
    """Whether a file of this name says which shard holds each tensor."""
    return name.endswith(INDEXES)


def is_model(names: Collection[str]) -> bool:
    has_shards = any(n.startswith(("model-0", "pytorch_model-0")) and "-of-" in n for n in names)
    return "config.json" in names and (has_shards or any(name in names for name in WEIGHTS))


def is_beside_model(name: str) -> bool:
    """Whether an entry of a model's folder gets a verdict of its own."""
    return name not in ("config.json", "tokenizer.json") and not is_index(name)
