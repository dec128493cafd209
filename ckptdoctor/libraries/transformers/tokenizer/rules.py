"""Whether a release of transformers loads a folder's tokenizer and processors as they were saved.

Each step sees the files as the fixes of the steps before it leave them, so that one conversion
cures all that can be cured.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ckptdoctor.knowledge.versions import Release
from ckptdoctor.libraries import tokenizers
from ckptdoctor.libraries.transformers.tokenizer import PROCESSOR_TEMPLATE, placement, processors
from ckptdoctor.libraries.transformers.tokenizer.edits import restated
from ckptdoctor.libraries.transformers.tokenizer.loading import AUTO, Loading
from ckptdoctor.libraries.transformers.tokenizer.read import Files, PreprocessingRecord
from ckptdoctor.model.call import LoadCall
from ckptdoctor.model.findings import NOT_CHECKED_CODE, Finding, Severity, Verdict
from ckptdoctor.rules import parts
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks import wrong_fields
from ckptdoctor.rules.checks.evidence import NOT_CHECKED
from ckptdoctor.rules.checks.library_files import no_release, report_flaw
from ckptdoctor.rules.rule import check_record


def _after(files: Files, found: Iterable[Finding]) -> Files:
    return restated(files, [fix for finding in found for fix in finding.fixes])


def _is_stuck(found: Iterable[Finding]) -> bool:
    return any(finding.effect is Verdict.FAILS and not finding.fixes for finding in found)


def _tokenizer(
    case: Case, record: PreprocessingRecord, reader: Release, found: list[Finding]
) -> None:
    files = record.files()
    found += placement.backend_class(files, reader)
    found += placement.listed_tokens(files, reader)
    found += placement.named_tokens(_after(files, found), reader)
    found += placement.tokenizer_templates(record, files, reader)
    if not _is_stuck(found):
        cls = case.call.cls if "Tokenizer" in (case.call.cls or "") else None
        found += Loading(case, record, reader, _after(files, found), cls or AUTO).findings()


def _processors(
    case: Case, record: PreprocessingRecord, reader: Release, found: list[Finding]
) -> None:
    files, cls = record.files(), case.call.cls
    is_sound = not _is_stuck(found) and not any(f.code == NOT_CHECKED_CODE for f in found)
    if processors.holder(record, files):
        found += [report_flaw(f) for f in record.spare_flaws if f.member == PROCESSOR_TEMPLATE]
        found += placement.processor_templates(record, reader)
    nested = list(placement.nested_components(files, reader))
    found += nested
    if not _is_stuck(nested):
        if cls and (cls.startswith("Auto") or not ("Processor" in cls or "Extractor" in cls)):
            cls = None
        judge = processors.Processors(case, record, reader, _after(files, found), cls)
        found += judge.findings(is_sound)


@check_record(PreprocessingRecord)
def preprocessing(case: Case, record: PreprocessingRecord) -> Iterator[Finding]:
    found: list[Finding] = []
    for part in case.facts.parts:
        found += parts.judge(case, part, LoadCall(tokenizers.LOADER))
    reader = case.environment.release_of("transformers")
    is_readable = not record.flaws and not any(wrong_fields.fields.run(case))
    if reader is None:
        if record.has_tokenizer or record.has_processor:
            found.append(no_release(case, "transformers"))
    elif is_readable:
        if record.has_tokenizer:
            _tokenizer(case, record, reader, found)
        if record.has_processor and "Tokenizer" not in (case.call.cls or ""):
            _processors(case, record, reader, found)
    yield from found
    if record.is_without_its_model:
        message = f"this is judged as a {record.label}: it has no weights that transformers reads"
        yield replace(NOT_CHECKED.finding(message), effect=Verdict.LOADS, severity=Severity.NOTE)
