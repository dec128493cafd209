"""For `--verify`: `load_from_checkpoint`, with a module that stands in for the user's."""

from __future__ import annotations

import importlib
import inspect
from typing import Any


def load(path: str, loader: str, weights_only: bool | None = None, **options: Any) -> None:
    try:
        package = importlib.import_module("lightning.pytorch" if loader == "lightning" else loader)
    except ImportError:
        package = importlib.import_module("pytorch_lightning")

    class StandIn(package.LightningModule):  # type: ignore[misc,name-defined]
        CHECKPOINT_HYPER_PARAMS_KEY = "no arguments"  # the saved ones are for the user's class

        def __init__(self) -> None:
            super().__init__()

    if "weights_only" in inspect.signature(StandIn.load_from_checkpoint).parameters:
        options["weights_only"] = weights_only
    StandIn.load_from_checkpoint(path, strict=False, **options)
