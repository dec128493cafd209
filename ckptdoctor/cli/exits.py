"""Exit codes."""

from collections.abc import Collection, Iterable

from ckptdoctor.diagnosis.result import NOT_JUDGED
from ckptdoctor.model.findings import Finding, Verdict, verdict_of

FINE, PROBLEM, USAGE, UNKNOWN = 0, 1, 2, 3
CLOSED_PIPE = 141  # what a shell reports for a program that SIGPIPE has ended


def code_for(findings: Iterable[Finding], ignored: Collection[str] = ()) -> int:
    counted = [finding for finding in findings if finding.code not in ignored]
    if any(finding.code in NOT_JUDGED for finding in counted):
        return USAGE
    return {Verdict.LOADS: FINE, Verdict.UNKNOWN: UNKNOWN}.get(verdict_of(counted), PROBLEM)
