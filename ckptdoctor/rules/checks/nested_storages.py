"""Torch files inside a pickle, each of which torch loads with a call of its own."""

from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.model.facts import PickleFacts
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.model.fixes import Form, Rewrite
from ckptdoctor.rules import parts
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.rule import check_pickle


@check_pickle
def storages(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    for part in case.facts.parts if case.torch else ():
        whole = part._replace(facts=replace(part.facts, damage=()))
        for finding in parts.judge(case, whole, parts.trusting_load(case)):
            if finding.effect is not Verdict.LOADS:
                yield replace(
                    finding,
                    notes=("the tensors are files inside the pickle, out of map_location's reach",),
                    advice=(),
                    fixes=finding.fixes and (*finding.fixes, Rewrite(Form.NESTED_STORAGE)),
                    offset=case.forms[Form.NESTED_STORAGE.value].offset,
                    member=None,
                )
