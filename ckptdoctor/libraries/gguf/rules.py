"""A GGUF file without damage has no verdict: no reader of it is asked."""

from collections.abc import Iterator

from ckptdoctor.libraries.gguf import LOADER
from ckptdoctor.libraries.gguf.read import GgufRecord
from ckptdoctor.model.findings import Evidence, Finding
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.containers import OTHER_FORMAT
from ckptdoctor.rules.rule import check_record


@check_record(GgufRecord)
def undamaged(case: Case, record: GgufRecord) -> Iterator[Finding]:
    if record.flaws or case.call.loader != LOADER:
        return
    notes = [record.unchecked] if record.unchecked else []
    if record.splits > 1 and not record.other_splits:
        notes.append(f"it is one of {record.splits} splits, and the others were not looked for")
    yield OTHER_FORMAT.finding(
        f"no damage was found, but whether {LOADER} runs this model is not checked",
        notes=tuple(notes),
        evidence=Evidence.FILE,
    )
