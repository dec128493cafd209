"""How a job is to write, and what it reports."""

from dataclasses import dataclass

from ckptdoctor.conversion.changes import Change
from ckptdoctor.diagnosis.result import FileReport

CONVERTED, COPIED, SKIPPED, REFUSED = "converted", "copied", "skipped", "refused"


AS_A_WHOLE = " is refused as a whole"  # ends the reason of a part that its folder speaks for


@dataclass(frozen=True)
class Outcome:
    path: str
    status: str  # converted, copied (it loaded as it was), skipped (done before) or refused
    report: FileReport  # on the output or, if there is none, on the input
    output: str | None = None
    changes: tuple[Change, ...] = ()
    reason: str | None = None  # for a refusal
    size: int | None = None  # bytes that the output takes
    backup: str | None = None


@dataclass(frozen=True)
class WriteOptions:
    repair_only: bool = False
    backup: bool = True
    force: bool = False
    dry_run: bool = False
    verify: bool = False
    drop_extras: bool = False
