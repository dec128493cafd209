"""sentence-transformers: a stack of modules, of which the first is usually a transformers model."""

import os
import re
from collections.abc import Collection

from ckptdoctor.formats import small_files
from ckptdoctor.formats.layouts import FolderLayout
from ckptdoctor.model.call import Loader
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.plugins import Library

LIBRARY = Library("sentence-transformers", __name__)
LOADER = "sentence-transformers"
LOAD = Loader(LOADER, takes_a_path=False, aliases=("sentence_transformers",), reads_folders=True)
MODULES, CONFIG = "modules.json", "config_sentence_transformers.json"
# These have a `config.json` and weights, and would pass for a model of transformers.
_OWN_MODULE = re.compile(r"\d+_(Dense|LayerNorm|WeightedLayerPooling|Pooling|Normalize|Dropout)")


def _is_stack(folder: str, names: Collection[str]) -> bool:
    """Other programs have a `modules.json` too."""
    if CONFIG in names or ("1_Pooling" in names and "config.json" in names):
        return True
    if MODULES not in names:
        return False
    try:
        with small_files.Flaws().noting(MODULES):
            first = small_files.json_value(os.path.join(folder, MODULES))[0]
            return all(key in first for key in ("idx", "path", "type"))
    except Unreadable:
        pass
    return False


LAYOUT = FolderLayout(
    _is_stack,
    LIBRARY.lazy("read.read"),
    gets_own_verdict=lambda name: name not in (MODULES, CONFIG) and not _OWN_MODULE.fullmatch(name),
    holds_another=True,
)
