"""Keeps a verdict honest that rests on the source of declared releases.

Source that could not be fetched makes it unknown. A range of releases is judged at both its ends.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from ckptdoctor.environments.environment import Environment
from ckptdoctor.model.findings import Evidence, Finding, Verdict, verdict_of
from ckptdoctor.rules import registry
from ckptdoctor.rules.checks.evidence import NOT_CHECKED
from ckptdoctor.rules.checks.loaders import with_effect
from ckptdoctor.rules.checks.pins import PIN_RANGE

if TYPE_CHECKING:
    from ckptdoctor.environments.declared_sources import DeclaredSources, Trail

Apply = Callable[[Environment], list[Finding]]


def _watched(
    environment: Environment, sources: "DeclaredSources", apply: Apply
) -> tuple[list[Finding], "Trail"]:
    with sources.watching() as trail:
        findings = apply(environment)
    if trail.ends:
        findings = [
            replace(f, evidence=Evidence.WHEEL) if f.evidence is Evidence.SOURCE else f
            for f in findings
        ]
    for reason in trail.failures:
        if not any(reason in finding.message for finding in findings):
            findings.append(NOT_CHECKED.finding(f"a library's code was not checked: {reason}"))
    return findings, trail


@functools.lru_cache(1024)  # each environment has one resolver
def _with_sources(environment: Environment, sources: "DeclaredSources") -> Environment:
    return replace(environment, declared=sources)


def _doubted(finding: Finding, note: str, names: list[str]) -> Finding:
    """For a fault that one end of a range has, and the other lacks."""
    if finding.effect is Verdict.LOADS:
        return finding
    advice = (f"pin {' and '.join(names)} to one release in the target",)
    finding = replace(finding, notes=(*finding.notes, note), advice=advice, depends_on=names[0])
    return with_effect(replace(finding, fixes=(), flags=()), Verdict.UNKNOWN)


def findings_in(environment: Environment, apply: Apply) -> list[Finding]:
    sources = environment.declared
    if sources is None:
        return apply(environment)
    newest, trail = _watched(environment, sources, apply)
    ranges = {name: ends for name, ends in trail.ends.items() if ends[0] != ends[1]}
    if not ranges:
        return registry.in_order(newest)
    oldest, _ = _watched(_with_sources(environment, sources.oldest), sources.oldest, apply)
    spans = ", ".join(f"{name} {first} to {last}" for name, (first, last) in ranges.items())
    if verdict_of(oldest) is verdict_of(newest):
        agreed = f"the target allows {spans}; the newest was judged, and the oldest agrees"
        return registry.in_order([*newest, PIN_RANGE.finding(agreed)])
    if all(verdict_of(end) in (Verdict.FAILS, Verdict.UNUSABLE) for end in (oldest, newest)):
        return registry.in_order(newest)
    note = f"the target allows {spans}, and the oldest and the newest disagree"
    shared = [finding for finding in newest if finding in oldest]
    own = [f for f in (*newest, *oldest) if f not in shared and f.effect is not Verdict.LOADS]
    return registry.in_order([*shared, *(_doubted(f, note, list(ranges)) for f in own)])
