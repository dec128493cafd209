"""Asks diffusers for its classes, and has it build a scheduler or an empty model."""

from __future__ import annotations

import importlib
from typing import Any

from ckptdoctor.environments.rehearsal.tools import empty_weights, error_text, shapes_in


def _remapped(function: str, *names: str) -> Any:
    """What a release makes of a class that has moved, if it has that function."""
    import diffusers.pipelines.pipeline_utils  # noqa: F401

    try:
        loading = importlib.import_module("diffusers.pipelines.pipeline_loading_utils")
    except ImportError:
        return None
    return getattr(loading, function)(*names) if hasattr(loading, function) else None


def _find(library: str, name: str) -> Any:
    """A class of diffusers, of one of its pipelines, or of transformers. None for any other."""
    import diffusers

    library = _remapped("_maybe_remap_relocated_pipeline_class", library, name) or library
    if library == "transformers":
        name = _remapped("_maybe_remap_transformers_class", name) or name
    if library in ("diffusers", "transformers"):
        found = getattr(importlib.import_module(library), name)
    elif library[:1].isalpha() and hasattr(diffusers.pipelines, library):
        found = getattr(getattr(diffusers.pipelines, library), name)
    else:
        return None
    if not isinstance(found, type) or not found.__module__.startswith(
        ("diffusers", "transformers")
    ):
        raise TypeError(f"{name} is no class of {library}")
    if type(found).__name__ == "DummyObject":
        found()  # it raises, and names the package that is missing
    return found


def _bases(cls: type) -> list[str]:
    return [base.__name__ for base in cls.__mro__]


def describe(request: dict[str, Any]) -> dict[str, Any]:
    """Whether there is such a class, and which files it reads."""
    import diffusers  # noqa: F401

    try:
        cls = _find(request["library"], request["cls"])
    except Exception as error:
        return {"error": error_text(error)}
    if cls is None:
        return {"is_foreign": True}
    is_slow_tokenizer = {"PreTrainedTokenizer", "PythonBackend"} & set(_bases(cls))
    return {
        "bases": _bases(cls),
        "config_name": getattr(cls, "config_name", None),
        "vocabulary": list(cls.vocab_files_names.values()) if is_slow_tokenizer else [],
    }


def _ignored(cls: Any, config: dict[str, Any]) -> dict[str, bool]:
    """The settings that the class doesn't take, and whether each is one of a related class."""
    taken, unexpected = cls.extract_init_dict(dict(config))[:2]
    defaults = config.get("_use_default_values", ())
    ignored = [key for key in config if key not in taken and key not in defaults]
    return {key: key not in unexpected for key in ignored if not key.startswith("_")}


def pipeline(request: dict[str, Any]) -> dict[str, Any]:
    import diffusers

    index = request["index"]
    cls = _find("diffusers", request["cls"])
    try:
        ignored = _ignored(cls, index)
    except Exception as error:
        return {"error": error_text(error)}
    components, _ = diffusers.DiffusionPipeline._get_signature_keys(cls)
    return {
        "components": sorted(components),
        "optional": list(cls._optional_components),
        "ignored": ignored,
        "is_connected": getattr(cls, "_load_connected_pipes", False),
    }


def _as_loaded(model: Any, stored: dict[str, list[int]]) -> dict[str, list[int]]:
    """The stored weights, under the keys that the model gives those of early releases."""
    import torch

    state = {key: torch.empty(shape, device="meta") for key, shape in stored.items()}
    for method in ("_fix_state_dict_keys_on_load", "_convert_deprecated_attention_blocks"):
        if hasattr(model, method):
            getattr(model, method)(state)
            break
    return {key: list(tensor.shape) for key, tensor in state.items()}


def component(request: dict[str, Any]) -> dict[str, Any]:
    cls, config = _find(request["library"], request["cls"]), request["config"]
    try:
        with empty_weights():
            built = cls.from_config(dict(config))
        answer: dict[str, Any] = {"ignored": _ignored(type(built), config)}
    except Exception as error:
        return {"error": error_text(error)}
    answer["cls"] = type(built).__name__
    if request["stored"] is not None:
        answer["expected"] = shapes_in(built)
        answer["stored"] = _as_loaded(built, request["stored"])
        answer["may_be_unused"] = getattr(built, "_keys_to_ignore_on_load_unexpected", None) or []
    return answer
