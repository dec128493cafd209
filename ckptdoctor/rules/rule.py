"""What a rule is, and what a check is."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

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
    matters_in_a_cache: bool = False  # `cache` shows no other notes
    blames_file: bool = True  # False: the error only looks like a fault of a file or cache
    blocks_format: bool = True  # False: `convert --format` writes its output in spite of it
    suggests_pin: bool = False  # the usual cure is another release of a library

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
        parts.setdefault("suggests_pin", self.suggests_pin)
        return Finding(self.code, self.severity, message, **parts)

    def doubt(self, message: str, **parts: Any) -> Finding:
        """A warning that the rule may apply, which leaves the verdict open."""
        parts.setdefault("suggests_pin", self.suggests_pin)
        return Finding(self.code, Severity.WARNING, message, Verdict.UNKNOWN, **parts)


class Check(NamedTuple):
    """The decorators below make these, and `registry` finds them in their modules."""

    run: Callable[[Case], Iterable[Finding]]


def check(function: Callable[[Case], Iterable[Finding]]) -> Check:
    """A check of every file."""
    return Check(function)


def check_record(kind: type[Kind]) -> Callable[[Callable[[Case, Kind], Iterable[Finding]]], Check]:
    """A check of the files that have one kind of record."""

    def decorate(function: Callable[[Case, Kind], Iterable[Finding]]) -> Check:
        def run(case: Case) -> Iterable[Finding]:
            record = case.facts.record
            return function(case, record) if isinstance(record, kind) else ()

        return Check(run)

    return decorate


def check_pickle(function: Callable[[Case, PickleFacts], Iterable[Finding]]) -> Check:
    """A check of the files whose pickle the call would unpickle."""
    return Check(lambda case: function(case, case.unpickled) if case.unpickled else ())


def unrelated_error(
    code: str, effect: Verdict, texts: tuple[str, str, str], *symptoms: str
) -> Rule:
    """A rule for an error that looks like a damaged file or cache, and is none."""
    return Rule(code, Stage.USE, effect, *texts, symptoms, blames_file=False)
