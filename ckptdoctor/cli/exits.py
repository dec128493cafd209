"""Exit codes."""

from collections.abc import Collection, Iterable

from ckptdoctor.diagnosis.result import UNREADABLE
from ckptdoctor.model.findings import Finding, Verdict, verdict_of

FINE, PROBLEM, USAGE, UNKNOWN = 0, 1, 2, 3


def of(findings: Iterable[Finding], ignored: Collection[str] = ()) -> int:
    counted = [finding for finding in findings if finding.code not in ignored]
    if any(finding.code == UNREADABLE for finding in counted):
        return USAGE
    return {Verdict.LOADS: FINE, Verdict.UNKNOWN: UNKNOWN}.get(verdict_of(counted), PROBLEM)
