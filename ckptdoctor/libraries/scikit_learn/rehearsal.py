"""Asks the installed scikit-learn what it would do with an estimator that another release saved.

For each estimator in an outline (see outlines.py), a twin is fitted: the same class with the same
plain settings, on a tiny made-up data set. Each way in which the outline differs from the twin
becomes an edit of the twin's own pickle. The edited twin is loaded, and asked to predict.
"""

from __future__ import annotations

import contextlib
import copy
import copyreg
import importlib
import inspect
import io
import json
import pickle
import re
import sys
from typing import Any, Callable, Dict, Iterator, NamedTuple

from ckptdoctor.environments.rehearsal.tools import GiveUp, error_text

Value = Dict[str, Any]
METHODS = ("predict", "predict_proba", "decision_function", "transform", "score_samples")
PLACEHOLDERS = ("deprecated", "warn")  # the defaults of settings that are about to change
# What a placeholder stands for, where that is not the default of the releases before.
MEANINGS = {("AdaBoostClassifier", "algorithm", "deprecated"): "SAMME"}
# These name files, start processes or are evaluated, and change no result.
WITHHELD = ("memory", "input", "n_jobs", "pre_dispatch", "verbose", "random_state")
ABOUT_INPUT = ("n_features_in_", "feature_names_in_")  # estimators that learn nothing have these
NOT_LIBRARY_CODE = re.compile(r"\.(tests|conftest|setup|externals|_build_utils|__\w+)(\.|$)")
LARGEST_COUNT, ROWS, MOST_TWINS = 3, 36, 200


# Names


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


def look_up(request: dict[str, Any]) -> str:
    """In the words of the measured table."""
    try:
        found = module_named(request["module"])
    except ModuleNotFoundError as error:
        return f"no module {error.name}"
    for step in request["name"].split("."):
        if not hasattr(found, step):
            return "no name"
        found = getattr(found, step)
    return "found"


def class_of(outline: Value) -> Any:
    cls = getattr(module_named(outline["module"]), outline["name"])
    if not isinstance(cls, type) or cls.__module__.partition(".")[0] not in ("sklearn", "_loss"):
        raise ValueError(f"{outline['name']} is not a class of scikit-learn's")
    return cls


# Outlines


def is_setting(name: str) -> bool:
    return name == name.strip("_")


def is_fitted(attributes: Any) -> bool:
    return any(name.endswith("_") for name in attributes)


def has_learned(estimator: Any) -> bool:
    return is_fitted(set(vars(estimator)) - set(ABOUT_INPUT))


def is_blank(outline: Value) -> bool:
    """Whether it was saved before `fit`. Some releases keep all that is learned in private."""
    attributes = outline["attributes"]
    kinds = {attributes[name]["kind"] for name in attributes if not is_setting(name)}
    return not is_fitted(attributes) and not kinds & {"array", "object"}


def is_estimator(outline: Value) -> bool:
    return "_sklearn_version" in outline["attributes"]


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
        return int((attributes["classes_"].get("shape") or [LARGEST_COUNT])[0])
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
        # A named step may be a word, such as "passthrough", where the twin has an estimator.
        steps = [item["items"] for item in outline["items"] if item["kind"] == "tuple"]
        words = {step[0].get("value"): step[1].get("value") for step in steps if len(step) > 1}
        for index, step in enumerate(value):
            is_step = isinstance(step, tuple) and len(step) > 1 and hasattr(step[1], "fit")
            if is_step and words.get(step[0]):
                value = [*value[:index], (step[0], words[step[0]], *step[2:]), *value[index + 1 :]]
    return value


# Twins


class Twin(NamedTuple):
    estimator: Any
    rows: Any  # what its methods are given
    results: dict[str, Any]  # by method
    refused: list[str]  # the file's settings with which it could not be fitted


