"""The files that may hold a model and were not judged, as terminal text and as JSON."""

from collections.abc import Sequence

from ckptdoctor.diagnosis.entries import PassedOver
from ckptdoctor.report.terminal import Terminal
from ckptdoctor.runtime import wording

MOST_SHOWN = 20  # for each reason


def json_of(passed_over: Sequence[PassedOver]) -> list[dict[str, str]]:
    return [each._asdict() for each in passed_over]


def show(out: Terminal, passed_over: Sequence[PassedOver]) -> None:
    by_reason: dict[str, list[str]] = {}
    for path, reason in passed_over:
        by_reason.setdefault(reason, []).append(path)
    for reason, paths in by_reason.items():
        for path in paths[:MOST_SHOWN]:
            out.line((path, "bold"), ": ", ("passed over", "bold yellow"), f": {reason}")
        if (more := len(paths) - MOST_SHOWN) > 0:
            out.line(f"  and {wording.count(more, 'more file')} like that; --json lists them all")
