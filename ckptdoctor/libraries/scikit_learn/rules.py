"""scikit-learn promises nothing for a model that another release saved."""

from collections.abc import Iterator

from ckptdoctor.environments.symbols import Status, Symbol
from ckptdoctor.knowledge import intervals
from ckptdoctor.knowledge.versions import Version, numbers, spelled
from ckptdoctor.libraries.common import measured_names
from ckptdoctor.libraries.scikit_learn import LIBRARY
from ckptdoctor.libraries.scikit_learn.read import Estimator
from ckptdoctor.model.facts import Global, PickleFacts
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.rules.case import Case, NameLookup
from ckptdoctor.rules.checks.loaders import undecided
from ckptdoctor.rules.rule import Rule, Stage, check_pickle
from ckptdoctor.runtime import wording

_CURE = "Use the scikit-learn that saved the model, or fit it again."
TREE_LAYOUT = Rule(
    "tree-layout",
    Stage.VALUES,
    Verdict.FAILS,
    "the trees have the layout of another scikit-learn",
    "1.3 added a field to the nodes of decision trees, and so of forests and boosted models. "
    "Releases on either side refuse the other's.",
    _CURE,
    (
        r"node array from the pickle has an incompatible dtype",
        r"Did not recognise loaded array layout",
    ),
)
TREE_VALUES = Rule(
    "tree-values",
    Stage.USE,
    Verdict.UNUSABLE,
    "the trees load, and give wrong probabilities",
    "Up to 1.3 a classifier's trees hold counts, which `predict_proba` turns into fractions. From "
    "1.4 on they hold fractions, which it returns as they are. Old trees then give numbers above "
    "1, and a forest can predict another class. Saving the model again doesn't change them.",
    _CURE,
)
ESTIMATOR_ATTRIBUTE = Rule(
    "estimator-attribute",
    Stage.USE,
    Verdict.UNUSABLE,
    "an estimator lacks an attribute that this scikit-learn reads",
    "Loading restores the attributes that the saving release had. Without one that came or went "
    "since, `predict` or `transform` raises, or silently gives other results.",
    _CURE,
    (r"'\w+(Classifier|Regressor|Regression|Imputer|Scaler|Encoder|SVC)' object has no attribute",),
)
SKLEARN_VERSION = Rule(
    "sklearn-version",
    Stage.USE,
    Verdict.LOADS,
    "another scikit-learn saved the model",
    "scikit-learn warns of any difference. For common estimators, the attributes that `predict` "
    "and `transform` need were measured in each release; other methods, and `repr`, may still "
    "raise. For other estimators from another minor release the verdict is `unknown`.",
    _CURE,
    (r"InconsistentVersionWarning|Trying to unpickle estimator",),
)

SKLEARN = LIBRARY.name
# Confirmed by tools/accuracy.py.
FIRST_WITH_MISSING_VALUES, FIRST_WITH_FRACTIONS = (1, 3), (1, 4)
# Estimators that read the same attributes in another way from a release on, at some settings.
REINTERPRETED = {"IsolationForest": (0, 22)}


def _check_trees(
    case: Case, reader: Version, name: str, advice: tuple[str, ...]
) -> Iterator[Finding]:
    is_new = reader >= FIRST_WITH_MISSING_VALUES
    if use := case.forms.get(f"tree {'without' if is_new else 'with'} missing values"):
        bound = spelled(FIRST_WITH_MISSING_VALUES)
        yield TREE_LAYOUT.finding(
            f"the trees are from {'before' if is_new else 'at least'} {bound}, "
            f"and {name} refuses their nodes",
            offset=use.offset,
            error_text="ValueError: node array from the pickle has an incompatible dtype",
            advice=advice,
        )
    elif (use := case.forms.get("tree of counts")) and reader >= FIRST_WITH_FRACTIONS:
        message = f"the trees hold counts, which {name} takes for probabilities"
        yield TREE_VALUES.finding(message, offset=use.offset, advice=advice)


def _lacking(shape: Estimator, writer: Version, reader: Version) -> dict[str, str] | None:
    """The attributes that only the reader needs, with the effect; None if that can't be told."""
    needs = intervals.library_table(LIBRARY).sections_at(reader, shape.cls.name)
    own = intervals.library_table(LIBRARY).sections_at(writer, shape.cls.name)
    change = REINTERPRETED.get(shape.cls.name, ())
    if not needs or not all(needs) or (writer >= change) != (reader >= change):
        return None
    # What the writer needs too is absent by the estimator's settings, or as it was not fitted.
    known = shape.attributes.union(*own, ".")
    each = [{key: value for key, value in rows.items() if key not in known} for rows in needs]
    is_fitted = any(key.endswith("_") for key in shape.attributes)
    if any(rows.keys() != each[0].keys() for rows in each) or (each[0] and not (is_fitted and own)):
        return None
    # An older release takes the placeholder of a deprecated setting for a value.
    is_misread = reader < writer and shape.has_placeholder
    return None if is_misread and not each[0] else each[0]


@check_pickle
def estimators(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    if not any(name.package == "sklearn" for name, _ in pickle.names):
        return
    reader = case.environment.version_of(SKLEARN)
    if not reader:  # without the library, or without a pin, the names have their own findings
        return
    stamp = dict(case.facts.versions).get(SKLEARN, "")
    writer, name = numbers(stamp), f"{SKLEARN} {spelled(reader)}"
    advice = (f"use {SKLEARN} {stamp}",) if writer and writer[:2] != reader[:2] else ()
    errors = list(_check_trees(case, reader, name, advice))
    doubtful: dict[str, None] = {}
    unmeasured = False
    for shape, use in pickle.shapes_of(Estimator):
        saver = numbers(shape.saved_by) or writer
        if not saver or saver[:2] == reader[:2]:
            continue
        if (lacking := _lacking(shape, saver, reader)) is None:
            doubtful[shape.cls.name] = None
            unmeasured |= not intervals.library_table(LIBRARY).sections_at(reader, "names")
        elif lacking:
            effect = "raises" if "needed" in lacking.values() else "gives other results"
            said = f"{shape.cls.name} has no {wording.some(lacking)}, without which {name} {effect}"
            errors.append(ESTIMATOR_ATTRIBUTE.finding(said, offset=use.offset, advice=advice))
    if errors:
        yield from errors
    elif unmeasured:
        yield from undecided(case, SKLEARN, f"{SKLEARN} {stamp} saved the model")
    elif doubtful:
        yield SKLEARN_VERSION.finding(
            f"{SKLEARN} {stamp} saved the model, and whether {name} can use its "
            f"{wording.some(doubtful)} was not measured",
            effect=Verdict.UNKNOWN,
            advice=advice,
        )
    elif writer and writer[: len(reader)] != reader:
        message = f"{SKLEARN} {stamp} saved the model, and {name} will warn of that"
        yield SKLEARN_VERSION.finding(message)


@NameLookup
def names(case: Case, name: Global) -> Symbol | None:
    if name.module == "_loss" and SKLEARN in dict(case.facts.versions):
        # Importing this module of scikit-learn's also enters it under its bare name.
        symbol = Symbol(Status.UNKNOWN, "it lies in a compiled module of scikit-learn")
        return measured_names.look_up(
            case, LIBRARY, Global("sklearn._loss._loss", name.name), symbol
        )
    if name.package != "sklearn":
        return None
    return measured_names.look_up(case, LIBRARY, name, case.resolve(name))
