"""Lists the ways in which an outline differs from a twin, as edits where that is possible."""

from __future__ import annotations

import inspect
from typing import Any

from ckptdoctor.libraries.scikit_learn.rehearsal_edits import (
    Edit,
    parts_of,
    recast,
    reduced,
    role_of,
)
from ckptdoctor.libraries.scikit_learn.rehearsal_outlines import (
    Value,
    is_estimator,
    is_fitted,
    is_setting,
    is_whole_helper,
    objects_in,
    plain_settings,
)
from ckptdoctor.libraries.scikit_learn.rehearsal_twins import WITHHELD, Twin


def resembles(value: Any, outline: Value) -> bool:
    """Whether code that takes the twin's value can be expected to take the file's."""
    import numpy

    kind = outline["kind"]
    if value is None or kind == "other" or outline.get("value", 0) is None:
        return True
    if kind == "plain":
        is_text = isinstance(value, str) or isinstance(outline["value"], str)
        return bool(numpy.ndim(value) == 0 and (not is_text or value == outline["value"]))
    if kind == "array":
        return isinstance(value, numpy.ndarray) and value.ndim == len(outline["shape"])
    if kind == "object":
        return is_estimator(outline) or type(value).__name__ == str(outline["name"])
    return isinstance(value, dict if kind == "dict" else (list, tuple))


class Comparison:
    """`distance` counts the differences that another data set may remove."""

    def __init__(self, twin: Twin, outline: Value) -> None:
        self.twin, self.parts = twin, parts_of(twin.estimator)
        self.edits: dict[tuple[str, str, str], Edit] = {}
        # Where no edit can imitate the file, these find out whether the attribute matters.
        self.probes: dict[tuple[str, str], Edit] = {}
        self.doubts: list[str] = []
        self.unread: list[tuple[str, str, Any]] = []  # settings, with their owners and values
        self.inner: list[Value] = []  # estimators that need their own twins
        self.distance = len(twin.refused)
        self.given = {outline["name"]}  # the classes for which the twin has stand-ins
        for name in inspect.signature(type(twin.estimator)).parameters:
            self.note_given(outline["attributes"].get(name, {"kind": "other"}))
        self.compare("", outline)
        self.note_refused(outline)
        self.distance += len(self.probes) + len(self.doubts)

    def note_refused(self, outline: Value) -> None:
        settings = plain_settings(outline)
        for name in self.twin.refused:
            if isinstance(settings[name], str):
                self.unread.append((outline["name"], name, settings[name]))
            elif settings[name] is None:
                self.add(Edit("", "word", name, {"value": None}))
            else:
                self.probes["", name] = Edit("", "word", name, {"value": settings[name]})

    def note_given(self, value: Value) -> None:
        self.given.update(each["name"] for each in objects_in(value) if is_estimator(each))

    def owner(self, role: str) -> str:
        return type(self.parts[role][0]).__name__

    def add(self, edit: Edit) -> None:
        self.edits.setdefault((edit.role, edit.kind, edit.attribute), edit)

    def compare(self, role: str, outline: Value) -> None:
        part = self.parts[role][0]
        maker, arguments, state = reduced(part)
        if "checksum" in outline or outline["arguments"] is not None:
            count = len(arguments) if maker is type(part) else None
            if "checksum" in outline or count != len(outline["arguments"]):
                self.add(Edit(role, "arguments", outline=outline))
        if "state" in outline:
            self.compare_compiled(role, state, outline["state"])
        elif isinstance(state, dict):
            self.compare_attributes(role, state, outline["attributes"])
        elif state and "checksum" not in outline:
            self.doubts.append(f"{outline['name']} is stored in another form")

    def compare_compiled(self, role: str, state: Any, outline: Value) -> None:
        items = outline.get("items", [])
        if isinstance(state, tuple) and len(items) < len(state):
            self.add(Edit(role, "state", outline=outline))
        elif not isinstance(state, tuple) or len(items) > len(state):
            self.doubts.append(f"{self.owner(role)} is stored in another form")
        else:
            for value, item in zip(state, items):
                if recast(value, item) is not value or not resembles(value, item):
                    self.doubts.append(f"{self.owner(role)} is stored in another form")
        self.compare_inner(role, "", outline)

    def compare_attributes(self, role: str, state: dict[str, Any], held: dict[str, Value]) -> None:
        for name in state:
            if name not in held:
                self.add(Edit(role, "lacks", name))
        for name, outline in held.items():
            stored = outline.get("value")
            if name == "_sklearn_version" or name in WITHHELD:
                continue
            if name not in state:
                self.note_unread(role, name, outline)
                continue
            value = state[name]
            if is_setting(name) and isinstance(stored, str):
                if not (isinstance(value, str) and value == stored):
                    self.add(Edit(role, "word", name, outline))
            elif recast(value, outline) is not value:
                self.add(Edit(role, "form", name, outline))
                self.distance += not resembles(value, outline)
            elif not is_setting(name) and not resembles(value, outline):
                self.probes[role, name] = Edit(role, "lacks", name)
            elif isinstance(stored, bool) and not is_setting(name):
                self.distance += value is not stored
            self.compare_inner(role, name, outline)

    def note_unread(self, role: str, name: str, outline: Value) -> None:
        inner = [each for each in objects_in(outline) if is_estimator(each)]
        if any(is_fitted(each["attributes"]) for each in inner):
            self.unread.append((self.owner(role), name, "a fitted " + inner[0]["name"]))
        elif is_setting(name) and not inner:
            self.unread.append((self.owner(role), name, outline.get("value", outline["kind"])))

    def compare_inner(self, role: str, name: str, value: Value) -> None:
        for outline in objects_in(value):
            inner_role = role_of(outline["name"], outline["attributes"])
            if inner_role in self.parts and outline["name"] not in self.given:
                self.compare(inner_role, outline)
            elif is_estimator(outline):
                self.inner.append(outline)
            elif name and not is_whole_helper(outline):
                self.probes[role, name] = Edit(role, "lacks", name)
            elif not name:
                self.doubts.append(f"the {outline['name']} in {self.owner(role)} was not rehearsed")
