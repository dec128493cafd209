"""A checkpoint of DeepSpeed: the folder of one tag, with files for each rank.

Source of the names: `_get_ckpt_name` and `_get_rank_zero_ckpt_name` in runtime/engine.py, 0.19.6.
"""

import re

from ckptdoctor.formats.layouts import FolderLayout
from ckptdoctor.model.plugins import Library

LIBRARY = Library("deepspeed", __name__)
RANK_FILE = re.compile(
    r"(?:(?P<prefix>(?:bf16_)?zero_pp_rank_)(?P<data>[0-9]{1,6})_)?"
    r"mp_rank_(?P<model>[0-9]{2,6})_(?P<content>model|optim)_states\.pt"
)
LAYOUT = FolderLayout(
    lambda folder, names: any(map(RANK_FILE.fullmatch, names)),
    LIBRARY.lazy("read.read"),
    gets_own_verdict=lambda name: True,
    is_loose=True,
)
