"""Reports as JSON. The schema only ever gains fields; `schema.json` describes it."""

import json
import math
from collections.abc import Iterable
from typing import Any

from ckptdoctor.diagnosis.result import FileReport, LibraryVerdict
from ckptdoctor.model.facts import Facts, ZipRecord
from ckptdoctor.model.findings import Finding
from ckptdoctor.model.values import Counted, Unread, Values
from ckptdoctor.report.commands import Invocation, help_for
from ckptdoctor.rules.checks.numbers import zero_weights

SCHEMA = 1


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def with_finite_numbers(fields: dict[str, Any]) -> dict[str, Any]:
    """JSON has no infinity, so a number that is too large for float64 becomes null."""
    too_large = (k for k, v in fields.items() if isinstance(v, float) and not math.isfinite(v))
    return fields | dict.fromkeys(too_large)


def _value_fields(values: Values) -> dict[str, Any]:
    fields: dict[str, Any] = {"tensors": 0, "elements": 0}
    for member, file in ((None, values), *values.parts):
        fields["tensors"] += file.tensors
        fields["elements"] += file.elements
        lists: dict[str, Iterable[Counted | Unread]] = {
            "nan": file.nan,
            "missing": file.missing,
            "inf": file.inf,
            "zero": zero_weights(file),
            "unread": file.unread,
        }
        for name, listed in lists.items():
            entries = [_present({"member": member, **each._asdict()}) for each in listed]
            fields.setdefault(name, []).extend(entries)
    return fields


def finding_fields(finding: Finding, help_lines: Iterable[str]) -> dict[str, Any]:
    return _present(
        {
            "code": finding.code,
            "severity": finding.severity.value,
            "message": finding.message,
            "effect": finding.effect.value,
            "details": dict(finding.details),
            "notes": list(finding.notes),
            "help": list(help_lines),
            "fixable": bool(finding.fixes),
            "error_text": finding.error_text,
            "raised_by": finding.raised_by,
            "member": finding.member,
            "key_path": finding.key_path,
            "depends_on": finding.depends_on,
            "evidence": finding.evidence and finding.evidence.value,
        }
    )


def _checked_fields(check: Finding) -> dict[str, Any]:
    evidence = check.evidence and check.evidence.value
    return _present({"what": check.message, "evidence": evidence, "member": check.member})


def _library_fields(own: LibraryVerdict) -> dict[str, Any]:
    return _present({"loader": own.loader, "verdict": own.verdict.value, "cause": own.cause})


def _fact_fields(facts: Facts) -> dict[str, Any]:
    pickle, tensors = facts.pickle, facts.tensors
    devices = (tag for each in (facts, *facts.nested) for tag, _ in each.devices)
    return {
        "format": str(facts.format),
        "size": facts.size,
        "wrappers": [wrapper.kind for wrapper in facts.wrappers],
        "archive_version": facts.record.version if isinstance(facts.record, ZipRecord) else None,
        "pickle_protocol": pickle and pickle.protocol,
        "imports": [str(name) for name, _ in pickle.names] if pickle else [],
        "versions": dict(facts.versions),
        "tensors": {
            "count": tensors.count,
            "bytes": tensors.bytes,
            "dtypes": dict(tensors.dtypes),
            "devices": list(dict.fromkeys(devices)),
        },
    }


def file_fields(file: FileReport, invocation: Invocation) -> dict[str, Any]:
    helped = zip(file.findings, help_for(file, invocation), strict=True)
    survey = file.survey
    rows = [with_finite_numbers(tensor._asdict()) for tensor in file.tensors or ()]
    return _present(
        {
            "path": file.path,
            "verdict": file.verdict.value,
            "findings": [finding_fields(finding, lines) for finding, lines in helped],
            "loader": file.loader,
            "part_of": file.part_of,
            "by_library": file.by_library and _library_fields(file.by_library),
            "checked": [_checked_fields(each) for each in file.checked] or None,
            **(_fact_fields(file.facts) if file.facts else {}),
            "written_by": [origin._asdict() for origin in file.origins],
            "torch_releases": survey
            and {
                "loads_on": survey.loads_on,
                "loads_on_if_trusted": survey.trusted_loads_on or survey.loads_on,
                "given": list(survey.given),
                "verdicts": {release: verdict.value for release, verdict in survey.verdicts},
            },
            "tensor_list": None if file.tensors is None else rows,
            "values": file.values and _value_fields(file.values),
        }
    )


def emit(**fields: Any) -> None:
    print(json.dumps({"schema": SCHEMA, **fields}), flush=True)
