"""Gives the files in a library's folder the calls that the library makes for them."""

import os
from dataclasses import replace

from ckptdoctor.diagnosis import examination
from ckptdoctor.diagnosis.entries import Entry, PassedOver
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.formats import layouts
from ckptdoctor.model.call import LoadCall
from ckptdoctor.model.facts import Format
from ckptdoctor.model.findings import Verdict
from ckptdoctor.rules import registry
from ckptdoctor.rules.rule import Stage


def is_damaged(report: FileReport) -> bool:
    """Whether it has an error of its own, in any environment and by any call."""
    for finding in report.findings:
        is_error = finding.effect in (Verdict.FAILS, Verdict.UNUSABLE)
        if is_error and registry.rule_of(finding.code).stage is Stage.FILE:
            return True
    return report.is_unreadable


class FolderParts:
    """Takes the reports of one walk in their order, in which a folder comes before its parts."""

    def __init__(self, judge: Judge) -> None:
        self.judge = judge
        self.calls: dict[str, LoadCall] = {}  # by path
        self.loaders: dict[str, str] = {}  # of the folders that say which files they read
        self.passed_over: list[PassedOver] = []

    def _note_folder(self, entry: Entry, report: FileReport, is_loose: bool) -> None:
        if report.facts is None or report.call is None or report.facts.format != Format.FOLDER:
            return
        path, calls = entry.path, self.judge.member_calls(report.facts, report.call)
        if is_loose:  # its other files count as they would without it
            self.loaders[path] = self.loaders.get(entry.whole or "", "")
        elif calls is not None:
            self.loaders[path] = report.call.loader
        if calls is not None:
            for member, call in calls.items():
                self.calls.setdefault(os.path.normpath(os.path.join(path, member)), call)

    def settle(self, entry: Entry, report: FileReport) -> FileReport | None:
        """None for a file that the folder's call doesn't read, and that wouldn't load by itself."""
        call, facts = self.calls.get(os.path.normpath(entry.path)), report.facts
        loader = self.loaders.get(entry.whole or "")
        is_folder = facts is not None and facts.format == Format.FOLDER
        is_loose = is_folder and layouts.is_loose(entry.path)
        if call and facts and call != report.call:
            report = examination.judge_again(report, self.judge.calling(call))
        elif loader and not call and facts and (is_loose or not is_folder):
            if report.verdict is not Verdict.LOADS and not is_damaged(report):
                reason = f"{loader} doesn't read it; name it to have it judged by itself"
                self.passed_over.append(PassedOver(entry.path, reason))
                self.loaders[entry.path] = loader
                return None
        self._note_folder(entry, report, is_loose)
        is_part = call or (loader and facts and not is_folder)
        return replace(report, part_of=entry.whole) if is_part else report
