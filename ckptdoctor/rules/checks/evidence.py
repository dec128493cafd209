"""What a verdict rests on: the checks that had evidence, and those that had none."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ckptdoctor.model.findings import CHECKED_CODE, NOT_CHECKED_CODE, Evidence, Finding, Verdict
from ckptdoctor.model.plugins import Library
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.rule import Rule, Stage

if TYPE_CHECKING:
    from ckptdoctor.environments.rehearsal import Rehearsed

CHECKED = Rule(
    CHECKED_CODE,
    Stage.USE,
    Verdict.LOADS,
    "a check had evidence, and found no fault",
    "A report lists these apart from its findings. Each names its evidence: the file alone, a "
    "measured table, the installed source, the source in a declared release's wheel, or a "
    "rehearsal, in which the target's own library builds the settings and an empty model.",
    "Nothing has to be done.",
    is_note=True,
)
NOT_CHECKED = Rule(
    NOT_CHECKED_CODE,
    Stage.USE,
    Verdict.UNKNOWN,
    "a check that decides the verdict had no evidence",
    "Only the library itself can say whether it takes some settings and weights. It is asked in a "
    "rehearsal, which needs a real interpreter with Python 3.7 or newer, and ends at its limits "
    "of time and memory. The code of a declared library is read from the package index, which "
    "has to answer unless that code is in the cache.",
    "Name the interpreter with `--python`, and leave out `--no-rehearsal` and `--offline`.",
)


def checked(what: str, evidence: Evidence) -> Finding:
    """`what` is a short statement, such as "the weights suit BertModel"."""
    return CHECKED.finding(what, evidence=evidence)


def not_checked(case: Case, what: str, why: str) -> Finding:
    """`what` is a question, such as "whether the weights suit the model"."""
    advice = () if case.environment.installation else ("name the interpreter with --python",)
    return NOT_CHECKED.finding(f"{what} was not checked: {why}", advice=advice)


def rehearse(case: Case, library: Library, task: str, request: Mapping[str, Any]) -> "Rehearsed":
    """Calls the function `task` of the library's `rehearsal.py` in the target's interpreter."""
    from ckptdoctor.environments import rehearsal

    if case.environment.installation and not case.may_rehearse:
        return rehearsal.Rehearsed(why_not="--no-rehearsal is given")
    script = os.path.join(library.folder, "rehearsal.py")
    return rehearsal.ask(case.environment, script, task, request)
