"""Judges estimators by what the installed release did with their twins."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ckptdoctor.libraries.scikit_learn import LIBRARY, codes, settings
from ckptdoctor.libraries.scikit_learn.outlines import Outline
from ckptdoctor.model.facts import PickleFacts
from ckptdoctor.model.findings import Evidence, Finding
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.evidence import checked, not_checked, rehearse
from ckptdoctor.runtime import wording

if TYPE_CHECKING:
    from ckptdoctor.environments.rehearsal import Rehearsed


def ask(case: Case, pickle: PickleFacts) -> "Rehearsed":
    from ckptdoctor.environments.rehearsal import Rehearsed

    texts = [outline.text for outline, _ in pickle.shapes_of(Outline)]
    if not all(texts):
        return Rehearsed(why_not="the estimators are too large, or nested too deeply")
    return rehearse(case, LIBRARY, "estimators", {"outlines": [json.loads(t) for t in texts]})


def _fault(faults: list[dict[str, str]], reader: str) -> Finding:
    """One finding for the faults of one kind in one class."""
    first = faults[0]
    owner, kind, method, error = first["owner"], first["kind"], first["method"], first["error"]
    attributes = wording.some(sorted({fault["attribute"] for fault in faults} - {""}))
    effect = f"{reader} {'raises' if error else 'gives other results'} in {method}"
    parts: dict[str, Any] = {"evidence": Evidence.REHEARSAL}
    if method == "load":
        has_nodes = (owner, first["attribute"]) == ("Tree", "nodes")
        rule = codes.TREE_LAYOUT if has_nodes else codes.COMPILED_STATE
        what = "arguments" if kind == "arguments" else attributes or "fields"
        message = f"{reader} can't rebuild a {owner} with the file's {what}"
        return rule.finding(message, error_text=error, **parts)
    if error:
        parts["notes"] = (f'the load returns, and {method} would say "{error}"',)
    if kind == "lacks":
        message = f"{owner} has no {attributes}, without which {effect}"
        return codes.ESTIMATOR_ATTRIBUTE.finding(message, **parts)
    if kind != "word":
        message = f"{owner} has its {attributes or 'fields'} in another form, with which {effect}"
        return codes.ESTIMATOR_ATTRIBUTE.finding(message, **parts)
    setting = f"{owner} has {first['attribute']}={first['word']!r}"
    if error or first["word"] in settings.PLACEHOLDERS:
        return codes.ESTIMATOR_SETTING.finding(f"{setting}, with which {effect}", **parts)
    return codes.ESTIMATOR_SETTING.doubt(f"{setting}, which {reader} doesn't know", **parts)


def _unread_settings(answer: dict[str, list[Any]], reader: str) -> Iterator[Finding]:
    reported = {(fault["owner"], fault["attribute"]) for fault in answer["faults"]}
    doubtful: dict[str, None] = {}
    for owner, name, value in answer["unread"]:
        if (name, value) in settings.DECISIVE:
            message = f"{reader} ignores {name}={value!r} in {owner}, and gives other results"
            yield codes.ESTIMATOR_SETTING.finding(message, evidence=Evidence.REHEARSAL)
        elif (owner, name) not in reported and not settings.is_neutral(owner, name, value):
            doubtful[f"{owner}.{name}"] = None
    if doubtful:
        message = f"{reader} doesn't know the file's {wording.some(doubtful)}, which may matter"
        yield codes.ESTIMATOR_SETTING.doubt(message, evidence=Evidence.REHEARSAL)


def findings(case: Case, answer: dict[str, list[Any]], reader: str) -> Iterator[Finding]:
    groups: dict[tuple[str, str], list[dict[str, str]]] = {}
    at_load = [fault for fault in answer["faults"] if fault["method"] == "load"]
    for fault in at_load or answer["faults"]:
        groups.setdefault((fault["owner"], "" if at_load else fault["kind"]), []).append(fault)
    for faults in groups.values():
        yield _fault(faults, reader)
    unread = list(_unread_settings(answer, reader))
    yield from unread
    doubts = answer["doubts"]
    if doubts:
        why = "; ".join(list(dict.fromkeys(doubts))[:3])
        yield not_checked(case, f"whether {reader} can use the model", why)
    elif answer["rehearsed"] and not (groups or unread):
        names = wording.some(dict.fromkeys(answer["rehearsed"]))
        yield checked(
            f"{reader} predicts alike with the file's form of {names}", Evidence.REHEARSAL
        )
