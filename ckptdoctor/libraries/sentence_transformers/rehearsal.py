"""Has sentence-transformers load a folder of ours, which holds the JSON of one module.

The load is stopped before it would read a model or weights.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import json
import os
import tempfile
from typing import Any

from ckptdoctor.environments.rehearsal.tools import empty_weights, error_text, replaced, shapes_in

PACKAGE = "sentence_transformers"
# The packages from which one release or another exports its modules.
HOMES = (
    "models",
    "base.modules",
    "sentence_transformer.modules",
    "sparse_encoder.modules",
    "sparse_encoder.models",
)


class Stop(BaseException):
    """Ends the load. No `except Exception` of the library catches it."""


def _find(name: str) -> Any:
    import torch

    module, _, cls = name.rpartition(".")
    steps = module.split(".")
    if steps[0] != PACKAGE or not all(step[:1].isalpha() for step in steps):
        raise ImportError(f"{name} is no class of {PACKAGE}")
    found = getattr(importlib.import_module(module), cls)
    if inspect.ismodule(found):  # a class hides the module of the same name, or the other way round
        found = getattr(found, cls)
    is_module = isinstance(found, type) and issubclass(found, torch.nn.Module)
    if not is_module or not found.__module__.startswith(PACKAGE):
        raise ImportError(f"{name} is no module of {PACKAGE}")
    return found


def locate(request: dict[str, Any]) -> dict[str, Any]:
    """The name under which this release has a module's class, and the error for the given name."""
    importlib.import_module(PACKAGE)
    name, error = request["type"], None
    for candidate in (name, *(f"{PACKAGE}.{home}.{name.rpartition('.')[2]}" for home in HOMES)):
        try:
            cls = _find(candidate)
        except Exception as raised:
            error = error or error_text(raised)
            continue
        encoders = getattr(inspect.getmodule(cls), "_ENCODER_ONLY_MODELS", ())
        return {
            "type": candidate,
            "error": error,
            "parameters": list(inspect.signature(cls.__init__).parameters),
            "encoders": {getattr(config, "model_type", ""): own for config, _, own in encoders},
        }
    return {"type": None, "error": error}


def _load(files: dict[str, Any], folders: list[str]) -> Any:
    model = importlib.import_module(PACKAGE).SentenceTransformer
    options: dict[str, Any] = {"device": "cpu"}
    if "local_files_only" in inspect.signature(model.__init__).parameters:
        options["local_files_only"] = True
    with tempfile.TemporaryDirectory() as top:
        for folder in folders:
            os.mkdir(os.path.join(top, folder))
        for name, content in files.items():
            with open(os.path.join(top, name), "w") as stream:
                json.dump(content, stream)
        return model(top, **options)


def _listing(name: str, path: str) -> dict[str, Any]:
    return {"modules.json": [{"idx": 0, "name": "0", "path": path, "type": name}]}


def module(request: dict[str, Any]) -> dict[str, Any]:
    """The error of the load or else the settings that the module took, and its weights."""
    import transformers

    cls = _find(request["type"])
    construct = cls.__init__
    answer: dict[str, Any] = {"taken": list(getattr(cls, "config_key_renames", ()))}

    @functools.wraps(construct)
    def construct_and_stop(built: Any, *arguments: Any, **settings: Any) -> None:
        answer["taken"] += settings
        construct(built, *arguments, **settings)
        answer["expected"] = shapes_in(built)
        raise Stop

    def stop(*arguments: Any, **keywords: Any) -> None:
        raise Stop

    path = "" if request["is_in_root"] else "module"
    files = _listing(request["type"], path)
    if request["settings_name"]:
        files[os.path.join(path, request["settings_name"])] = request["settings"]
    with contextlib.ExitStack() as stack:
        stack.enter_context(empty_weights())
        stack.enter_context(replaced(cls, "__init__", construct_and_stop))
        stack.enter_context(replaced(transformers.AutoConfig, "from_pretrained", stop))
        try:
            _load(files, [path] if path and request["has_folder"] else [])
        except Stop:
            return answer
        except Exception as error:
            return {"error": error_text(error)}
    raise RuntimeError("the load built no such module")


def model(request: dict[str, Any]) -> dict[str, Any]:
    """What a model with these settings has in effect, or the error of its load."""
    files = _listing(locate({"type": f"{PACKAGE}.models.Normalize"})["type"], "module")
    files["config_sentence_transformers.json"] = request["config"]
    try:
        loaded = _load(files, ["module"])
    except Exception as error:
        return {"error": error_text(error)}
    known = ("prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim")
    return {"in_effect": {key: getattr(loaded, key, None) for key in known}}
