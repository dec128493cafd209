"""Puts a question to the reader's library: in a rehearsal, or else to its source."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

from ckptdoctor.model.plugins import Library
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.evidence import can_rehearse, rehearse

if TYPE_CHECKING:
    from ckptdoctor.environments.rehearsal import Rehearsed


def ask(case: Case, library: Library, task: str, request: Mapping[str, Any]) -> "Rehearsed":
    """The library's `from_source.answer` gives the same data as the task in its `rehearsal.py`."""
    if can_rehearse(case):
        return rehearse(case, library, task, request)
    answer = library.submodule("from_source").answer(case.environment, task, request)
    return cast("Rehearsed", answer)
