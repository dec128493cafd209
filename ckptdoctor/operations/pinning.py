"""Which environment loads these files?"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from typing import TYPE_CHECKING, NamedTuple

from ckptdoctor.diagnosis import examination
from ckptdoctor.diagnosis.entries import PassedOver
from ckptdoctor.diagnosis.folder_parts import is_damaged
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.options import Depth, Options
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.environments.pins import package_name
from ckptdoctor.knowledge import profile
from ckptdoctor.model.errors import UsageError
from ckptdoctor.model.findings import Verdict
from ckptdoctor.operations.arguments import Judging, Paths, options_of, several
from ckptdoctor.operations.inspection import Inspection
from ckptdoctor.pinning.attempts import Attempt, Tester, call_in, device_of
from ckptdoctor.pinning.catalog import Catalog
from ckptdoctor.pinning.held import BASE, PYTHON, TORCH, Held, held_by
from ckptdoctor.pinning.needs import NeedsReader, Subject
from ckptdoctor.pinning.ranges import End, Ranges
from ckptdoctor.pinning.search import Search
from ckptdoctor.pinning.stacks import Stack
from ckptdoctor.remote.index import IndexFailure

if TYPE_CHECKING:
    from typing_extensions import Unpack

MOST_COMPARED = 8  # files whose own environments are searched, to name two that conflict


class Bound(NamedTuple):
    version: str  # the last release that works
    beyond: str | None = None  # the next one; None: there is none to choose
    reason: str | None = None  # why that one is left out
    is_open: bool = False  # it is not known to fail


class PinLine(NamedTuple):
    name: str
    version: str
    why: str  # this release was chosen
    oldest: Bound | None = None  # None: no file needs it, so only `why` limits it
    newest: Bound | None = None


class Misfit(NamedTuple):
    """A file as it fares in an environment that suits the rest, or in the nearest that there is."""

    report: FileReport
    target: str | None = None  # that environment; None for a damaged file


@dataclass(frozen=True)
class Pins:
    verdict: Verdict
    lines: tuple[PinLine, ...] = ()  # empty if nothing fits
    reason: str | None = None  # why not
    misfits: tuple[Misfit, ...] = ()  # with pins, the files of which something stays unknown
    loaders: dict[str, str] = field(default_factory=dict)  # by path
    is_trusted: bool = False  # the load has to pass `weights_only=False`
    own_code: tuple[str, ...] = ()  # top-level modules that no pin provides
    system: str = "linux"
    device: str | None = None  # that the files need
    exclude_newer: date | None = None  # for an old stack, the day to resolve the rest as of
    passed_over: tuple[PassedOver, ...] = ()

    @property
    def pins(self) -> dict[str, str]:
        """By distribution, and `python`."""
        return {line.name: line.version for line in self.lines}


def _why(name: str, best: Attempt, stack: Stack, tester: Tester) -> str:
    catalog, needs = tester.catalog, tester.needs
    is_held = len(catalog.held.setups) == 1 if name == PYTHON else False
    if is_held or (name != PYTHON and catalog.held.exact(stack.python, name)):
        return "held"
    if stack.parts[name] == needs.saved_by.get(name):
        return "the release that saved it"
    if name != PYTHON and name not in needs.all:
        limits = stack.limits[name].items()
        return "; ".join(f"{by} requires {name}{allowed}" for by, allowed in limits)
    is_followed = stack.day and name not in best.choices
    return "of the same time as the rest" if is_followed else "the newest that fits"


def _bound(end: End) -> Bound:
    beyond = str(end.beyond) if end.beyond else None
    return Bound(str(end.version), beyond, end.reason or None, end.is_open)


def _line(name: str, best: Attempt, stack: Stack, tester: Tester) -> PinLine:
    line = PinLine(name, str(stack.parts[name]), _why(name, best, stack, tester))
    if line.why == "held" or (name != PYTHON and name not in tester.needs.all):
        return line
    oldest, newest = Ranges(tester).oldest(best, name), Ranges(tester).newest(best, name)
    return line._replace(oldest=_bound(oldest), newest=_bound(newest))


def _last_day(stack: Stack, catalog: Catalog) -> date | None:
    """A day on which every pin was out."""
    if stack.day is None:
        return None
    days = [catalog.uploaded(name, pin, stack.python) for name, pin in stack.pins.items()]
    return max(filter(None, [stack.day, *days])) + timedelta(days=2)  # in any time zone


@dataclass(frozen=True)
class _Pinner:
    judge: Judge
    held: Held
    given: Sequence[str]

    def search_for(self, subjects: Sequence[Subject]) -> Search:
        needs = NeedsReader(self.judge, self.given, self.held.names).read(subjects)
        index = self.judge.index if needs.libraries else None
        catalog = Catalog(self.held, index, needs.saved_by.get(TORCH))
        return Search(Tester(self.judge, subjects, needs, catalog))

    def _misfit(self, subject: Subject, stack: Stack, tester: Tester) -> Misfit:
        judge = self.judge.in_target(tester.spec_of(stack))
        judge = judge.calling(call_in(judge, subject.call))
        report = FileReport(subject.path, (), facts=subject.facts)
        return Misfit(examination.judge_again(report, judge), judge.options.targets[0])

    def _misfits(self, best: Attempt, stack: Stack, tester: Tester) -> tuple[Misfit, ...]:
        paths = {fault.path for fault in best.faults}
        return tuple(self._misfit(s, stack, tester) for s in tester.subjects if s.path in paths)

    def _in_stack_of(self, other: Subject, subject: Subject) -> Misfit | None:
        """How a file fares where another one loads."""
        alone, both = self.search_for([other]), self.search_for([other, subject]).tester
        stack = both.attempt(Ranges(alone.tester).raised(alone.best()).choices).stack
        return self._misfit(subject, stack, both) if stack else None

    def _conflict(self, subjects: Sequence[Subject]) -> Pins | None:
        """Two files that each load somewhere, but nowhere both."""
        for position, second in enumerate(subjects):
            if self.search_for([second]).best().has_errors:
                return self.solve([second])
            for first in subjects[:position]:
                if self.search_for([first, second]).best().has_errors:
                    tried = self._in_stack_of(first, second), self._in_stack_of(second, first)
                    reason = f"{first.path} and {second.path} conflict: no environment loads both"
                    return Pins(Verdict.FAILS, reason=reason, misfits=tuple(filter(None, tried)))
        return None

    def _nothing_fits(self, best: Attempt, tester: Tester) -> Pins:
        if len(tester.subjects) > 1:
            faulty = {fault.path for fault in best.faults}
            suspects = sorted(tester.subjects, key=lambda subject: subject.path not in faulty)
            if conflict := self._conflict(suspects[:MOST_COMPARED]):
                return conflict
        what = tester.subjects[0].path if len(tester.subjects) == 1 else "all the files"
        within = " within the target" if self.held.names else ""
        reason = f"no environment{within} was found that loads {what}"
        if best.stack is None:
            return Pins(Verdict.FAILS, reason=f"{reason}: {best.obstacle}")
        return Pins(best.verdict, reason=reason, misfits=self._misfits(best, best.stack, tester))

    def solve(self, subjects: Sequence[Subject]) -> Pins:
        search = self.search_for(subjects)
        best, tester = search.best(), search.tester
        if best.has_errors:
            return self._nothing_fits(best, tester)
        best = Ranges(tester).raised(best)
        stack = best.stack
        assert stack is not None
        base = [name for name in (PYTHON, *BASE[:2]) if name in stack.parts]
        names = dict.fromkeys([*base, *tester.needs.all, *stack.pins])
        judge = self.judge.in_target(tester.spec_of(stack))
        return Pins(
            best.verdict,
            tuple(_line(name, best, stack, tester) for name in names),
            misfits=self._misfits(best, stack, tester),
            is_trusted=any(call_in(judge, each.call).weights_only is False for each in subjects),
            own_code=tuple(tester.needs.own_code),
            device=device_of(subjects),
            exclude_newer=_last_day(stack, tester.catalog),
        )


def _distribution(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", text, re.ASCII):
        raise UsageError(f"--with takes a distribution's name, not {text!a}; --target takes pins")
    if package_name(text) == PYTHON:
        raise UsageError("Python is always pinned; --target holds it")
    return package_name(text)


def _subject(report: FileReport, judge: Judge) -> Subject | None:
    """A checkpoint that a library saved is loaded by that library, unless `--loader` says else."""
    if report.facts is None or report.call is None or report.part_of:
        return None
    own = judge.library_loader(report.facts, report.call)
    call = replace(report.call, loader=own.name) if own else report.call
    return Subject(report.path, report.facts, call)


def find_pins(paths: Sequence[str], options: Options, given: Iterable[str]) -> Pins:
    held, names = held_by(options), [_distribution(text) for text in given]
    # This judge declares no library, and so asks no index.
    newest = f"torch=={profile.releases(TORCH)[-1].version}"
    judge = Judge(replace(options, python=None, targets=(newest,)))
    work = Inspection(paths, judge, Depth())
    reports = list(work.reports(1, None))
    subjects = list(filter(None, (_subject(report, judge) for report in reports)))
    if damaged := [report for report in reports if is_damaged(report)]:
        first = damaged[0]
        reason = (
            f"{first.path} can't be read"
            if first.is_unreadable
            else f"no environment loads {first.path}"
        )
        found = Pins(damaged[0].verdict, reason=reason, misfits=tuple(map(Misfit, damaged)))
    else:
        try:
            found = _Pinner(judge, held, names).solve(subjects)
        except IndexFailure as failure:
            found = Pins(Verdict.UNKNOWN, reason=f"the releases could not be searched: {failure}")
    loaders = {subject.path: subject.call.loader for subject in subjects}
    return replace(found, loaders=loaders, system=held.system, passed_over=work.passed_over)


def pin(paths: Paths, *, with_: str | Iterable[str] = (), **judging: "Unpack[Judging]") -> Pins:
    """Finds one environment that loads all the paths. Nothing is installed or run.

    `target` holds parts of it fixed, and `python` an interpreter's Python, torch and numpy.
    `with_` names further distributions, for modules that are not well known.
    """
    return find_pins(several(paths), options_of(judging), several(with_))
