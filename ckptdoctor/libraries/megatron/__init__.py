"""One iteration of Megatron-LM in its `torch` format, which has a folder for each model rank.

Source of the names: `get_checkpoint_name` in megatron/training/checkpointing.py.
"""

import os
import re
from collections.abc import Collection

from ckptdoctor.formats.layouts import FolderLayout
from ckptdoctor.model.plugins import Library

LIBRARY = Library("megatron-core", __name__)
# The tensor rank, and then the pipeline rank and the expert rank, each if there are several.
RANK_FOLDER = re.compile(r"mp_rank_[0-9]{2,4}(_[0-9]{3,4}){0,2}")
STATE = "model_optim_rng.pt"


def saved_ranks(folder: str, names: Collection[str]) -> list[str]:
    named = sorted(filter(RANK_FOLDER.fullmatch, names))
    return [name for name in named if os.path.isfile(os.path.join(folder, name, STATE))]


LAYOUT = FolderLayout(
    lambda folder, names: bool(saved_ranks(folder, names)),
    LIBRARY.lazy("read.read"),
    gets_own_verdict=lambda name: True,
    is_loose=True,
)
