"""The JSON fields that only an inspection of many files, or against a baseline, has."""

from typing import Any

from ckptdoctor.diagnosis.baseline import Compared, Transition
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.diagnosis.summary import Cause, Summary
from ckptdoctor.model.findings import Verdict, verdict_of
from ckptdoctor.report import as_json
from ckptdoctor.report.commands import Invocation


def file_fields(file: FileReport, invocation: Invocation) -> dict[str, Any]:
    fields = as_json.file_fields(file, invocation)
    if isinstance(file, Compared):
        codes = (f.code for f in file.before if f.effect is not Verdict.LOADS)
        fields["baseline"] = {
            "verdict": verdict_of(file.before).value,
            "codes": list(dict.fromkeys(codes)),
            "change": file.change.value,
        }
    return fields


def _cause_fields(cause: Cause) -> dict[str, Any]:
    change = {"change": cause.change.value} if cause.change else {}
    counts = {"files": cause.files, "examples": cause.examples}
    return {"code": cause.code, "effect": cause.effect.value, **counts, **change}


def summary_fields(summary: Summary) -> dict[str, Any]:
    changes = {change.value: summary.changes[change] for change in Transition}
    return {
        "files": summary.files,
        "verdicts": {verdict.value: summary.verdicts[verdict] for verdict in Verdict},
        "causes": [_cause_fields(cause) for cause in summary.causes],
        "torch_releases": summary.releases._asdict(),
        **({"changes": changes} if summary.changes else {}),
    }
