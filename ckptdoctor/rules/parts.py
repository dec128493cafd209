"""Judges a part of a file or folder. The check of the whole says which call the part gets."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ckptdoctor.model.call import TORCH_LOAD, LoadCall
from ckptdoctor.model.facts import Part
from ckptdoctor.model.findings import Finding
from ckptdoctor.rules import registry
from ckptdoctor.rules.case import Case


def judge(case: Case, part: Part, call: LoadCall) -> list[Finding]:
    """As any file is judged, and so also by the rules of its own library."""
    return registry.apply(replace(case, facts=part.facts, call=call))


def judge_inside(case: Case, part: Part, call: LoadCall) -> Iterator[Finding]:
    """For a part of one file, which lists the part's damage as its own.

    The findings come without fixes, as a conversion doesn't reach into such a part.
    """
    whole = part._replace(facts=replace(part.facts, damage=(), trailing_bytes=0, prefixes=()))
    for finding in judge(case, whole, call):
        advice = tuple(line for line in finding.advice if line.startswith("use "))
        yield replace(finding, member=part.member, offset=None, fixes=(), flags=(), advice=advice)


def trusting_load(case: Case, map_location: str | None = None) -> LoadCall:
    """`torch.load` without `weights_only`, in whichever way this torch says so."""
    has_argument = case.torch and case.torch.section("loading", "weights_only")
    return LoadCall(TORCH_LOAD, "", map_location, False if has_argument else None)


def distinct(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Each fault once, in the first part that has it."""
    seen = set()
    for finding in findings:
        if finding.message not in seen:
            seen.add(finding.message)
            yield finding
