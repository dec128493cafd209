"""One path, from its bytes to its report."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.diagnosis import inputs, origins
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.options import Depth
from ckptdoctor.diagnosis.result import FileReport, TensorEntry
from ckptdoctor.formats.graph import Reading
from ckptdoctor.model import wording
from ckptdoctor.model.errors import LimitExceeded, Unreadable
from ckptdoctor.model.facts import Damage, Harm
from ckptdoctor.model.findings import Finding
from ckptdoctor.model.source import Source
from ckptdoctor.pickles.walk import key_paths
from ckptdoctor.rules.checks.damage import UNREADABLE

_origins = functools.lru_cache(256)(origins.of)


def _changed_content(reading: Reading, source: Source | None, depth: Depth) -> Iterator[Damage]:
    try:
        if depth.deep and reading.bad_checksums and (bad := list(reading.bad_checksums())):
            yield Damage(Harm.CHECKSUM, f"the checksum of {wording.some(bad)} differs", bad[0])
    except LimitExceeded as error:
        yield Damage(Harm.LIMIT, str(error))
    if depth.sha256:
        import hashlib

        if source is None:
            raise Unreadable("a folder has no SHA-256")
        digest = hashlib.sha256()
        for chunk in source.chunks():
            digest.update(chunk)
        if not digest.hexdigest().startswith(depth.sha256.lower()):
            yield Damage(Harm.CHECKSUM, f"its SHA-256 is {digest.hexdigest()}")


def _located(findings: list[Finding], reading: Reading) -> tuple[Finding, ...]:
    offsets = {finding.offset for finding in findings if finding.offset is not None}
    if not offsets or reading.graph is None:
        return tuple(findings)
    paths = key_paths(reading.graph.pickle.root, offsets)
    return tuple(
        replace(finding, key_path=paths[finding.offset])
        if finding.offset is not None and paths.get(finding.offset)
        else finding
        for finding in findings
    )


def report_on(reading: Reading, path: str, judge: Judge, list_tensors: bool = False) -> FileReport:
    facts, tensors = reading.facts, None
    call = judge.call_for(facts, path)
    if list_tensors:
        keyed = reading.graph.keyed_tensors() if reading.graph else ()
        tensors = tuple(TensorEntry(key, t.dtype, t.shape, t.device) for key, t in keyed)
    findings = _located(judge.findings(facts, call), reading)
    survey = judge.survey(facts, call)
    return FileReport(path, findings, call.loader, survey, _origins(facts), tensors, facts)


def unreadable(path: str, error: Exception) -> FileReport:
    return FileReport(path, (UNREADABLE.finding(str(error)),))


def examine(path: str, judge: Judge, depth: Depth) -> FileReport:
    try:
        with inputs.opened(path) as (reading, source):
            if changes := tuple(_changed_content(reading, source, depth)):
                facts = replace(reading.facts, damage=(*reading.facts.damage, *changes))
                reading = replace(reading, facts=facts)
            return report_on(reading, path, judge, depth.tensors)
    except Unreadable as error:
        return unreadable(path, error)
