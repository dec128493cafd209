"""What a worker does with a batch of paths. No fault of one file reaches the others."""

import os
from collections.abc import Sequence
from dataclasses import replace

from ckptdoctor import __version__
from ckptdoctor.diagnosis.examination import Observation, conclude, examine, observe, unreadable
from ckptdoctor.diagnosis.judge import Judge, particulars_of
from ckptdoctor.diagnosis.options import Depth
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.model import bugs
from ckptdoctor.model.errors import LeftToParent, Unreadable, UsageError
from ckptdoctor.model.facts import PickleFacts
from ckptdoctor.pickles.machine import without_collection
from ckptdoctor.remote import index, urls
from ckptdoctor.rules.checks.damage import INTERNAL_ERROR

Result = FileReport | Observation
_judges: list[Judge] = []  # in a worker process, the one that it was started with
# Errors of the machine, which are no bugs. They go by name, as Dask may not be installed.
_OUTSIDE_CAUSES = {
    "OSError", "MemoryError", "BrokenExecutor", "CancelledError", "KilledWorker", "Unreadable",
}  # fmt: skip


def failed(path: str, error: BaseException) -> FileReport:
    """The report on a file whose inspection, not whose load, has failed."""
    shown, said = urls.shown(path), urls.scrubbed(bugs.summary(error), path)
    if any(kind.__name__ in _OUTSIDE_CAUSES for kind in type(error).__mro__):
        return unreadable(path, Unreadable(f"the inspection of {shown} failed ({said})"))
    finding = INTERNAL_ERROR.finding(
        f"a bug in ckptdoctor stopped the work on {shown} ({said})",
        details=bugs.details(error),
        advice=(INTERNAL_ERROR.cure,),
    )
    return FileReport(shown, (finding,))


def examine_one(path: str, judge: Judge, depth: Depth) -> FileReport:
    try:
        with without_collection():
            return examine(path, judge, depth)
    except (UsageError, LeftToParent):
        raise
    except Exception as error:
        return failed(path, error)


def judge_one(observation: Observation, judge: Judge) -> FileReport:
    try:
        return conclude(observation, judge)
    except UsageError:
        raise
    except Exception as error:
        return failed(observation.path, error)


def adopt(judge: Judge) -> None:
    from ckptdoctor.environments import rehearsal

    _judges[:] = [judge]
    rehearsal.leave_to_parent()
    index.leave_to_parent()


def examine_all(depth: Depth, paths: Sequence[str]) -> list[Result]:
    """For a process of our own, which sees the same interpreters and code as its parent."""
    known: dict[object, PickleFacts | None] = {}
    reports: list[Result] = []
    for path in paths:
        try:
            report = examine_one(path, _judges[0], depth)
        except LeftToParent:
            reports.append(_observe_one(path, os.getcwd(), depth))
            continue
        if (facts := report.facts) and (particulars := particulars_of(facts)):
            # Files with the same pickle share its facts, which then travel back only once.
            shared = known.setdefault((facts.pickle, particulars), facts.pickle)
            report = replace(report, facts=replace(facts, pickle=shared))
        reports.append(report)
    return reports


def _observe_one(path: str, folder: str, depth: Depth) -> Result:
    is_found = urls.is_url(path) or os.getcwd() == folder
    place = path if is_found else os.path.join(folder, path)
    try:
        return replace(observe(place, depth), path=path)
    except Unreadable as error:
        return unreadable(path, Unreadable(str(error).replace(place, path)))
    except Exception as error:
        return failed(path, error)


def observe_all(version: str, folder: str, depth: Depth, paths: Sequence[str]) -> list[Result]:
    """For any other worker. It only reads, because its interpreters are not the user's."""
    if version != __version__:
        raise UsageError(f"a worker has ckptdoctor {__version__}, and this is {version}")
    return [_observe_one(path, folder, depth) for path in paths]
