"""Gives a twin's own pickle the form that the file has, and loads and uses it."""

from __future__ import annotations

import copyreg
import io
import pickle
import sys
from typing import Any, Callable, Iterator, NamedTuple

from ckptdoctor.environments.rehearsal.tools import error_text
from ckptdoctor.libraries.scikit_learn.rehearsal_outlines import Value, is_fitted
from ckptdoctor.libraries.scikit_learn.rehearsal_twins import METHODS, Twin, result_of


def role_of(name: str, attributes: Any) -> str:
    """An ensemble holds an unfitted template beside its fitted members."""
    return name + ("" if is_fitted(attributes) else " (unfitted)")


def reduced(part: Any) -> list[Any]:
    """How an object is pickled: a callable, its arguments, and its state."""
    return [*part.__reduce_ex__(2), None][:3]


def parts_of(estimator: Any) -> dict[str, list[Any]]:
    """The objects inside a twin, by role. Its own role is empty."""
    parts: dict[str, list[Any]] = {}

    class Recorder(pickle.Pickler):
        def persistent_id(self, part: Any) -> None:
            kind = type(part)
            is_ours = kind.__module__.partition(".")[0] in ("sklearn", "_loss", "scipy")
            if is_ours and not isinstance(part, (dict, tuple, type)):
                role = role_of(kind.__name__, getattr(part, "__dict__", ()))
                parts.setdefault("" if part is estimator else role, []).append(part)

    Recorder(io.BytesIO(), 2).dump(estimator)
    return parts


def recast(value: Any, outline: Value) -> Any:
    """The twin's value in the file's form, or the same object if it has that form."""
    import numpy

    if outline.get("record") and isinstance(value, numpy.ndarray) and value.dtype.names:
        records = numpy.zeros(value.shape, numpy.dtype(outline["record"]))
        for name in set(value.dtype.names) & set(outline["record"]["names"]):
            records[name] = value[name]
        return value if records.dtype == value.dtype else records
    if outline["kind"] == "array" and isinstance(value, numpy.ndarray):
        if outline["has_boxed_numbers"] and value.dtype.kind in "iuf":
            return value.astype(object)
        if value.ndim == 1 and len(outline["shape"]) == 2 and outline["shape"][0] == 1:
            return value[None]
        if value.ndim == 2 and len(outline["shape"]) == 1 and len(value) == 1:
            return value[0]
    if outline["kind"] == "list" and isinstance(value, list):
        return recast_steps(value, outline)
    return value


def recast_steps(value: list[Any], outline: Value) -> list[Any]:
    """A named step may be a word, such as "passthrough", where the twin has an estimator."""
    steps = [item["items"] for item in outline["items"] if item["kind"] == "tuple"]
    words = {step[0].get("value"): step[1].get("value") for step in steps if len(step) > 1}
    for index, step in enumerate(value):
        is_step = isinstance(step, tuple) and len(step) > 1 and hasattr(step[1], "fit")
        if is_step and words.get(step[0]):
            value = [*value[:index], (step[0], words[step[0]], *step[2:]), *value[index + 1 :]]
    return value


class Edit(NamedTuple):
    """A change to how the objects of one role are pickled.

    An attribute is left out ("lacks"), gets the file's plain value ("word") or is recast ("form").
    A compiled class gets as many "arguments", or as much "state", as in the file.
    """

    role: str
    kind: str
    attribute: str = ""
    outline: Any = None

    def apply(self, part: Any, how: list[Any]) -> None:
        if self.kind == "arguments":
            how[:2] = self.call(type(part), how)
        elif self.kind == "state":
            how[2] = how[2][: len(self.outline["items"])]
        elif self.attribute in how[2]:
            how[2] = dict(how[2])
            value = how[2].pop(self.attribute)
            if self.kind == "word":
                how[2][self.attribute] = self.outline["value"]
            elif self.kind == "form":
                how[2][self.attribute] = recast(value, self.outline)

    def call(self, cls: Any, how: list[Any]) -> tuple[Any, tuple[Any, ...]]:
        if "checksum" in self.outline:  # of the fields of a compiled class
            helper = getattr(sys.modules[cls.__module__], "__pyx_unpickle_" + cls.__name__)
            return helper, (cls, self.outline["checksum"], None)
        given = [argument.get("value") for argument in self.outline["arguments"]]
        own = list(how[1]) if how[0] is cls else []
        return cls, tuple(own[: len(given)] + given[len(own) :])


def reloaded(twin: Twin, edits: list[Edit]) -> Any:
    parts = parts_of(twin.estimator)
    roles = {id(part): role for role in parts for part in parts[role]}

    def reduce(part: Any) -> tuple[Any, ...]:
        how = reduced(part)
        for edit in edits:
            if roles.get(id(part)) == edit.role:
                edit.apply(part, how)
        return tuple(how)

    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, 4)
    table: dict[Any, Callable[[Any], Any]] = dict(copyreg.dispatch_table)
    pickler.dispatch_table = {**table, **{type(parts[edit.role][0]): reduce for edit in edits}}
    pickler.dump(twin.estimator)
    return pickle.loads(stream.getvalue())


def trouble_with(twin: Twin, edits: list[Edit]) -> dict[str, str] | None:
    """The first call that raises or gives another result; None if the edits change nothing."""
    import numpy

    method = "load"
    try:
        estimator = reloaded(twin, edits)
        for method, expected in twin.results.items():
            result = result_of(estimator, method, twin.rows)
            is_number = expected.dtype.kind == "f"
            compare = numpy.testing.assert_allclose if is_number else numpy.testing.assert_equal
            try:
                compare(result.astype(expected.dtype), expected)
            except AssertionError:
                return {"method": method, "error": ""}
    except Exception as error:
        return {"method": method, "error": error_text(error)}
    return None


def false_offers(twin: Twin, edits: list[Edit]) -> Iterator[str]:
    """Methods that only the edited twin has, and that raise. Callers choose one by `hasattr`."""
    estimator = reloaded(twin, edits)
    for method in METHODS:
        if hasattr(estimator, method) and not hasattr(twin.estimator, method):
            try:
                result_of(estimator, method, twin.rows)
            except Exception:
                yield method
