"""Whether a library reads JSON in which a field is absent or has the wrong type."""

from collections.abc import Iterator

from ckptdoctor.knowledge.versions import spelled
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.model.library_records import LibraryRecord, Refused, WrongField
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.rule import Rule, Stage, check_record

FIELD_WRONG = Rule(
    "field-wrong",
    Stage.CONTAINER,
    Verdict.FAILS,
    "a JSON field is absent, or has a type that its library refuses",
    "The file is whole JSON, but a field of a config, an index, a tokenizer or a dataset's "
    "description isn't what its library writes, as after an edit by hand or by a script.",
    "Correct the field, or save the folder again.",
)
FIELD_DOUBTFUL = Rule(
    "field-doubtful",
    Stage.CONTAINER,
    Verdict.UNKNOWN,
    "a JSON field has an unusual type",
    "Whether the load fails, ignores the field or gives other values depends on the architecture "
    "or the release. A model's settings are compared with the type that their names usually have.",
    "Correct the field, unless this architecture means it to be so.",
)


def _accepted_from(wrong: WrongField) -> tuple[int, ...] | None:
    for key_path, found, first in wrong.reader.accepts:
        if (key_path, found) == (wrong.key_path, wrong.found):
            return first
    return None


def report_wrong_field(case: Case, wrong: WrongField) -> Finding:
    library = wrong.reader.library
    reader = case.environment.release_of(library)
    is_measured = reader is not None and reader.numbers >= wrong.reader.refuses_from
    file = wrong.member.rpartition("/")[2] or "the file"
    subject = f"{wrong.key_path} in {file}" if wrong.key_path else f"the content of {file}"
    if wrong.refused is Refused.BY_ALL or (wrong.refused is Refused.BY_MEASURED and is_measured):
        rule, notes = FIELD_WRONG, []
        message = f"{subject} is {wrong.found}, where {library} needs {wrong.expected}"
    else:
        rule, notes = FIELD_DOUBTFUL, [f"what {reader or library} makes of it is not known"]
        message = f"{subject} is {wrong.found}, where {wrong.expected} is usual"
    first = _accepted_from(wrong)
    advice = f"use {library}>={spelled(first)}" if first else rule.cure
    return rule.finding(message, member=wrong.member or None, notes=tuple(notes), advice=(advice,))


def _is_accepted(case: Case, wrong: WrongField) -> bool:
    first = _accepted_from(wrong)
    reader = case.environment.release_of(wrong.reader.library)
    return first is not None and reader is not None and reader.numbers >= first


@check_record(LibraryRecord)
def fields(case: Case, record: LibraryRecord) -> Iterator[Finding]:
    for wrong in record.wrong_fields:
        if not _is_accepted(case, wrong):
            yield report_wrong_field(case, wrong)
