"""Separates what a new environment breaks from what the old one didn't load either."""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from enum import Enum

from ckptdoctor.diagnosis.examination import with_values
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.model.findings import Finding, Verdict, verdict_of

BROKEN = (Verdict.FAILS, Verdict.UNUSABLE)
_INTERPRETER = re.compile(r"(python|pypy)[\d.]*[a-z]?(\.exe)?", re.IGNORECASE)


class Transition(str, Enum):
    NEWLY_BROKEN = "newly-broken"
    ALREADY_BROKEN = "already-broken"
    UNKNOWN = "unknown"
    FIXED = "fixed"
    NONE = "none"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Compared(FileReport):
    """A report on a file that was judged in a baseline too."""

    before: tuple[Finding, ...] = ()
    change: Transition = Transition.UNKNOWN


def _errors(findings: Iterable[Finding]) -> set[tuple[str, str | None]]:
    return {(f.code, f.depends_on) for f in findings if f.effect in BROKEN}


def change_of(before: Collection[Finding], after: Collection[Finding]) -> Transition:
    """A file was broken only if that is certain, so that no doubt hides a new fault.

    An error that rests on a part which the baseline leaves open excuses that same error alone.
    """
    old, new = _errors(before), _errors(after)
    was_broken = any(condition is None for _, condition in old)
    if verdict_of(after) is Verdict.LOADS:
        return Transition.FIXED if was_broken else Transition.NONE
    if was_broken or (new and new <= old):
        return Transition.ALREADY_BROKEN
    return Transition.NEWLY_BROKEN if new else Transition.UNKNOWN


def _is_interpreter(given: str) -> bool:
    path = os.path.expanduser(given)
    is_program = not os.path.splitext(path)[1] and os.access(path, os.X_OK)
    return os.path.isdir(path) or is_program or bool(_INTERPRETER.fullmatch(os.path.basename(path)))


class Baseline:
    def __init__(self, given: str, new: Judge, ignored: Collection[str] = ()) -> None:
        """`given` is an interpreter or a target. The call is that of the `new` judge."""
        python, targets = (given, ()) if _is_interpreter(given) else (None, (given,))
        options = replace(new.options, python=python, targets=targets)
        self.judge, self.ignored = Judge(options, index=new.index), ignored
        torches = [variant.environment.torch for variant in self.judge.targets[0].variants]
        # A program that ran on such a release can't have passed the argument.
        self.lacks_weights_only = any(
            torch and not torch.section("loading", "weights_only") for torch in torches
        )

    def compare(self, file: FileReport) -> FileReport:
        if file.facts is None:
            return Compared(**vars(file), before=file.findings)
        call = file.call or self.judge.call_for(file.facts, file.path)
        if self.lacks_weights_only:
            call = replace(call, weights_only=None, safe_globals=frozenset())
        before = tuple(with_values(self.judge.findings(file.facts, call), file.facts, file.values))
        old, new = ([f for f in s if f.code not in self.ignored] for s in (before, file.findings))
        return Compared(**vars(file), before=before, change=change_of(old, new))


def counted(file: FileReport) -> tuple[Finding, ...]:
    """The findings that decide the exit code."""
    is_excused = isinstance(file, Compared) and file.change is Transition.ALREADY_BROKEN
    return () if is_excused else file.findings
