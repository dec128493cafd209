"""Judges the files inside another, which its loader hands to a further one."""

from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.model.call import TORCH_LOAD, Call
from ckptdoctor.model.facts import Facts
from ckptdoctor.model.findings import Finding
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.rule import CHECKS


def findings_of(case: Case, member: str | None, part: Facts, call: Call) -> Iterator[Finding]:
    """They come without fixes, as a conversion doesn't reach into a part."""
    inner = replace(case, facts=replace(part, damage=(), trailing_bytes=0), call=call)
    for check in CHECKS:
        for finding in check(inner):
            if finding.code != "key-prefix":
                advice = tuple(line for line in finding.advice if line.startswith("use "))
                yield replace(
                    finding, member=member, offset=None, fixes=(), flags=(), advice=advice
                )


def trusting_load(case: Case, map_location: str | None = None) -> Call:
    """`torch.load` without `weights_only`, in whichever way this torch says so."""
    has_argument = case.torch and case.torch.section("loading", "weights_only")
    return Call(TORCH_LOAD, "", map_location, False if has_argument else None)


def distinct(findings: Iterator[Finding]) -> Iterator[Finding]:
    """Each fault once, in the first part that has it."""
    seen = set()
    for finding in findings:
        if finding.message not in seen:
            seen.add(finding.message)
            yield finding
