"""Whether the target's onnxruntime makes a session for an ONNX model."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ckptdoctor.libraries.onnxruntime import LIBRARY, LOAD, tensors
from ckptdoctor.libraries.onnxruntime.edits import LowerIrVersion
from ckptdoctor.libraries.onnxruntime.read import OnnxRecord
from ckptdoctor.libraries.onnxruntime.schema import SCHEMA
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.evidence import NOT_CHECKED, checked, not_checked, rehearse
from ckptdoctor.rules.rule import Rule, Stage, check_record
from ckptdoctor.runtime import wording

IR_TOO_NEW = Rule(
    "onnx-ir-version",
    Stage.CONTAINER,
    Verdict.FAILS,
    "this onnxruntime doesn't read the model's IR version",
    "The IR version is that of the file format. The onnx package writes its newest one, though "
    "few models use what it added, and onnxruntime refuses any that is newer than it knows.",
    "Run `convert`, which lowers the number where nothing needs it, or use a newer onnxruntime.",
    (r"Unsupported model IR version",),
)
OPSET = Rule(
    "onnx-opset",
    Stage.NAMES,
    Verdict.FAILS,
    "this onnxruntime doesn't support an opset of the model",
    "An opset is a version of the operators of one domain. Operators change their meaning between "
    "opsets, so `convert` doesn't lower that number.",
    "Use a newer onnxruntime, or export the model again with a lower opset.",
    (r"only \*guarantees\* support for models stamped with official released onnx opset",),
)
OPERATOR = Rule(
    "onnx-operator",
    Stage.NAMES,
    Verdict.FAILS,
    "this onnxruntime doesn't know an operator of the model",
    "The operator is newer than this release, is not part of the opset that the model names, or "
    "comes from a library of custom operators. It may lie in a subgraph or in a function.",
    "Use an onnxruntime that has the operator. If a library such as onnxruntime-extensions brings "
    "it, pass that to `SessionOptions.register_custom_ops_library`.",
    (r"is not a registered function/op", r"No Op registered for \S+ with domain_version"),
)
KERNEL = Rule(
    "onnx-kernel",
    Stage.NAMES,
    Verdict.FAILS,
    "this onnxruntime has no CPU kernel for an operator of the model",
    "It knows the operator, and doesn't implement it for that opset and those element types. Some "
    "operators and types, such as bfloat16, have kernels mostly for GPUs.",
    "Use a newer onnxruntime or another execution provider, or export the model with other "
    "element types.",
    (r"Could not find an implementation for", r"Failed to find kernel for"),
)
GRAPH_REFUSED = Rule(
    "onnx-graph",
    Stage.VALUES,
    Verdict.FAILS,
    "this onnxruntime refuses the model's graph",
    "It checks the types, shapes and attributes of every node when it makes a session. The "
    "exporter may have written an invalid graph, or one that only a newer release accepts.",
    "Export the model again, or try a newer onnxruntime.",
    (r"ONNXRuntimeError.*(INVALID_GRAPH|Type Error|(Shape|Type)InferenceError)",),
)
DATA_OUTSIDE = Rule(
    "onnx-data-outside",
    Stage.CONTAINER,
    Verdict.FAILS,
    "the model's external data lies outside its folder",
    "A tensor names its file by an absolute path or with `..`, or the file is a link to another "
    "folder. Newer releases of onnxruntime refuse that, as a model could read any file that way. "
    "Where the release accepts such a name, the verdict is `unknown`: it is not followed here.",
    "Save the model again with its data beside it, or replace the link with a copy of the file.",
    (r"External data path.*(escapes|[Aa]bsolute)", r"Absolute path not allowed"),
)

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


def _cause(error: str) -> tuple[Rule, str]:
    """The rule for an error of onnxruntime, and what it says about that release."""
    for rule, pattern, statement in _CAUSES:
        if found := re.search(pattern, error):
            return rule, found.expand(statement)
    return GRAPH_REFUSED, "refuses the model's graph"


def _refusal(answer: dict[str, Any]) -> Finding:
    rule, statement = _cause(answer["error"])
    message = f"onnxruntime {answer['release']} {statement}"
    if rule in (OPERATOR, KERNEL) and answer["providers"]:
        message += f"; {wording.some(answer['providers'])} may have it, and was not asked"
        return rule.doubt(message, evidence=Evidence.REHEARSAL)
    error = answer["error"].partition(" The operator schemas")[0]  # a long warning follows
    return rule.finding(message, error_text=error, advice=(rule.cure,), evidence=Evidence.REHEARSAL)


def _too_new(case: Case, record: OnnxRecord, answer: dict[str, Any]) -> Finding:
    highest, (needed, reason) = answer["highest_ir"], record.needs_ir
    obstacles = []
    if needed > highest:
        obstacles.append(f"the model needs IR version {needed} for {reason}")
    elif case.facts.wrappers:
        obstacles.append("`convert` can lower it once `repair` has unpacked the file")
    elif error := answer["error_at_highest_ir"]:
        obstacles.append(f"a lower IR version wouldn't help: this release {_cause(error)[1]}")
    return IR_TOO_NEW.finding(
        f"onnxruntime {answer['release']} reads up to IR version {highest}, "
        f"and the model has {record.ir_version}",
        error_text=answer["error"],
        notes=tuple(obstacles),
        advice=("use a newer onnxruntime",),
        fixes=() if obstacles else (LowerIrVersion(highest),),
        evidence=Evidence.REHEARSAL,
    )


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
    elif answer.data is None and case.environment.installation and case.may_rehearse:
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
    if answer.data is None:
        if not record.flaws:
            yield not_checked(case, "whether onnxruntime takes the model", answer.why_not)
    elif "highest_ir" in answer.data:
        yield _too_new(case, record, answer.data)
    elif answer.data["error"] is None:
        statement = f"onnxruntime {answer.data['release']} makes a CPU session for the graph"
        yield checked(statement, Evidence.REHEARSAL)
    elif not record.unknown_parts and not record.flaws:  # those may have caused the error
        yield _refusal(answer.data)
