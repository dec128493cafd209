"""One path, from its bytes to its report."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, is_dataclass, replace

from ckptdoctor.diagnosis import inputs, writer_versions
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.options import Depth
from ckptdoctor.diagnosis.result import (
    FileReport,
    LibraryVerdict,
    MeasuredTensor,
    Survey,
    TensorEntry,
    Tensors,
)
from ckptdoctor.formats.graph import Reading
from ckptdoctor.knowledge import profile
from ckptdoctor.model.call import LoadCall
from ckptdoctor.model.errors import LimitExceeded, Unreadable
from ckptdoctor.model.facts import Damage, DamageKind, Facts, Use
from ckptdoctor.model.findings import CHECKED_CODE, Finding, Verdict, verdict_of
from ckptdoctor.model.library_records import LibraryRecord
from ckptdoctor.model.source import Source
from ckptdoctor.model.values import Values
from ckptdoctor.pickles.walk import key_paths
from ckptdoctor.remote import urls
from ckptdoctor.rules import registry
from ckptdoctor.rules.checks import numbers
from ckptdoctor.rules.checks.damage import UNREADABLE
from ckptdoctor.runtime import wording

_origins = functools.lru_cache(256)(writer_versions.infer)


@dataclass(frozen=True)
class Observation:
    """All that a report needs from a file, so that one machine can read it and another judge it."""

    path: str
    facts: Facts
    tensors: Tensors
    key_paths: Mapping[int, str]  # for every offset that a finding may name
    values: Values | None = None


def _changed_content(reading: Reading, source: Source | None, depth: Depth) -> Iterator[Damage]:
    try:
        if depth.deep and reading.bad_checksums and (bad := list(reading.bad_checksums())):
            yield Damage(
                DamageKind.CHECKSUM, f"the checksum of {wording.some(bad)} differs", bad[0]
            )
    except LimitExceeded as error:
        yield Damage(DamageKind.LIMIT, str(error))
    if depth.sha256:
        import hashlib

        if source is None:
            raise Unreadable("a folder has no SHA-256")
        digest = hashlib.sha256()
        for chunk in source.chunks():
            digest.update(chunk)
        if not digest.hexdigest().startswith(depth.sha256.lower()):
            yield Damage(DamageKind.CHECKSUM, f"its SHA-256 is {digest.hexdigest()}")


def _key_paths(reading: Reading, offsets: set[int]) -> Mapping[int, str]:
    return key_paths(reading.graph.pickle.root, offsets) if reading.graph and offsets else {}


def _tensors(reading: Reading) -> Tensors:
    keyed = reading.graph.keyed_tensors() if reading.graph else ()
    return tuple(TensorEntry(key, t.dtype, t.shape, t.device) for key, t in keyed)


def _contents(reading: Reading, path: str, depth: Depth) -> tuple[Tensors, Values | None]:
    if not depth.values:
        return _tensors(reading) if depth.tensors else None, None
    from ckptdoctor.values import require_numpy

    require_numpy("--values")  # a cluster's worker may lack it
    from ckptdoctor.values.scanning import scan

    values, rows = scan(reading, None if urls.is_url(path) else path, depth.tensors)
    measured = []
    for key, tensor, found in rows if depth.tensors else ():
        known = (
            (found.min, found.max, found.mean, found.norm, found.nan, found.inf) if found else ()
        )
        measured.append(MeasuredTensor(key, tensor.dtype, tensor.shape, tensor.device, *known))
    return tuple(measured) if depth.tensors else None, values


def with_values(findings: list[Finding], facts: Facts, values: Values | None) -> list[Finding]:
    """These are added after the judge, who gives alike files the same findings."""
    if values is None:
        return findings
    flaws = facts.record.all_flaws() if isinstance(facts.record, LibraryRecord) else ()
    is_damaged = any(flaw.is_needed for flaw in flaws) or any(f.damage for f in facts.with_parts())
    return registry.in_order([*findings, *numbers.findings(values, is_damaged)])


def _library_verdict(
    facts: Facts, values: Values | None, call: LoadCall, judge: Judge
) -> LibraryVerdict | None:
    loader = judge.library_loader(facts, call)
    if loader is None:
        return None
    findings = with_values(judge.findings(facts, replace(call, loader=loader.name)), facts, values)
    verdict = verdict_of(findings)
    cause = None if verdict is Verdict.LOADS else findings[0].message
    return LibraryVerdict(loader.name, verdict, cause)


def _report(
    path: str,
    facts: Facts,
    tensors: Tensors,
    values: Values | None,
    locate: Callable[[set[int]], Mapping[int, str]],
    judge: Judge,
) -> FileReport:
    call = judge.call_for(facts, path)
    judged = with_values(judge.findings(facts, call), facts, values)
    findings = [finding for finding in judged if finding.code != CHECKED_CODE]
    checked = tuple(finding for finding in judged if finding.code == CHECKED_CODE)
    paths = locate({finding.offset for finding in findings if finding.offset is not None})
    located = tuple(
        replace(finding, key_path=paths[finding.offset])
        if finding.offset is not None and paths.get(finding.offset)
        else finding
        for finding in findings
    )
    survey = judge.survey(facts, call)
    origins, shown = _origins(facts), urls.shown(path)
    report = FileReport(
        shown,
        located,
        call.loader,
        survey,
        origins,
        tensors,
        facts,
        checked,
        call=call,
        values=values,
    )
    if by_library := _library_verdict(facts, values, call, judge):
        report = replace(report, by_library=by_library)
    if survey and report.verdict in (Verdict.FAILS, Verdict.UNUSABLE):
        return replace(report, is_torch_blameless=_holds_every_target(survey, judge))
    return report


def _holds_every_target(survey: Survey, judge: Judge) -> bool:
    loading = {release for release, verdict in survey.verdicts if verdict is Verdict.LOADS}
    torches = [target.environment.torch for target in judge.targets]
    return all(torch and profile.short(torch) in loading for torch in torches)


def judge_again(report: FileReport, judge: Judge) -> FileReport:
    """By another call, without reading the file again."""
    if report.facts is None:
        return report
    known = {f.offset: f.key_path for f in report.findings if f.offset is not None and f.key_path}
    return _report(
        report.path, report.facts, report.tensors, report.values, lambda offsets: known, judge
    )


def report_on(reading: Reading, path: str, judge: Judge, list_tensors: bool = False) -> FileReport:
    tensors = _tensors(reading) if list_tensors else None
    return _report(
        path, reading.facts, tensors, None, functools.partial(_key_paths, reading), judge
    )


def unreadable(path: str, error: Exception) -> FileReport:
    return FileReport(urls.shown(path), (UNREADABLE.finding(str(error)),))


@contextlib.contextmanager
def _read(path: str, depth: Depth) -> Iterator[Reading]:
    with inputs.opened(path) as (reading, source):
        if depth.sha256 or (depth.deep and reading.bad_checksums):
            damage = (*reading.facts.damage, *_changed_content(reading, source, depth))
            reading = reading.with_facts(damage=damage, is_sampled=False)
        yield reading


def examine(path: str, judge: Judge, depth: Depth) -> FileReport:
    try:
        with _read(path, depth) as reading:
            locate = functools.partial(_key_paths, reading)
            return _report(path, reading.facts, *_contents(reading, path, depth), locate, judge)
    except Unreadable as error:
        return unreadable(path, error)


def _offsets(part: object) -> Iterator[int]:
    if isinstance(part, Use):
        yield from () if part.offset is None else (part.offset,)
    elif isinstance(part, tuple):
        for inner in part:
            yield from _offsets(inner)
    elif is_dataclass(part):
        for field in part.__dataclass_fields__:
            yield from _offsets(getattr(part, field))


def observe(path: str, depth: Depth) -> Observation:
    """The half of `examine` that needs the file and no environment. Raises Unreadable."""
    with _read(path, depth) as reading:
        offsets = set(_offsets(reading.facts))
        if reading.graph:  # only these have a key path, and the walk ends when it has them all
            pickle = reading.graph.pickle
            groups = pickle.calls, pickle.persistents, pickle.names.values()
            offsets &= {node.offset for nodes in groups for node in nodes}
        tensors, values = _contents(reading, path, depth)
        return Observation(path, reading.facts, tensors, _key_paths(reading, offsets), values)


def conclude(seen: Observation, judge: Judge) -> FileReport:
    return _report(
        seen.path, seen.facts, seen.tensors, seen.values, lambda _: seen.key_paths, judge
    )