def data_sets(cls: Any, outline: Value) -> Iterator[tuple[Any, Any]]:
    """Inputs and targets of each usual kind. The targets have as many classes as the file."""
    import numpy
    from scipy import sparse

    table = numpy.random.RandomState(0).rand(ROWS, 4) + 0.1
    classes = class_count(outline)
    labels = numpy.argsort(numpy.argsort(table[:, 0] + table[:, 1])) * (classes or 2) // ROWS
    targets = labels if classes else table.sum(axis=1)
    words = numpy.array(["ant", "bee", "cat", "dog", "eel"], object)[(table * 4).astype(int)]
    if cls.__module__.startswith("sklearn.impute"):
        yield numpy.where(table < 0.2, numpy.nan, table), targets
    if cls.__name__.endswith("Encoder"):
        yield words, labels
    yield table, targets
    yield sparse.csr_matrix(table), targets
    yield table, numpy.stack([targets, targets[::-1]], axis=1)
    yield table, targets[:, None]
    yield table, labels
    yield numpy.exp(-abs(table[:, :1] - table[:, 0])), targets  # wide, and a precomputed kernel
    yield words, labels
    yield [" ".join(row) for row in words], labels
    yield [dict.fromkeys(row, 1) for row in words], labels
    yield table[:, 0], targets
    yield labels, None
    yield words.tolist(), None


def stand_in(name: str, outline: Value) -> Any:
    """For a setting that has no default. The file's own inner estimators get their own twins."""
    from sklearn import linear_model, preprocessing

    scaler = preprocessing.StandardScaler
    is_classifier = class_count(outline) > 0
    model = linear_model.LogisticRegression if is_classifier else linear_model.LinearRegression
    if name == "transformers":
        steps = [step.get("items", ()) for step in outline["attributes"][name]["items"]]
        return [(step[0].get("value", str(n)), step[1].get("value") or scaler(), [0])
                for n, step in enumerate(steps)]  # fmt: skip
    return {
        "steps": [("scaler", scaler()), ("model", linear_model.LinearRegression())],
        "transformer_list": [("scaler", scaler())],
        "estimators": [("model", model())],
        "param_grid": {"fit_intercept": [True]},
        "param_distributions": {"fit_intercept": [True]},
    }.get(name, model())


def own_settings(cls: Any, outline: Value) -> dict[str, Any]:
    """What a twin has where the file says nothing that can be passed on."""
    settings = {}
    for name, parameter in inspect.signature(cls).parameters.items():
        default = parameter.default
        is_wrapped = name == "estimator" and not hasattr(cls, "__len__")  # not an ensemble's
        if default is parameter.empty or (is_wrapped and default is None):
            settings[name] = stand_in(name, outline)
        elif name == "random_state":
            settings[name] = 0
        elif type(default) is int:
            settings[name] = min(default, LARGEST_COUNT)
    return settings


def fitted(cls: Any, settings: dict[str, Any], rows: Any, targets: Any) -> Any:
    """None if the library refuses."""
    try:
        estimator = cls(**copy.deepcopy(settings))
        estimator.fit(*((rows,) if targets is None else (rows, targets)))
    except Exception:
        return None
    return estimator


def twins(cls: Any, outline: Value) -> Iterator[Twin]:
    own, known = own_settings(cls, outline), inspect.signature(cls).parameters
    wanted = {}
    for name, value in plain_settings(outline).items():
        value = MEANINGS.get((cls.__name__, name, value), value)
        is_passed = name in known and name not in WITHHELD and value not in PLACEHOLDERS
        if is_passed and repr(value) != repr(own.get(name, known[name].default)):
            wanted[name] = value
    for rows, targets in data_sets(cls, outline):
        taken = dict(wanted)
        estimator = fitted(cls, {**own, **taken}, rows, targets)
        if estimator is None and wanted:
            taken, estimator = {}, fitted(cls, own, rows, targets)
            for name in [*wanted, *wanted]:  # twice, as one setting may need another
                if estimator is not None and name not in taken:
                    better = fitted(cls, {**own, **taken, name: wanted[name]}, rows, targets)
                    if better is not None:
                        taken[name], estimator = wanted[name], better
        methods = [method for method in METHODS if hasattr(estimator, method)]
        results = {}
        for method in methods:
            with contextlib.suppress(Exception):
                results[method] = result_of(copy.deepcopy(estimator), method, rows)
        if estimator is not None and (results or not methods):
            yield Twin(estimator, rows, results, [name for name in wanted if name not in taken])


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


# Edits


class Edit(NamedTuple):
    role: str
    kind: str  # lacks, word, form, arguments or state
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
            if self.kind != "lacks":
                is_word = self.kind == "word"
                how[2][self.attribute] = self.outline["value"] if is_word else recast(value, self.outline)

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


