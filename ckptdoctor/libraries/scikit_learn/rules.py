"""scikit-learn promises nothing for a model that another release saved."""

from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.environments.symbols import Status, Symbol
from ckptdoctor.knowledge.versions import Version, numbers, spelled
from ckptdoctor.libraries.common import measured_names
from ckptdoctor.libraries.scikit_learn import LIBRARY, by_rehearsal, by_table, codes
from ckptdoctor.libraries.scikit_learn.outlines import Outline
from ckptdoctor.libraries.scikit_learn.read import LOGISTIC_SCHEME, Estimator
from ckptdoctor.model.facts import Global, PickleFacts
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.rules.case import Case, NameLookup
from ckptdoctor.rules.checks.evidence import not_checked, rehearse
from ckptdoctor.rules.rule import check_pickle

SKLEARN = LIBRARY.name
# Confirmed by tools/accuracy.py.
FIRST_WITH_MISSING_VALUES, FIRST_WITH_FRACTIONS = (1, 3), (1, 4)
FIRST_WITHOUT_MULTI_CLASS = (1, 8)  # source: measured.txt


def _tree_layout(case: Case, reader: Version) -> Iterator[Finding]:
    is_new = reader >= FIRST_WITH_MISSING_VALUES
    if use := case.forms.get(f"tree {'without' if is_new else 'with'} missing values"):
        bound = spelled(FIRST_WITH_MISSING_VALUES)
        yield codes.TREE_LAYOUT.finding(
            f"the trees are from {'before' if is_new else 'at least'} {bound}, "
            f"and {SKLEARN} {spelled(reader)} refuses their nodes",
            offset=use.offset,
            error_text="ValueError: node array from the pickle has an incompatible dtype",
        )


def _changed_meanings(case: Case, reader: Version) -> Iterator[Finding]:
    """What has the same form in two releases, so that no rehearsal can see it."""
    name = f"{SKLEARN} {spelled(reader)}"
    use = case.forms.get("tree of counts")
    if use and reader >= FIRST_WITH_FRACTIONS and "tree without missing values" not in case.forms:
        message = f"the trees hold counts, which {name} takes for probabilities"
        yield codes.TREE_VALUES.finding(message, offset=use.offset)
    if (use := case.forms.get(LOGISTIC_SCHEME)) and reader >= FIRST_WITHOUT_MULTI_CLASS:
        yield codes.ESTIMATOR_SETTING.finding(
            f"{name} has no multi_class, and gives this logistic regression other probabilities",
            offset=use.offset,
        )


def _is_missing(case: Case, name: Global) -> bool:
    is_ours = name.package in ("sklearn", "_loss")
    return is_ours and case.symbol(name).status in (Status.NO_MODULE, Status.NO_NAME)


def _forms(case: Case, pickle: PickleFacts, stamp: str, reader: Version) -> Iterator[Finding]:
    """An installed release is asked, unless it saved the model. The table is the fallback."""
    savers = {shape.saved_by for shape, _ in pickle.shapes_of(Estimator) if shape.saved_by}
    is_foreign = savers != {case.environment.libraries()[SKLEARN]}
    is_asked = case.can_rehearse and is_foreign
    no_answer = None
    if is_asked and pickle.shapes_of(Outline):
        if any(_is_missing(case, name) for name, _ in pickle.names):
            return  # that has its own finding
        answer, name = by_rehearsal.ask(case, pickle), f"{SKLEARN} {spelled(reader)}"
        # Within a series, only a fault that was seen counts.
        is_near = {numbers(saver)[:2] for saver in savers} == {reader[:2]}
        if answer.data is not None:
            for finding in by_rehearsal.findings(case, answer.data, name):
                if not (is_near and finding.effect is Verdict.UNKNOWN):
                    yield finding
            return
        no_answer = not_checked(case, f"whether {name} can use the model", answer.why_not)
    yield from _tree_layout(case, reader)
    for finding in by_table.findings(case, pickle, stamp, reader):
        yield no_answer if no_answer and finding.effect is Verdict.UNKNOWN else finding


@check_pickle
def estimators(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    if not any(name.package == "sklearn" for name, _ in pickle.names):
        return
    reader = case.environment.version_of(SKLEARN)
    if not reader:  # without the library, or without a pin, the names have their own findings
        return
    stamp = dict(case.facts.versions).get(SKLEARN, "")
    writer = numbers(stamp)
    found = [*_changed_meanings(case, reader), *_forms(case, pickle, stamp, reader)]
    errors = [each for each in found if each.effect in (Verdict.FAILS, Verdict.UNUSABLE)]
    if problems := errors or [each for each in found if each.effect is Verdict.UNKNOWN]:
        if writer and writer[:2] != reader[:2]:
            problems[0] = replace(problems[0], advice=(f"use {SKLEARN} {stamp}",))
        yield from problems
        return
    yield from found
    if writer and writer[: len(reader)] != reader:
        message = (
            f"{SKLEARN} {stamp} saved the model, and {SKLEARN} {spelled(reader)} will warn of that"
        )
        yield codes.SKLEARN_VERSION.finding(message)


@NameLookup
def names(case: Case, name: Global) -> Symbol | None:
    if name.module == "_loss" and SKLEARN in dict(case.facts.versions):
        # Importing this module of scikit-learn's also enters it under its bare name.
        symbol = Symbol(Status.UNKNOWN, "it lies in a compiled module of scikit-learn")
        measured = Global("sklearn._loss._loss", name.name)
    elif name.package == "sklearn" and case.environment.installation is None:
        return measured_names.look_up(case, LIBRARY, name)
    elif name.package == "sklearn":
        symbol, measured = case.resolve(name), name
    else:
        return None
    if symbol.status is Status.UNKNOWN and (release := case.environment.release_of(SKLEARN)):
        if outcome := rehearse(case, LIBRARY, "look_up", name._asdict()).data:
            return measured_names.symbol_for(outcome, str(release))
    return measured_names.look_up(case, LIBRARY, measured, symbol)
