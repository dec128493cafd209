"""Puts a question to the reader's library: in a rehearsal, or else to its source."""

import functools
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ckptdoctor.environments.environment import Environment
from ckptdoctor.environments.rehearsal import Rehearsed
from ckptdoctor.model.plugins import Library
from ckptdoctor.remote.index import IndexFailure
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.evidence import rehearse

if TYPE_CHECKING:
    from ckptdoctor.environments.constructors.surroundings import Answers

LONGEST_REASON = 300
# A release can use our stand-ins in any way, also in one that they don't provide for.
_UNFORESEEN = (TypeError, ValueError, AttributeError, LookupError, ArithmeticError)


@functools.lru_cache(64)
def _earlier_results(
    library: Library, task: str, request: str
) -> list[tuple["Answers", Rehearsed]]:
    return []


def _from_source(environment: Environment, library: Library, task: str, request: str) -> Rehearsed:
    from ckptdoctor.environments.constructors.surroundings import Surroundings
    from ckptdoctor.environments.constructors.values import Raised, Undecided

    earlier = _earlier_results(library, task, request)
    for answers, result in earlier:
        if Surroundings(environment).would_give(answers):
            return result
    surroundings, answer = (
        Surroundings(environment),
        getattr(library.submodule("from_source"), task),
    )
    try:
        result = Rehearsed(answer(surroundings, json.loads(request)))
    except Undecided as doubt:
        result = _unsettled(library, str(doubt))
    except Raised as error:
        result = _unsettled(library, f"it may raise {error}")
    except RecursionError:
        result = _unsettled(library, "its calls go too deep")
    except _UNFORESEEN as error:
        result = _unsettled(library, f"a step can't be followed ({type(error).__name__}: {error})")
    earlier.append((surroundings.answers, result))
    return result


def _unsettled(library: Library, reason: str) -> Rehearsed:
    return Rehearsed(
        why_not=f"the source of {library.name} doesn't settle it: {reason}"[:LONGEST_REASON]
    )


def ask(case: Case, library: Library, task: str, request: Mapping[str, Any]) -> Rehearsed:
    """`task` is a function of the library's `rehearsal.py`, and of its `from_source.py`."""
    if case.can_rehearse:
        return rehearse(case, library, task, request)
    try:
        return _from_source(case.environment, library, task, json.dumps(request))
    except IndexFailure as failure:
        case.environment.note_failure(failure)
        return Rehearsed(why_not=str(failure))
