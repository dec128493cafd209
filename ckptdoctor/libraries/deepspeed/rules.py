"""Whether a DeepSpeed checkpoint has all of its ranks."""

from collections.abc import Iterator

from ckptdoctor.libraries.common import ranks
from ckptdoctor.libraries.deepspeed.read import DeepSpeedRecord
from ckptdoctor.model.findings import Finding
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.rule import check_record


@check_record(DeepSpeedRecord)
def counted(case: Case, record: DeepSpeedRecord) -> Iterator[Finding]:
    return ranks.tool_findings(case, record)
