"""Judges each part that a folder's call reads, by the call that its library makes for it."""

from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.model.findings import CHECKED_CODE, Finding, Severity, Verdict
from ckptdoctor.model.fixes import ConvertPart
from ckptdoctor.rules import parts
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.rule import check


def _of_member(finding: Finding, member: str, is_folder: bool) -> Finding:
    """In a file, `member` would be that of its archive, which the file's own report names."""
    is_inside = is_folder and finding.member
    return replace(
        finding,
        member=f"{member}/{finding.member}" if is_inside else member,
        offset=None,
        fixes=(ConvertPart(member),) if finding.fixes else (),
    )


def _concerns_the_whole(finding: Finding, is_folder: bool) -> bool:
    if finding.effect is not Verdict.LOADS or finding.code == CHECKED_CODE:
        return True
    return is_folder and finding.severity is Severity.WARNING


@check
def read_parts(case: Case) -> Iterator[Finding]:
    for part, call in parts.read_by_call(case):
        for finding in parts.judge(case, part, call):
            if not part.member:
                yield finding
            elif _concerns_the_whole(finding, parts.is_folder(part)):
                yield _of_member(finding, part.member, parts.is_folder(part))
