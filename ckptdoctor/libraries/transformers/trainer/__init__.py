"""A checkpoint of transformers' Trainer: a model or an adapter, with what a run resumes from."""

import re
from collections.abc import Collection

from ckptdoctor.formats.layouts import FolderLayout
from ckptdoctor.model.call import Loader
from ckptdoctor.model.plugins import Library

LIBRARY = Library("transformers", __name__)
LOADER = "transformers.Trainer"
LOAD = Loader(LOADER, reads_folders=True, takes_a_path=False, also_needs=("accelerate",))
STATE, ARGUMENTS = "trainer_state.json", "training_args.bin"
OPTIMIZER, SCHEDULER, SCALER = "optimizer.pt", "scheduler.pt", "scaler.pt"
RANDOM_STATE = re.compile(r"rng_state(?:_([0-9]{1,6}))?\.pth")
_SIGNS = ("config.json", "adapter_config.json", "modules.json", OPTIMIZER, SCHEDULER)


def _is_checkpoint(folder: str, names: Collection[str]) -> bool:
    """Trainer saves its arguments with the model, so a save that died later has those too."""
    if STATE not in names and ARGUMENTS not in names:
        return False
    return any(name in _SIGNS or RANDOM_STATE.fullmatch(name) for name in names)


LAYOUT = FolderLayout(
    _is_checkpoint,
    LIBRARY.lazy("read.read"),
    gets_own_verdict=lambda name: True,
    holds_another=True,
    is_outermost=True,
)
