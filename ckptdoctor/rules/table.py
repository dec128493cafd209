"""All rules, and their application to one case."""

import functools
import importlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ckptdoctor.model.call import TORCH_LOAD, Call
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.model.fixes import Rewrite
from ckptdoctor.rules import checks
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.rule import CHECKS, RULES, Rule

_GRAVITY = (Verdict.FAILS, Verdict.UNUSABLE, Verdict.UNKNOWN, Verdict.LOADS)


@functools.cache
def rules() -> dict[str, Rule]:
    """By code. Every module in `checks` is part of the table."""
    for file in sorted(os.listdir(checks.__path__[0])):
        if file.endswith(".py") and not file.startswith("_"):
            importlib.import_module(f"{checks.__name__}.{file.removesuffix('.py')}")
    return RULES


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """The root cause first."""
    known = rules()

    def rank(finding: Finding) -> tuple[int, ...]:
        rule = known[finding.code]
        return _GRAVITY.index(finding.effect), rule.is_note, rule.stage

    return sorted(findings, key=rank)


def _of_nested_files(case: Case) -> Iterator[Finding]:
    """torch loads each with a call of its own, which has no `map_location`."""
    has_argument = case.torch and case.torch.section("loading", "weights_only")
    call = Call(TORCH_LOAD, weights_only=False if has_argument else None)
    for facts in case.facts.nested if case.unpickled and case.torch else ():
        for finding in apply(replace(case, facts=replace(facts, damage=()), call=call)):
            if finding.effect is not Verdict.LOADS:
                yield replace(
                    finding,
                    notes=("the tensors are files inside the pickle, out of map_location's reach",),
                    advice=(),
                    fixes=finding.fixes and (*finding.fixes, Rewrite("nested storage")),
                    offset=case.forms["nested storage"].offset,
                    member=None,
                )


def apply(case: Case) -> list[Finding]:
    rules()
    findings = [finding for check in CHECKS for finding in check(case)]
    return in_order(dict.fromkeys((*findings, *_of_nested_files(case))))


def verdict(case: Case) -> Verdict:
    """Like `apply`, but stops at the first finding that settles it."""
    rules()
    effects = set()
    for check in (*CHECKS, _of_nested_files):
        for finding in check(case):
            if finding.effect is Verdict.FAILS:
                return Verdict.FAILS
            effects.add(finding.effect)
    return Verdict.worst(effects)
