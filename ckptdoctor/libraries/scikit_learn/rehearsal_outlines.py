"""Reads outlines (see outlines.py) in the target's interpreter, and finds their classes."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import re
import sys
from typing import Any, Dict, Iterator

Value = Dict[str, Any]
NOT_LIBRARY_CODE = re.compile(r"\.(tests|conftest|setup|externals|_build_utils|__\w+)(\.|$)")


def module_named(name: str) -> Any:
    if name == "_loss":  # some builds enter this compiled module under its bare name too
        with contextlib.suppress(ImportError):
            importlib.import_module("sklearn._loss._loss")
        if name not in sys.modules:
            raise ModuleNotFoundError(name=name)
        return sys.modules[name]
    if name.partition(".")[0] != "sklearn" or NOT_LIBRARY_CODE.search(name):
        raise ValueError(f"{name} is not among scikit-learn's own modules")
    return importlib.import_module(name)


def class_of(outline: Value) -> Any:
    cls = getattr(module_named(outline["module"]), outline["name"])
    if not isinstance(cls, type) or cls.__module__.partition(".")[0] not in ("sklearn", "_loss"):
        raise ValueError(f"{outline['name']} is not a class of scikit-learn's")
    return cls


def is_setting(name: str) -> bool:
    return name == name.strip("_")


def is_fitted(attributes: Any) -> bool:
    return any(name.endswith("_") for name in attributes)


def is_blank(outline: Value) -> bool:
    """Whether it was saved before `fit`. Some releases keep all that is learned in private."""
    attributes = outline["attributes"]
    kinds = {attributes[name]["kind"] for name in attributes if not is_setting(name)}
    return not is_fitted(attributes) and not kinds & {"array", "object"}


def is_estimator(outline: Value) -> bool:
    return "_sklearn_version" in outline["attributes"]


def is_whole_helper(outline: Value) -> bool:
    """A kernel, a splitter or a selector holds its constructor's arguments, and learns nothing."""
    try:
        parameters = inspect.signature(class_of(outline)).parameters
    except Exception:
        return False
    is_plain = outline["arguments"] is None and "state" not in outline
    return is_plain and set(parameters) == set(outline["attributes"])


def objects_in(outline: Value) -> Iterator[Value]:
    """The outermost objects in a value, which may be one itself."""
    if outline["kind"] == "object":
        yield outline
    for item in outline.get("items", ()):
        yield from objects_in(item)


def class_count(outline: Value) -> int:
    """That of the estimator or of one inside it; 0 if there is no classifier."""
    attributes = outline["attributes"]
    if "classes_" in attributes:
        return int((attributes["classes_"].get("shape") or [2])[0])
    inner = [each for value in attributes.values() for each in objects_in(value)]
    return max(map(class_count, inner), default=0)


def plain_settings(outline: Value) -> dict[str, Any]:
    settings = {}
    for name, value in outline["attributes"].items():
        if value["kind"] == "plain":
            settings[name] = value["value"]
        elif value["kind"] == "tuple" and all("value" in item for item in value["items"]):
            settings[name] = tuple(item["value"] for item in value["items"])
    return settings