def result_of(estimator: Any, method: str, rows: Any) -> Any:
    import numpy

    numpy.random.seed(0)
    result = getattr(estimator, method)(copy.deepcopy(rows))
    return numpy.asarray(result.toarray() if hasattr(result, "toarray") else result).ravel()


class Comparison:
    """How an outline differs from a twin, and what comes of that."""

    def __init__(self, twin: Twin, outline: Value) -> None:
        self.twin, self.outline, self.parts = twin, outline, parts_of(twin.estimator)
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
        settings = plain_settings(outline)
        for name in twin.refused:
            if isinstance(settings[name], str):
                self.unread.append((outline["name"], name, settings[name]))
            elif settings[name] is None:
                self.add(Edit("", "word", name, {"value": None}))
            else:
                self.probes["", name] = Edit("", "word", name, {"value": settings[name]})
        self.distance += len(self.probes) + len(self.doubts)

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
        elif state:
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
                self.distance += outline["kind"] == "array" and not outline["record"]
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

    def outcome(self, edits: list[Edit]) -> dict[str, str] | None:
        """None if the edited twin gives what the twin gives."""
        import numpy

        method = "load"
        try:
            estimator = reloaded(self.twin, edits)
            for method, expected in self.twin.results.items():
                try:
                    numpy.testing.assert_array_equal(result_of(estimator, method, self.twin.rows), expected)
                except AssertionError:
                    return {"method": method, "error": ""}
        except Exception as error:
            return {"method": method, "error": error_text(error)}
        return None

    def report(self, answer: dict[str, list[Any]]) -> None:
        if self.outcome([]):
            answer["doubts"].append(f"{self.owner('')} gave no steady result on made-up data")
            return
        edits = list(self.edits.values())
        together = self.outcome(edits)
        if together:
            causes = [(edit, self.outcome([edit])) for edit in edits]
            for edit, outcome in [each for each in causes if each[1]] or [(edit, together) for edit in edits]:
                fault = {"owner": self.owner(edit.role), "kind": edit.kind, "attribute": edit.attribute}
                word = edit.outline["value"] if edit.kind == "word" else ""
                answer["faults"].append({**fault, "word": word, **(outcome or {})})
        for role, name in self.probes:
            if self.outcome([self.probes[role, name]]):
                self.doubts.append(f"{self.owner(role)} has {name} in a form that was not rehearsed")
        answer["doubts"] += self.doubts
        answer["unread"] += self.unread
        answer["rehearsed"].append(self.owner(""))


def is_whole_helper(outline: Value) -> bool:
    """A kernel, a splitter or a selector holds its constructor's arguments, and learns nothing."""
    try:
        parameters = inspect.signature(class_of(outline)).parameters
    except Exception:
        return False
    is_plain = outline["arguments"] is None and "state" not in outline
    return is_plain and set(parameters) == set(outline["attributes"])


def closest(outline: Value) -> Comparison | None:
    best = None
    for twin in twins(class_of(outline), outline):
        comparison = Comparison(twin, outline)
        if best is None or comparison.distance < best.distance:
            best = comparison
        if not best.distance:
            break
    return best


def estimators(request: dict[str, Any]) -> dict[str, list[Any]]:
    answer: dict[str, list[Any]] = {"rehearsed": [], "faults": [], "doubts": [], "unread": []}
    unfitted, has_fitted = [], False
    waiting, done = list(request["outlines"]), set()
    while waiting:
        outline = waiting.pop(0)
        if json.dumps(outline) in done:
            continue
        done.add(json.dumps(outline))
        if len(done) > MOST_TWINS:
            raise GiveUp(f"the file has more than {MOST_TWINS} different estimators")
        if not is_estimator(outline):
            if not is_whole_helper(outline):
                answer["doubts"].append(f"{outline['name']} is no estimator")
            continue
        comparison = closest(outline)
        if comparison is None:
            answer["doubts"].append(f"{outline['name']} could not be fitted on made-up data")
        elif has_learned(comparison.twin.estimator) and is_blank(outline):
            unfitted.append(outline["name"])
        else:
            comparison.report(answer)
            waiting += comparison.inner
            has_fitted = has_fitted or not is_blank(outline)
    if unfitted and not has_fitted:  # beside a fitted one, it is a template
        answer["doubts"].append(f"{unfitted[0]} is not fitted")
    return answer
