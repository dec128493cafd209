"""All rules, and their application to one case."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ckptdoctor.model import plugins
from ckptdoctor.model.findings import NOT_CHECKED_CODE, Evidence, Finding, Verdict
from ckptdoctor.model.plugins import Library
from ckptdoctor.remote.index import IndexFailure
from ckptdoctor.rules.case import Amendment, Case
from ckptdoctor.rules.rule import RULES, Check, Rule

_GRAVITY = (Verdict.FAILS, Verdict.UNUSABLE, Verdict.UNKNOWN, Verdict.LOADS)
# Findings of the same gravity and stage come in this order of their modules. Others come last.
_ORDER = (
    "containers", "protocols", "damage", "names", "values", "loaders", "arrays", "not_checkpoints",
    "library_files", "devices", "libraries", "wrong_fields", "keys", "memory", "modules",
    "whole_models", "pins", "torch_formats", "torchscript", "trust", "weights_only",
)  # fmt: skip


@functools.cache
def checks_for(libraries: tuple[Library, ...]) -> tuple[Check, ...]:
    """Those of every module in `checks`, and of some libraries."""
    by_name: dict[str, list[Check]] = {name: [] for name in _ORDER}
    for module in plugins.modules_in("ckptdoctor.rules.checks"):
        by_name[module.__name__.rpartition(".")[2]] = plugins.values_in(module, Check)
    for library in libraries:
        by_name["libraries"] += plugins.values_in(library.submodule("rules"), Check)
    return tuple(check for checks in by_name.values() for check in checks)


def rules() -> dict[str, Rule]:
    """By code. This imports the rules of every library."""
    checks_for(plugins.declared(Library))
    return RULES


def rule_of(code: str) -> Rule:
    """A finding from another process may be of a library whose rules are not imported here."""
    return RULES.get(code) or rules()[code]


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """The root cause first."""

    def rank(finding: Finding) -> tuple[int, ...]:
        rule = rule_of(finding.code)
        return _GRAVITY.index(finding.effect), rule.is_note, rule.stage

    return sorted(findings, key=rank)


def _amended(case: Case, findings: list[Finding]) -> list[Finding]:
    for library in case.libraries:
        for amendment in plugins.values_in(library.submodule("rules"), Amendment):
            amended = [amendment.amend(case, finding) for finding in findings]
            findings = [finding for finding in amended if finding]
    return findings


def _run(check: Check, case: Case) -> Iterator[Finding]:
    """A fetch that fails ends only the check that made it."""
    try:
        yield from check.run(case)
    except IndexFailure as failure:
        case.environment.note_failure(failure)


def apply(case: Case) -> list[Finding]:
    findings = [finding for check in checks_for(case.libraries) for finding in _run(check, case)]
    if not case.can_rehearse:  # the library's source has answered in its place
        findings = [
            replace(f, evidence=Evidence.SOURCE) if f.evidence is Evidence.REHEARSAL else f
            for f in findings
        ]
    return in_order(dict.fromkeys(_amended(case, findings)))


def verdict(case: Case) -> Verdict:
    """For the survey of torch's releases, which takes other libraries to suit the file."""
    effects = set()
    for check in checks_for(case.libraries):
        for finding in check.run(case):
            if finding.code == NOT_CHECKED_CODE:
                continue
            if finding.effect is Verdict.FAILS:
                return Verdict.FAILS
            effects.add(finding.effect)
    return Verdict.worst(effects)
