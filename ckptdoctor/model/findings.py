"""Findings, and the verdict that follows from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from ckptdoctor.model.fixes import Fix

CHECKED_CODE, NOT_CHECKED_CODE = "checked", "not-checked"


class Verdict(str, Enum):
    """From best to worst."""

    LOADS = "loads"
    UNKNOWN = "unknown"
    UNUSABLE = "unusable"
    FAILS = "fails"

    @classmethod
    def worst(cls, verdicts: Iterable["Verdict"]) -> "Verdict":
        found = set(verdicts)
        return next((v for v in (cls.FAILS, cls.UNUSABLE, cls.UNKNOWN) if v in found), cls.LOADS)

    def __str__(self) -> str:
        return self.value


class Severity(str, Enum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"

    def __str__(self) -> str:
        return self.value


class Evidence(str, Enum):
    """What a check looked at."""

    FILE = "file"  # alone
    TABLE = "table"  # of measured releases
    SOURCE = "source"  # of the installed release
    WHEEL = "wheel"  # the source of a declared release, from the package index
    REHEARSAL = "rehearsal"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    effect: Verdict = Verdict.LOADS  # the best verdict that a file with this finding can have
    details: tuple[tuple[str, str], ...] = ()
    error_text: str | None = None  # what the loader would say
    raised_by: str | None = None  # the call that says it instead, if the load itself succeeds
    notes: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    fixes: tuple[Fix, ...] = ()  # edits that cure it and keep every value
    flags: tuple[str, ...] = ()  # `convert` arguments that cure it at the price of a change
    member: str | None = None
    offset: int | None = None
    key_path: str | None = None
    depends_on: str | None = None  # the undeclared part of the target under which it holds
    evidence: Evidence | None = None
    suggests_pin: bool = False  # other releases may load the file


def verdict_of(findings: Iterable[Finding]) -> Verdict:
    return Verdict.worst(finding.effect for finding in findings)
