"""Will these files load?"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ckptdoctor.diagnosis import inputs
from ckptdoctor.diagnosis.examination import examine
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.options import Depth
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.operations.arguments import Judging, Paths, options_of, several

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Report:
    files: tuple[FileReport, ...]
    targets: tuple[str, ...]  # the environments that were judged, in words

    @property
    def verdict(self) -> Verdict:
        """The worst among the files."""
        return Verdict.worst(file.verdict for file in self.files)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for file in self.files for finding in file.findings)


def each_report(paths: Iterable[str], judge: Judge, depth: Depth) -> Iterator[FileReport]:
    for found in inputs.expand(paths):
        yield examine(found.path, judge, depth)


def inspect(
    paths: Paths,
    *,
    tensors: bool = False,
    deep: bool = False,
    sha256: str | None = None,
    **judging: "Unpack[Judging]",
) -> Report:
    """Says whether files, or the files in folders, load. Nothing in them is run.

    A path that can't be read gets the finding `unreadable`. A wrong argument raises
    CkptDoctorError.
    """
    judge = Judge(options_of(judging))
    return Report(
        tuple(each_report(several(paths), judge, Depth(tensors, deep, sha256))), judge.labels
    )
