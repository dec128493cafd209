"""Will these files load?"""

import contextlib
import os
from collections.abc import Collection, Generator, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ckptdoctor.diagnosis import discovery, folder_values, scheduling
from ckptdoctor.diagnosis.baseline import Baseline, Compared, Transition
from ckptdoctor.diagnosis.entries import PassedOver
from ckptdoctor.diagnosis.folder_parts import FolderParts
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.options import Depth
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.diagnosis.summary import Summary
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.operations.arguments import Judging, PathLike, Paths, options_of, several

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from typing_extensions import Unpack


@dataclass(frozen=True)
class Report:
    files: tuple[FileReport, ...]
    targets: tuple[str, ...]  # the environments that were judged, in words
    passed_over: tuple[PassedOver, ...] = ()  # what may hold a model, and was not judged

    @property
    def verdict(self) -> Verdict:
        """The worst among the files."""
        return Verdict.worst(file.verdict for file in self.files)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for file in self.files for finding in file.findings)

    @property
    def summary(self) -> Summary:
        return Summary(self.files)

    @property
    def newly_broken(self) -> tuple[FileReport, ...]:
        """The files that the target doesn't load, though the baseline may have."""
        return tuple(
            f for f in self.files if isinstance(f, Compared) and f.change is Transition.NEWLY_BROKEN
        )


class Inspection:
    """An inspection whose reports are taken one by one."""

    def __init__(
        self,
        paths: Iterable[str],
        judge: Judge,
        depth: Depth,
        baseline: str | None = None,
        ignored: Collection[str] = (),
    ) -> None:
        if depth.values:
            from ckptdoctor.values import require_numpy

            require_numpy("--values")
        self.judge, self.depth = judge, depth
        self.baseline = None if baseline is None else Baseline(baseline, judge, ignored)
        self.baseline_labels = self.baseline.judge.labels if self.baseline else ()
        found = discovery.find(paths)
        self.entries, self.not_judged = found.judged, found.not_judged
        self.paths = [entry.path for entry in self.entries]
        self.folder_parts = FolderParts(judge)
        self.summary = Summary()  # of the reports so far

    @property
    def passed_over(self) -> tuple[PassedOver, ...]:
        """It is complete once all the reports are taken."""
        return (*self.not_judged, *self.folder_parts.passed_over)

    def reports(
        self, jobs: int | None, executor: "Executor | None"
    ) -> Generator[FileReport, None, None]:
        reports = scheduling.reports(self.paths, self.judge, self.depth, jobs, executor)
        with contextlib.closing(reports):
            whole: Iterable[FileReport] = reports
            if self.depth.values:
                whole = folder_values.completed(self.paths, reports, self.judge)
            for entry, alone in zip(self.entries, whole, strict=True):
                if report := self.folder_parts.settle(entry, alone):
                    report = self.baseline.compare(report) if self.baseline else report
                    self.summary.add(report)
                    yield report


def inspect(
    paths: Paths,
    *,
    tensors: bool = False,
    deep: bool = False,
    values: bool = False,
    sha256: str | None = None,
    baseline: PathLike | None = None,
    jobs: int | None = 1,
    executor: "Executor | None" = None,
    **judging: "Unpack[Judging]",
) -> Report:
    """Says whether files, or the files in folders or under URLs, load. Nothing in them is run.

    `values` reads the tensors' numbers too, which needs numpy.

    `jobs` is the number of workers to start, or None for as many as pay off. With an `executor`,
    its workers read the files, and they are judged here; it is left running. `jobs` then says how
    many workers it has, where that is more than 16.

    A path that can't be read gets the finding `unreadable`. A wrong argument raises
    CkptDoctorError.
    """
    before = None if baseline is None else os.fspath(baseline)
    depth, judge = Depth(tensors, deep, sha256, values), Judge(options_of(judging))
    work = Inspection(several(paths), judge, depth, before)
    return Report(tuple(work.reports(jobs, executor)), work.judge.labels, work.passed_over)
