"""transformers: a folder for `from_pretrained`."""

import contextlib
import os
import re
from collections.abc import Collection
from typing import Any

from ckptdoctor.formats import shard_sets, small_files
from ckptdoctor.formats.layouts import FolderLayout, NamedFile
from ckptdoctor.libraries import tokenizers
from ckptdoctor.model import tree
from ckptdoctor.model.call import Loader
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.plugins import Library

LIBRARY = Library(
    "transformers", __name__, imports=("transformers",), is_plain_data=lambda *_: True
)
LOADER = "from_pretrained"
LOAD = Loader(LOADER, aliases=("transformers",), reads_folders=True, classes_in="transformers")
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
WHOLE_WEIGHTS = re.compile(r"pytorch_model(\.[^.]+)?\.bin|model(\.[^.]+)?\.safetensors")
_SHARD = re.compile(r"(pytorch_)?model(\.[^.]+)?-\d+-of-\d+\..+")
# A config beside these is there for another loader.
_OTHER_WEIGHTS = re.compile(r"onnx|openvino|.+\.(onnx|gguf|pt|pth|ckpt|bin|safetensors|npz)")
_TRAINING_STATE = re.compile(r"(optimizer|scheduler|scaler|rng_state\w*|training_args)\.\w+")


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


def _config_in(folder: str) -> dict[str, Any]:
    with contextlib.suppress(Unreadable), small_files.Flaws().noting(CONFIG):
        return small_files.json_object(os.path.join(folder, CONFIG))
    return {}


def _is_left_without_weights(folder: str, names: Collection[str]) -> bool:
    """The hub's cache keeps a config alone for whoever asked only for that, or for a tokenizer."""
    is_snapshot = os.path.basename(os.path.dirname(tree.place_of(folder))) == "snapshots"
    others = (name for name in names if not _TRAINING_STATE.fullmatch(name))
    return not is_snapshot and not any(map(_OTHER_WEIGHTS.fullmatch, others))


def _is_model(folder: str, names: Collection[str]) -> bool:
    if CONFIG not in names:
        return False
    if any(name in WEIGHTS or _SHARD.fullmatch(name) for name in names) or variants(names):
        return True
    config = _config_in(folder)
    if config.get(NAMED_WEIGHTS) is not None:
        return True
    is_of_a_model = "model_type" in config and "architectures" in config
    return is_of_a_model and _is_left_without_weights(folder, names)


def _gets_own_verdict(name: str) -> bool:
    """True for the weights too, and for an index such as `model.safetensors.index.fp16.json`."""
    return name not in (CONFIG, tokenizers.FILE_NAME) and not name.endswith(INDEXES)


def _weights_in(folder: str) -> set[str]:
    """The names of a model's weight files: in every format and variant, whole or in shards."""
    found = set()
    for name in tree.names_in(folder):
        if shard_sets.is_weights_index(name):
            found.update(shard_sets.listed_in(os.path.join(folder, name)))
        elif WHOLE_WEIGHTS.fullmatch(name):
            found.add(name)
    return found


LAYOUT = FolderLayout(
    _is_model,
    LIBRARY.lazy("read.read"),
    gets_own_verdict=_gets_own_verdict,
    all_weight_files=_weights_in,
)
INDEX = NamedFile(shard_sets.is_weights_index, LIBRARY.lazy("read.read_index"))
