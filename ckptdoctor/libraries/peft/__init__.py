"""PEFT: an adapter's folder, for `PeftModel.from_pretrained`."""

import os
from collections.abc import Collection

from ckptdoctor.formats import small_files
from ckptdoctor.formats.layouts import FolderLayout
from ckptdoctor.model import tree
from ckptdoctor.model.call import Loader
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.plugins import Library

LIBRARY = Library("peft", __name__)
LOADER = "peft.PeftModel.from_pretrained"
LOAD = Loader(LOADER, aliases=("peft", "peft.PeftModel"), reads_folders=True, takes_a_path=False)
THROUGH_TRANSFORMERS = "from_pretrained"  # which loads the base model that the adapter names
CONFIG = "adapter_config.json"
WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")  # in the order that PEFT tries them


def _names_its_kind(folder: str) -> bool:
    """AdapterHub and MLX have a file of the same name, without `peft_type`."""
    try:
        with small_files.Flaws().noting(CONFIG):
            return "peft_type" in small_files.json_object(os.path.join(folder, CONFIG))
    except Unreadable:
        pass
    return False


def _is_adapter(folder: str, names: Collection[str]) -> bool:
    has_weights = any(name in names for name in WEIGHTS)
    if CONFIG in names:
        return has_weights or _names_its_kind(folder)
    if not has_weights or "config.json" in names:
        return False
    return not any(name.endswith((".pt", ".pth", ".ckpt")) for name in names)


LAYOUT = FolderLayout(
    _is_adapter,
    LIBRARY.lazy("read.read"),
    gets_own_verdict=lambda name: name != CONFIG,
    all_weight_files=lambda folder: set(WEIGHTS).intersection(tree.names_in(folder)),
)
