"""Whether the target's onnxruntime makes a session for an ONNX model."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ckptdoctor.knowledge.versions import Release
from ckptdoctor.libraries.onnxruntime import LIBRARY, LOAD, by_table, operators, tensors
from ckptdoctor.libraries.onnxruntime.codes import (
    DATA_OUTSIDE,
    GRAPH_REFUSED,
    IR_TOO_NEW,
    KERNEL,
    OPERATOR,
    OPSET,
)
from ckptdoctor.libraries.onnxruntime.edits import LowerIrVersion
from ckptdoctor.libraries.onnxruntime.read import OnnxRecord
from ckptdoctor.libraries.onnxruntime.schema import SCHEMA
from ckptdoctor.model.findings import Evidence, Finding
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.evidence import NOT_CHECKED, checked, not_checked, rehearse
from ckptdoctor.rules.rule import Rule, check_record
from ckptdoctor.runtime import wording

TAKES_IT = "whether onnxruntime takes the model"
# For the rehearsal: by message and field name, the field's number and kind.
_LAYOUT = {
    message: {field.name: (number, field.kind) for number, field in fields.items()}
    for message, fields in SCHEMA.items()
}
_CAUSES = (
    (OPSET, r"Opset (\d+) is under.*?for domain (\S+) is till opset (\d+)",
     r"supports \2 up to opset \3, and the model has opset \1"),
    (OPERATOR, r"(\S+)\(-?\d+\) is not a registered function/op", r"doesn't know the operator \1"),
    (OPERATOR, r"No Op registered for (\S+) with domain_version of (\d+)",
     r"has no operator \1 in opset \2"),
    (KERNEL, r"(?:Could not find an implementation|Failed to find kernel) for (?:the node )?(\S+)",
     r"has no CPU kernel for \1 with the model's element types"),
)  # fmt: skip
# The distributions of onnxruntime that have more providers than the CPU's.
OTHER_BUILDS = ("gpu", "directml", "openvino", "qnn", "rocm", "migraphx", "training")


class Cause(NamedTuple):
    rule: Rule
    statement: str  # about the release
    error: str | None = None


class Answer(NamedTuple):
    """What a release does with a model, apart from its IR version."""

    release: str
    evidence: Evidence
    providers: list[str]
    cause: Cause | None = None
    why_unsettled: str = ""
    highest_ir: int | None = None  # if the model has a higher one
    ir_error: str | None = None


def _cause(error: str) -> Cause:
    shown = error.partition(" The operator schemas")[0]  # a long warning follows
    for rule, pattern, statement in _CAUSES:
        if found := re.search(pattern, error):
            return Cause(rule, found.expand(statement), shown)
    return Cause(GRAPH_REFUSED, "refuses the model's graph", shown)


def _from_rehearsal(data: dict[str, Any]) -> Answer:
    error = data.get("error_at_highest_ir", data["error"])
    answer = Answer(data["release"], Evidence.REHEARSAL, data["providers"], error and _cause(error))
    return answer._replace(highest_ir=data.get("highest_ir"), ir_error=data["error"])


def _release(case: Case) -> Release | None:
    names = (LIBRARY.name, *(f"{LIBRARY.name}-{build}" for build in OTHER_BUILDS))
    return next(filter(None, map(case.environment.release_of, names)), None)


def _from_table(release: Release, model: dict[str, Any]) -> Answer:
    providers = [] if release.library == LIBRARY.name else [f"a provider of {release.library}"]
    answer = Answer(release.version, Evidence.TABLE, providers)
    highest = operators.measured(release.numbers, "highest").get("IR")
    if highest is None:
        return answer._replace(why_unsettled=f"{release} was not measured")
    if not model.get("ir_version"):
        return answer._replace(why_unsettled="it has no IR version")
    if model["ir_version"] > int(highest):
        answer = answer._replace(highest_ir=int(highest))
    try:
        by_table.check_graph(model, release.numbers)
    except by_table.Refused as refusal:
        return answer._replace(cause=Cause(*refusal.args))
    except by_table.Unsettled as reason:
        return answer._replace(why_unsettled=str(reason))
    return answer


def _refusal(answer: Answer, cause: Cause) -> Finding:
    rule, message = cause.rule, f"onnxruntime {answer.release} {cause.statement}"
    if rule in (OPERATOR, KERNEL) and answer.providers:
        message += f"; {wording.some(answer.providers)} may have it, and was not asked"
        return rule.doubt(message, evidence=answer.evidence)
    advice = (rule.cure,)
    return rule.finding(message, error_text=cause.error, advice=advice, evidence=answer.evidence)


def _too_new(case: Case, record: OnnxRecord, answer: Answer, highest: int) -> Finding:
    needed, reason = record.needs_ir
    obstacles = []
    if needed > highest:
        obstacles.append(f"the model needs IR version {needed} for {reason}")
    elif case.facts.wrappers:
        obstacles.append("`convert` can lower it once `repair` has unpacked the file")
    elif answer.cause:
        obstacles.append(f"a lower IR version wouldn't help: this release {answer.cause.statement}")
    return IR_TOO_NEW.finding(
        f"onnxruntime {answer.release} reads up to IR version {highest}, "
        f"and the model has {record.ir_version}",
        error_text=answer.ir_error,
        notes=tuple(obstacles),
        advice=("use a newer onnxruntime",),
        fixes=() if obstacles else (LowerIrVersion(highest),),
        evidence=answer.evidence,
    )


def _report(case: Case, record: OnnxRecord, answer: Answer) -> Iterator[Finding]:
    if answer.highest_ir:
        yield _too_new(case, record, answer, answer.highest_ir)
    elif answer.cause:
        if not record.unknown_parts and not record.flaws:  # those may have caused the error
            yield _refusal(answer, answer.cause)
    elif answer.why_unsettled:
        if not record.flaws:
            yield not_checked(case, TAKES_IT, answer.why_unsettled)
    elif answer.evidence is Evidence.TABLE:
        has = "has the opsets, and a CPU kernel for each node; most shapes were not checked"
        yield checked(f"onnxruntime {answer.release} {has}", answer.evidence)
    else:
        statement = f"onnxruntime {answer.release} makes a CPU session for the graph"
        yield checked(statement, answer.evidence)


def _data_outside(case: Case, way: str, location: str) -> Iterator[Finding]:
    is_link = way in (tensors.LINK, tensors.SHARED_LINK)
    message = f"the external data {location} {'links' if is_link else 'leads'} out of the folder"
    answer = rehearse(case, LIBRARY, "way_out", {"way": way, "schema": _LAYOUT})
    advice = (DATA_OUTSIDE.cure,)
    if answer.data and answer.data["is_refused"]:
        message += ", which this onnxruntime refuses"
        yield DATA_OUTSIDE.finding(message, advice=advice, evidence=Evidence.REHEARSAL)
    elif not is_link:
        yield DATA_OUTSIDE.doubt(f"{message}, and was not looked at", advice=advice)
    elif answer.data is None:
        yield not_checked(case, f"whether onnxruntime follows {location}", answer.why_not)


@check_record(OnnxRecord)
def session(case: Case, record: OnnxRecord) -> Iterator[Finding]:
    if not record.model or case.call.loader != LOAD.name:
        return
    if case.lacks_package(LIBRARY.name):  # that is the finding `loader-missing`
        return
    for way, location in record.ways_out:
        yield from _data_outside(case, way, location)
    if record.externals and record.small_externals is None:
        names = wording.some(record.files_beside())
        yield NOT_CHECKED.finding(f"the external data in {names} is checked only in a local folder")
    if record.unknown_parts:
        parts = wording.some(record.unknown_parts)
        yield NOT_CHECKED.finding(f"the model has {parts}, which ckptdoctor doesn't know")
    small = dict(record.small_externals or ())
    request = {"model": json.loads(record.model), "schema": _LAYOUT, "small": small}
    answer = rehearse(case, LIBRARY, "session", request)
    if answer.data is not None:
        yield from _report(case, record, _from_rehearsal(answer.data))
    elif release := _release(case):
        yield from _report(case, record, _from_table(release, request["model"]))
    elif not record.flaws:
        is_declared = case.environment.installation is None
        why = "the target pins no onnxruntime" if is_declared else answer.why_not
        yield not_checked(case, TAKES_IT, why)
