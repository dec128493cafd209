"""Gives the files in a library's folder the calls that the library makes for them."""

import os
from dataclasses import replace

from ckptdoctor.diagnosis import examination
from ckptdoctor.diagnosis.entries import Entry, PassedOver
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.result import FileReport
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

    def _note_folder(self, path: str, report: FileReport) -> None:
        if report.facts is None or report.call is None or report.facts.format != Format.FOLDER:
            return
        calls = self.judge.member_calls(report.facts, report.call)
        if calls is not None:
            self.loaders[path] = report.call.loader
            for member, call in calls.items():
                self.calls.setdefault(os.path.normpath(os.path.join(path, member)), call)

    def settle(self, entry: Entry, report: FileReport) -> FileReport | None:
        """None for a file that the folder's call doesn't read, and that wouldn't load by itself."""
        call, facts = self.calls.get(os.path.normpath(entry.path)), report.facts
        loader = self.loaders.get(entry.whole or "")
        if call and facts and call != report.call:
            report = examination.judge_again(report, self.judge.calling(call))
        elif loader and not call and facts and facts.format != Format.FOLDER:
            if report.verdict is not Verdict.LOADS and not is_damaged(report):
                reason = f"{loader} doesn't read it; name it to have it judged by itself"
                self.passed_over.append(PassedOver(entry.path, reason))
                return None
        self._note_folder(entry.path, report)
        is_part = call or (loader and facts and facts.format != Format.FOLDER)
        return replace(report, part_of=entry.whole) if is_part else report
