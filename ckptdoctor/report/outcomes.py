"""What a conversion did, as terminal text and as JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ckptdoctor.conversion.outcome import AS_A_WHOLE, CONVERTED, COPIED, REFUSED, SKIPPED, Outcome
from ckptdoctor.model import tree
from ckptdoctor.model.findings import Severity, Verdict
from ckptdoctor.report import as_json
from ckptdoctor.report.commands import Invocation
from ckptdoctor.report.terminal import Terminal
from ckptdoctor.runtime import wording

MOST_SHOWN = 40  # changes of one file; the JSON has them all
PLANNED = {CONVERTED: "would be converted", COPIED: "would be copied"}


def json_of(outcome: Outcome, invocation: Invocation) -> dict[str, Any]:
    return as_json.file_fields(outcome.report, invocation) | {
        "path": outcome.path,
        "status": outcome.status,
        "output": outcome.output,
        "output_size": outcome.size,
        "backup": outcome.backup,
        "reason": outcome.reason,
        "changes": [change._asdict() for change in outcome.changes],
    }


def show(out: Terminal, outcome: Outcome, invocation: Invocation, is_dry: bool) -> None:
    from ckptdoctor.report.files import show_findings

    name, report = (outcome.path, "bold"), outcome.report
    if (outcome.reason or "").endswith(AS_A_WHOLE):
        return
    if outcome.status == REFUSED:
        out.line(name, ": ", (REFUSED, "bold red"), f": {outcome.reason}")
    elif outcome.status == SKIPPED:
        done = (
            "needs nothing" if outcome.output == outcome.path else f"{outcome.output} is up to date"
        )
        out.line(name, ": ", (SKIPPED, "bold green"), f": {done}")
    else:
        status = PLANNED[outcome.status] if is_dry else outcome.status
        where = "in place" if outcome.output == outcome.path else f"to {outcome.output}"
        result = f" {where} ({wording.size(outcome.size or 0)}); the result: {report.verdict}"
        out.line(name, ": ", (status, "bold green"), result)
    for change in outcome.changes[:MOST_SHOWN]:
        out.line("  ", (f"{change.key_path}: " if change.key_path else "", "bold"), change.what)
    if (more := len(outcome.changes) - MOST_SHOWN) > 0:
        out.line(f"  and {wording.count(more, 'more change')}; --json lists them all")
    if outcome.backup:
        out.line(f"  the original {'would be' if is_dry else 'is'} kept as {outcome.backup}")
    has_warning = any(finding.severity is Severity.WARNING for finding in report.findings)
    if (report.verdict is not Verdict.LOADS or has_warning) and not report.is_unreadable:
        show_findings(out, report, invocation)


def _wholes(outcomes: Sequence[Outcome]) -> Iterator[Outcome]:
    """The size of a folder includes those of its parts, which follow it."""
    folder = None
    for outcome in outcomes:
        if folder is None or not tree.is_within(outcome.path, folder):
            folder = outcome.path
            yield outcome


def show_summary(
    out: Terminal, outcomes: Sequence[Outcome], labels: Sequence[str], is_dry: bool
) -> None:
    tally = ", ".join(
        f"{n:,} {status}" for status, n in Counter(o.status for o in outcomes).items()
    )
    for label in labels:
        out.line(("Target: ", "dim"), label)
    needed = sum(outcome.size or 0 for outcome in _wholes(outcomes) if outcome.status in PLANNED)
    dry = f" Nothing was written; it would take {wording.size(needed)}." if is_dry else ""
    out.line(f"{wording.count(len(outcomes), 'file')}: {tally}.{dry}")
