"""Fits a twin of an outlined estimator: its class and plain settings, on made-up data."""

from __future__ import annotations

import contextlib
import copy
import inspect
from typing import Any, Iterator, NamedTuple

from ckptdoctor.libraries.scikit_learn.rehearsal_outlines import Value, class_count, plain_settings

METHODS = ("predict", "predict_proba", "decision_function", "transform", "score_samples")
PLACEHOLDERS = ("deprecated", "warn")  # the defaults of settings that are about to change
# What a placeholder stands for, where that is not the default of the releases before.
MEANINGS = {("AdaBoostClassifier", "algorithm", "deprecated"): "SAMME"}
# These name files, start processes or are evaluated, and change no result.
WITHHELD = ("memory", "input", "n_jobs", "pre_dispatch", "verbose", "random_state")
LARGEST_COUNT, ROWS = 3, 36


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
    if name == "transformers":  # the file's names and words, each for the first column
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


def result_of(estimator: Any, method: str, rows: Any) -> Any:
    import numpy

    numpy.random.seed(0)
    result = getattr(estimator, method)(copy.deepcopy(rows))
    return numpy.asarray(result.toarray() if hasattr(result, "toarray") else result).ravel()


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
