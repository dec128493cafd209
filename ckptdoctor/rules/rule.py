"""What a rule is, and how rules and checks enter the table."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeVar

from ckptdoctor.model.facts import PickleFacts, Record
from ckptdoctor.model.findings import Finding, Severity, Verdict
from ckptdoctor.rules.case import Case


class Stage(IntEnum):
    """When a fault shows. An earlier one is reported first, as it may cause the later ones."""

    FILE = 1
    CONTAINER = 2
    PICKLE = 3
    NAMES = 4
    VALUES = 5
    USE = 6


RULES: dict[str, "Rule"] = {}
Check = Callable[[Case], Iterable[Finding]]
CHECKS: list[Check] = []
Kind = TypeVar("Kind", bound=Record)


@dataclass(frozen=True)
class Rule:
    """One record feeds the findings, `explain` and the manual."""

    code: str
    stage: Stage
    effect: Verdict
    summary: str
    explanation: str
    cure: str
    symptoms: tuple[str, ...] = ()  # regular expressions for the errors that it causes
    is_note: bool = False
    blames_file: bool = True  # False: the error only looks like a fault of a file or cache

    def __post_init__(self) -> None:
        if RULES.setdefault(self.code, self) is not self:
            raise ValueError(f"two rules have the code {self.code}")

    @property
    def severity(self) -> Severity:
        if self.effect in (Verdict.FAILS, Verdict.UNUSABLE):
            return Severity.ERROR
        return Severity.NOTE if self.is_note else Severity.WARNING

    def finding(self, message: str, **parts: Any) -> Finding:
        parts.setdefault("effect", self.effect)
        return Finding(self.code, self.severity, message, **parts)

    def doubt(self, message: str, **parts: Any) -> Finding:
        """A warning that the rule may apply, which leaves the verdict open."""
        return Finding(self.code, Severity.WARNING, message, Verdict.UNKNOWN, **parts)


def check(function: Check) -> Check:
    """A check of every file."""
    CHECKS.append(function)
    return function


def check_record(kind: type[Kind]) -> Callable[[Callable[[Case, Kind], Iterable[Finding]]], Check]:
    """A check of the files that have one kind of record."""

    def register(function: Callable[[Case, Kind], Iterable[Finding]]) -> Check:
        return check(lambda c: function(c, r) if isinstance(r := c.facts.record, kind) else ())

    return register


def check_pickle(function: Callable[[Case, PickleFacts], Iterable[Finding]]) -> Check:
    """A check of the files whose pickle the call would unpickle."""
    return check(lambda case: function(case, case.unpickled) if case.unpickled else ())
