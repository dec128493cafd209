"""Asks the installed scikit-learn what it would do with an estimator that another release saved.

For each estimator in an outline (see outlines.py), a twin is fitted: the same class with the same
plain settings, on a tiny made-up data set. Each way in which the outline differs from the twin
becomes an edit of the twin's own pickle. The edited twin is loaded, and asked to predict.
"""

from __future__ import annotations

import json
from typing import Any, Dict, List

from ckptdoctor.environments.rehearsal.tools import GiveUp
from ckptdoctor.libraries.scikit_learn.rehearsal_comparison import Comparison
from ckptdoctor.libraries.scikit_learn.rehearsal_edits import Edit, false_offers, trouble_with
from ckptdoctor.libraries.scikit_learn.rehearsal_outlines import (
    Value,
    class_of,
    is_blank,
    is_estimator,
    is_fitted,
    is_whole_helper,
    module_named,
)
from ckptdoctor.libraries.scikit_learn.rehearsal_twins import twins

Answer = Dict[str, List[Any]]
ABOUT_INPUT = {"n_features_in_", "feature_names_in_"}  # estimators that learn nothing have these
MOST_TWINS = 500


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


def closest(outline: Value) -> Comparison | None:
    from sklearn.base import BaseEstimator

    cls, best = class_of(outline), None
    for twin in twins(cls, outline) if issubclass(cls, BaseEstimator) else ():
        comparison = Comparison(twin, outline)
        if best is None or comparison.distance < best.distance:
            best = comparison
        if not best.distance:
            break
    return best


def faults_of(comparison: Comparison) -> list[dict[str, Any]]:
    """If the edits do harm together, the causes are those that also do so alone."""
    edits = list(comparison.edits.values())
    together = trouble_with(comparison.twin, edits)
    if together is None:
        return []
    causes: list[tuple[Edit, dict[str, str]]] = []
    for edit in edits:
        alone = trouble_with(comparison.twin, [edit])
        if alone:
            causes.append((edit, alone))
    faults = []
    for edit, trouble in causes or [(edit, together) for edit in edits]:
        fault = {"owner": comparison.owner(edit.role), "kind": edit.kind, **trouble}
        word = edit.outline["value"] if edit.kind == "word" else ""
        faults.append({**fault, "attribute": edit.attribute, "word": word})
    return faults


def report(comparison: Comparison, answer: Answer) -> None:
    if trouble_with(comparison.twin, []):
        answer["doubts"].append(f"{comparison.owner('')} gave no steady result on made-up data")
        return
    answer["rehearsed"].append(comparison.owner(""))
    faults = faults_of(comparison)
    answer["faults"] += faults
    if not faults:
        for method in false_offers(comparison.twin, list(comparison.edits.values())):
            doubt = f"{comparison.owner('')} would claim to have {method}, which raises"
            answer["doubts"].append(doubt)
    answer["unread"] += comparison.unread
    answer["doubts"] += comparison.doubts
    for (role, name), probe in comparison.probes.items():
        if trouble_with(comparison.twin, [probe]):
            doubt = f"{comparison.owner(role)} has {name} in a form that was not rehearsed"
            answer["doubts"].append(doubt)


def estimators(request: dict[str, Any]) -> Answer:
    answer: Answer = {"rehearsed": [], "faults": [], "doubts": [], "unread": []}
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
        elif is_blank(outline) and is_fitted(vars(comparison.twin.estimator).keys() - ABOUT_INPUT):
            unfitted.append(outline["name"])
        else:
            report(comparison, answer)
            waiting += comparison.inner
            has_fitted = has_fitted or not is_blank(outline)
    if unfitted and not has_fitted:  # beside a fitted one, it is a template
        answer["doubts"].append(f"{unfitted[0]} is not fitted")
    return answer
