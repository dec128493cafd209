"""diffusers: the folder of a pipeline, or of one of its models or schedulers."""

import os
import re
from collections.abc import Collection

from ckptdoctor.formats import shard_sets, small_files
from ckptdoctor.formats.layouts import FolderLayout
from ckptdoctor.model import tree
from ckptdoctor.model.call import Loader
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.plugins import Library

LIBRARY = Library("diffusers", __name__)
LOADER = "diffusers"
LOAD = Loader(LOADER, takes_a_path=False, reads_folders=True, classes_in="diffusers")
INDEX, MODEL_CONFIG, SCHEDULER_CONFIG = "model_index.json", "config.json", "scheduler_config.json"
STEM = "diffusion_pytorch_model"
_WHOLE_WEIGHTS = re.compile(rf"{STEM}(\.[^.]+)?\.(bin|safetensors)")


def _is_model(folder: str, names: Collection[str]) -> bool:
    """Without any weights, only the config tells it from another library's model."""
    if MODEL_CONFIG not in names:
        return False
    if any(name.startswith(STEM) for name in names):
        return True
    if any(name.endswith((".safetensors", ".bin", ".onnx", ".gguf")) for name in names):
        return False
    try:
        with small_files.Flaws().noting(MODEL_CONFIG):
            config = small_files.json_object(os.path.join(folder, MODEL_CONFIG))
            return "_diffusers_version" in config and "_class_name" in config
    except Unreadable:
        pass
    return False


def _gets_own_verdict(name: str) -> bool:
    is_settings = name in (INDEX, MODEL_CONFIG, SCHEDULER_CONFIG)
    return not is_settings and not shard_sets.is_weights_index(name)


def _weights_in(folder: str) -> set[str]:
    """The names of a model's weight files: in every format and variant, whole or in shards."""
    found = set()
    for name in tree.names_in(folder):
        if shard_sets.is_weights_index(name):
            found.update(shard_sets.listed_in(os.path.join(folder, name)))
        elif _WHOLE_WEIGHTS.fullmatch(name):
            found.add(name)
    return found


PIPELINE = FolderLayout(
    lambda folder, names: INDEX in names,
    LIBRARY.lazy("read.read_pipeline"),
    gets_own_verdict=_gets_own_verdict,
    holds_another=True,
)
MODEL = FolderLayout(
    _is_model,
    LIBRARY.lazy("read.read_model"),
    gets_own_verdict=_gets_own_verdict,
    all_weight_files=_weights_in,
)
SCHEDULER = FolderLayout(
    lambda folder, names: SCHEDULER_CONFIG in names and MODEL_CONFIG not in names,
    LIBRARY.lazy("read.read_scheduler"),
    gets_own_verdict=_gets_own_verdict,
)
