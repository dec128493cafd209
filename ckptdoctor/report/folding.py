"""Folds the reports on a folder's parts into the folder's own, so that it gets one answer."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.model.findings import Severity, Verdict


@dataclass
class Folded:
    report: FileReport
    healthy_parts: list[str] = field(default_factory=list)  # their paths inside it

    def absorbs(self, part: FileReport) -> bool:
        """False for a part that has something to say which the folder's report doesn't."""
        member = os.path.relpath(part.path, self.report.path).replace(os.sep, "/")
        said = set()
        for finding in self.report.findings:
            if f"{finding.member}/".startswith(f"{member}/"):
                said.add(finding.code)
        own = {finding.code for finding in part.findings if finding.severity is not Severity.NOTE}
        if part.tensors or not own <= said:
            return False
        is_listed = any(member.startswith(f"{each}/") for each in self.healthy_parts)
        if part.verdict is Verdict.LOADS and not said and not is_listed:
            self.healthy_parts.append(member)
        return True


def folded(reports: Iterable[FileReport]) -> Iterator[Folded]:
    """A folder waits for its parts, which follow it. Any other report comes at once."""
    waiting: list[Folded] = []
    owners: dict[str, Folded] = {}
    for report in reports:
        if waiting and not report.path.startswith(os.path.join(waiting[0].report.path, "")):
            yield from waiting
            waiting, owners = [], {}
        owner = owners.get(report.part_of or "")
        if owner and owner.absorbs(report):
            owners[report.path] = owner
        elif waiting or os.path.isdir(report.path):
            waiting.append(Folded(report))
            owners[report.path] = waiting[-1]
        else:
            yield Folded(report)
    yield from waiting
