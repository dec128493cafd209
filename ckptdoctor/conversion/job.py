"""One file, from its path to its published output."""

import os
import tempfile
from dataclasses import dataclass, replace

from ckptdoctor.conversion import publishing, verifying
from ckptdoctor.conversion.changes import Change, Requests
from ckptdoctor.conversion.planning import Blocked, Plan
from ckptdoctor.diagnosis import examination, inputs
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.formats import detect
from ckptdoctor.formats.graph import Reading
from ckptdoctor.formats.zip_archive import BadZip
from ckptdoctor.model.call import TORCH_LOAD, TORCH_SUFFIXES
from ckptdoctor.model.errors import LimitExceeded, Refusal, Unreadable
from ckptdoctor.model.facts import Facts, Format
from ckptdoctor.model.findings import Finding, Severity, Verdict
from ckptdoctor.model.fixes import LibraryFix, Repack
from ckptdoctor.model.library_records import LibraryRecord
from ckptdoctor.model.naming import is_named_by_hash
from ckptdoctor.model.source import Source
from ckptdoctor.rules import table
from ckptdoctor.rules.checks.trust import dangerous_names
from ckptdoctor.rules.rule import Stage

CONVERTED, COPIED, SKIPPED, REFUSED = "converted", "copied", "skipped", "refused"


@dataclass(frozen=True)
class Outcome:
    path: str
    status: str  # converted, copied (it loaded as it was), skipped (done before) or refused
    report: FileReport  # on the output or, if there is none, on the input
    output: str | None = None
    changes: tuple[Change, ...] = ()
    reason: str | None = None  # for a refusal
    size: int | None = None  # bytes that the output takes
    backup: str | None = None


@dataclass(frozen=True)
class Manner:
    repair_only: bool = False
    backup: bool = True
    force: bool = False
    dry_run: bool = False
    verify: bool = False


