"""Asks the target's PEFT what it makes of an adapter's settings. Valid from Python 3.7 on."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import json
import os
import re
import tempfile
from typing import Any

from ckptdoctor.environments.rehearsal.tools import empty_weights, error_text, replaced

# A text under such a name leads to a file, a repository or a module.
NAMES_A_SOURCE = re.compile(r"(_path|_file|_model|_core|^revision|^tokenizer_\w+)$")
# These concern the base model's own layers, which the stand-in lacks.
NEED_THE_BASE = ("task_type", "modules_to_save", "layer_replication", "trainable_token_indices")
WIDTHS = (64, 128)
MOST_REAL_LAYERS = 600  # some methods compute with the weights, so a small stand-in has real ones


def _without_sources(value: Any, name: str = "") -> Any:
    if name in ("auto_mapping", "adapters", "tokenizer_kwargs"):
        return None
    if isinstance(value, dict) and not name.endswith("_pattern"):
        return {key: _without_sources(inner, key) for key, inner in value.items()}
    return "left-out" if isinstance(value, str) and NAMES_A_SOURCE.search(name) else value


def _registered(table: str, kind: str) -> Any:
    """Releases keep their tables of methods in different modules."""
    for module in ("peft.mapping", "peft.peft_model"):
        found = getattr(importlib.import_module(module), table, {}).get(kind)
        if found:
            return found
    return None


def _load_config(settings: dict[str, Any]) -> Any:
    cls = _registered("PEFT_TYPE_TO_CONFIG_MAPPING", settings["peft_type"])
    with tempfile.TemporaryDirectory() as folder:
        with open(os.path.join(folder, "adapter_config.json"), "w") as stream:
            json.dump(_without_sources(settings), stream)
        return cls.from_pretrained(folder)


def _error_of_loading(settings: dict[str, Any]) -> str | None:
    try:
        _load_config(settings)
    except Exception as error:
        return error_text(error)
    return None


def _prefix(kind: str) -> str | None:
    """What the names of the method's own weights start with."""
    for table in ("PEFT_TYPE_TO_TUNER_MAPPING", "PEFT_TYPE_TO_MODEL_MAPPING"):
        prefix = getattr(_registered(table, kind), "prefix", None)
        if isinstance(prefix, str):
            return prefix
    return {"LORA": "lora_", "ADALORA": "lora_", "IA3": "ia3_"}.get(kind)


def _takes_full_keys() -> bool:
    """Whether a load takes the keys of a plain `state_dict()`, which have the adapter's name."""
    import peft
    import torch

    base = torch.nn.ModuleDict({"layer": torch.nn.Linear(1, 1)})
    try:
        model = peft.PeftModel(base, peft.LoraConfig(r=1, target_modules=["layer"]))
    except AttributeError:  # the oldest releases want a model of transformers
        return False
    key = "base_model.model.layer.lora_B.default.weight"
    peft.set_peft_model_state_dict(model, {key: torch.ones(1, 1)})
    return bool(model.state_dict()[key].item() == 1)


def read_settings(request: dict[str, Any]) -> dict[str, Any]:
    settings = request["settings"]
    cls = _registered("PEFT_TYPE_TO_CONFIG_MAPPING", settings["peft_type"])
    if cls is None:
        return {"has_kind": False, "takes_full_keys": _takes_full_keys()}
    names = inspect.signature(cls).parameters
    known = {name: value for name, value in settings.items() if name in names}
    return {
        "has_kind": True,
        "unknown": [name for name in settings if name not in known],
        "error": _error_of_loading(settings),
        "error_of_known": _error_of_loading(known),
        "prefix": _prefix(settings["peft_type"]),
        "takes_full_keys": _takes_full_keys(),
    }


def _layer(request: dict[str, Any], path: str, width: int) -> Any:
    from torch import nn

    kind, dimensions = request["settings"]["peft_type"], request["layers"][path]
    if path in request["sizes"]:
        rows, columns = request["sizes"][path]
        return nn.Linear(columns, rows)
    if kind == "LN_TUNING":
        return nn.LayerNorm(width)
    if dimensions == 0:
        return nn.Embedding(width, width)
    if dimensions == 2:
        return nn.Linear(width, width)
    return getattr(nn, f"Conv{dimensions - 2}d")(width, width, 1)


def _stand_in(request: dict[str, Any], width: int) -> Any:
    """A model that has only the layers for which the adapter has weights."""
    from torch import nn

    model = nn.Module()
    for path in request["layers"]:
        parent = model
        *steps, last = path.split(".")
        for step in steps:
            if step not in parent._modules:
                parent._modules[step] = nn.Module()
            parent = parent._modules[step]
        parent._modules[last] = _layer(request, path, width)
    return model


def _saved_shapes(request: dict[str, Any], width: int) -> dict[str, Any]:
    import peft

    settings = request["settings"]
    config = _load_config(settings)
    for name in (*NEED_THE_BASE, "base_model_name_or_path"):
        if hasattr(config, name):
            setattr(config, name, None)
    if settings.get("target_modules") == "all-linear":  # which some releases take only by class
        config.target_modules = set(request["layers"])
    if settings["peft_type"] == "TRAINABLE_TOKENS":  # the stand-in has few tokens
        config.token_indices = [0] * len(config.token_indices)
    model = peft.PeftModel(_stand_in(request, width), config)
    if settings["peft_type"] == "ADALORA" and config.rank_pattern:  # as a load does
        model.resize_modules_by_rank_pattern(config.rank_pattern, "default")
    saved = peft.get_peft_model_state_dict(model)
    return {key: list(value.shape) for key, value in saved.items()}


def _refuse_to_compile(*arguments: object, **keywords: object) -> None:
    raise RuntimeError("a rehearsal compiles nothing")


def build_adapter(request: dict[str, Any]) -> dict[str, Any]:
    """What PEFT would save for these layers, at two widths of the base model."""
    from torch.utils import cpp_extension

    with contextlib.ExitStack() as stack:
        stack.enter_context(replaced(cpp_extension, "load", _refuse_to_compile))  # BOFT tries to
        if request["sizes"] or len(request["layers"]) > MOST_REAL_LAYERS:
            stack.enter_context(empty_weights())
        try:
            return {"shapes": [_saved_shapes(request, width) for width in WIDTHS]}
        except Exception as error:
            return {"error": error_text(error)}
