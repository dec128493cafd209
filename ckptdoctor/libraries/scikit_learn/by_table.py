"""Judges estimators by the measured table, where no installed release can be asked."""

from collections.abc import Iterator

from ckptdoctor.knowledge import intervals
from ckptdoctor.knowledge.versions import Version, numbers, spelled
from ckptdoctor.libraries.scikit_learn import LIBRARY, codes
from ckptdoctor.libraries.scikit_learn.read import Estimator
from ckptdoctor.model.facts import PickleFacts
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.loaders import undecided
from ckptdoctor.runtime import wording

# Estimators that read the same attributes in another way from a release on, at some settings.
REINTERPRETED = {"IsolationForest": (0, 22)}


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


def findings(case: Case, pickle: PickleFacts, stamp: str, reader: Version) -> Iterator[Finding]:
    name = f"{LIBRARY.name} {spelled(reader)}"
    doubtful: dict[str, None] = {}
    for shape, use in pickle.shapes_of(Estimator):
        saver = numbers(shape.saved_by) or numbers(stamp)
        if not saver or saver[:2] == reader[:2]:
            continue
        if (lacking := _lacking(shape, saver, reader)) is None:
            doubtful[shape.cls.name] = None
        elif lacking:
            effect = "raises" if "needed" in lacking.values() else "gives other results"
            said = f"{shape.cls.name} has no {wording.some(lacking)}, without which {name} {effect}"
            yield codes.ESTIMATOR_ATTRIBUTE.finding(said, offset=use.offset)
    saved = f"{LIBRARY.name} {stamp} saved the model"
    if doubtful and not intervals.library_table(LIBRARY).sections_at(reader, "names"):
        yield from undecided(case, LIBRARY.name, saved)
    elif doubtful:
        yield codes.SKLEARN_VERSION.finding(
            f"{saved}, and whether {name} can use its {wording.some(doubtful)} was not measured",
            effect=Verdict.UNKNOWN,
        )