@dataclass(frozen=True)
class Job:
    path: str
    output: str
    judge: Judge
    requests: Requests
    manner: Manner
    progress: publishing.Progress | None = None

    @property
    def is_in_place(self) -> bool:
        return self.output == self.path

    def _is_wanted(self, finding: Finding) -> bool:
        is_damage = Repack() in finding.fixes or table.rules()[finding.code].stage is Stage.FILE
        return is_damage or not self.manner.repair_only

    def _findings(self, facts: Facts) -> list[Finding]:
        call = self.judge.call_for(facts, self.output)
        is_renamed = call.suffix != os.path.splitext(self.path)[1].lower()
        if facts.format is Format.FOLDER and is_renamed and call.suffix in TORCH_SUFFIXES:
            call = replace(call, loader=self.judge.options.loader or TORCH_LOAD)
        return self.judge.findings(facts, call)

    def _report(self, reading: Reading, before: list[Finding]) -> FileReport:
        """Refuses an output that has an error, or a doubt that the input didn't have."""
        report = examination.report_on(reading, self.output, self.judge)
        known = {finding.code for finding in before if finding.effect is Verdict.UNKNOWN}
        faults = [
            finding
            for finding in filter(self._is_wanted, report.findings)
            if finding.severity is Severity.ERROR
            or (
                finding.effect is Verdict.UNKNOWN
                and finding.code not in known
                and not self.requests.renames
            )
        ]
        if faults:
            raise Blocked(faults)
        return report

    def _verify(self, facts: Facts, path: str) -> None:
        if not self.manner.verify:
            return
        if dangerous_names(facts):
            raise Refusal("--verify would run a file that imports something dangerous")
        code = self.judge.options.code_paths or (os.curdir,)
        for target in self.judge.targets:
            if installation := target.environment.installation:
                call = self.judge.call_for(facts, self.output)
                verifying.really_load(installation.interpreter, path, call, code)

    def _claim_output(self) -> str | None:
        """Returns the name of the backup, if one is to be made."""
        if not self.is_in_place:
            if os.path.lexists(self.output) and not self.manner.force:
                raise Refusal(f"{self.output} exists, and differs; --force replaces it")
            return None
        if is_named_by_hash(self.path):
            raise Refusal("the file is named after its hash, so it must stay as it is; use -o")
        return publishing.backup_name(self.path) if self.manner.backup else None

    def _of_values(self, reading: Reading, source: Source | None, before: list[Finding]) -> Outcome:
        plan = Plan(reading, source)
        plan.request(self.requests, before)
        plan.cure(self._findings, self._is_wanted)
        plan.describe(reading.facts)
        report, content = self._report(plan.reading, before), plan.source
        if content is None or (source is None and self.is_in_place):
            raise Refusal("a folder can't become a file in place; name the output with -o")
        outcome = Outcome(
            self.path, SKIPPED, report, self.output, tuple(plan.changes), size=content.size
        )
        is_done = (
            not plan.is_changed if self.is_in_place else publishing.holds(self.output, content)
        )
        if is_done:
            self._verify(plan.reading.facts, self.output)
            return replace(outcome, changes=())
        backup = self._claim_output()
        publishing.check_space(self.output, content.size)

        def approve(written: Source, path: str) -> None:
            plan.finish_checks()
            self._report(detect.read(written), before)
            self._verify(plan.reading.facts, path)

        if not self.manner.dry_run:
            publishing.write(content, self.output, approve, backup, self.progress)
        return replace(outcome, status=CONVERTED if plan.is_changed else COPIED, backup=backup)

    def _of_library(self, reading: Reading, before: list[Finding]) -> Outcome:
        """Another library's file or folder, which is converted whole beside its output."""
        from ckptdoctor.conversion import libraries

        wanted = list(filter(self._is_wanted, before))
        if stuck := [f for f in wanted if f.severity is Severity.ERROR and not f.fixes]:
            raise Blocked(stuck)
        fixes = list(dict.fromkeys(x for f in wanted for x in f.fixes if isinstance(x, LibraryFix)))
        report = examination.report_on(reading, self.path, self.judge)
        if not fixes and self.is_in_place:
            return Outcome(self.path, SKIPPED, report, self.output)
        backup, size = self._claim_output(), reading.facts.size
        publishing.check_space(self.output, size)
        if self.manner.dry_run:
            said = libraries.convert(self.path, self.output, fixes, True)
        else:
            parent = os.path.dirname(os.path.abspath(self.output))
            os.makedirs(parent, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".ckptdoctor-", dir=parent) as scratch:
                made = os.path.join(scratch, os.path.basename(os.path.abspath(self.output)))
                said = libraries.convert(self.path, made, fixes, False)
                with inputs.opened(made) as (result, _):
                    report = self._report(result, before)
                publishing.move_into_place(made, self.output, backup)
        changes, status = tuple(map(Change, said)), CONVERTED if fixes else COPIED
        return Outcome(self.path, status, report, self.output, changes, size=size, backup=backup)

    def _convert(self, reading: Reading, source: Source | None) -> Outcome:
        facts, before = reading.facts, self._findings(reading.facts)
        has_work = self.requests != Requests() or any(finding.fixes for finding in before)
        is_whole_folder = facts.format is Format.FOLDER and not (reading.graph and has_work)
        if isinstance(facts.record, LibraryRecord) or is_whole_folder:
            return self._of_library(reading, before)
        return self._of_values(reading, source, before)

    def run(self) -> Outcome:
        try:
            with inputs.opened(self.path) as (reading, source):
                try:
                    return self._convert(reading, source)
                except (Refusal, LimitExceeded, BadZip) as error:
                    reason = str(error)
                except OSError as error:
                    reason = f"can't write {self.output}: {error.strerror or error}"
                report = examination.report_on(reading, self.path, self.judge)
        except Unreadable as error:
            report, reason = examination.unreadable(self.path, error), str(error)
        return Outcome(self.path, REFUSED, report, reason=reason)
