"""Whether a Megatron checkpoint has all of its ranks."""

from collections.abc import Iterator

from ckptdoctor.libraries.common import ranks
from ckptdoctor.libraries.megatron.read import MegatronRecord
from ckptdoctor.model.findings import Finding
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.rule import check_record


@check_record(MegatronRecord)
def counted(case: Case, record: MegatronRecord) -> Iterator[Finding]:
    return ranks.tool_findings(case, record)
