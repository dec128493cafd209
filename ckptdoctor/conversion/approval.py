"""Decides which findings a job has to cure, and whether its result may be published."""

import os
from dataclasses import dataclass, replace

from ckptdoctor.conversion.changes import Requests
from ckptdoctor.conversion.outcome import WriteOptions
from ckptdoctor.conversion.planning import Blocked
from ckptdoctor.diagnosis import examination
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.formats.graph import Reading
from ckptdoctor.model.call import TORCH_LOAD, TORCH_SUFFIXES
from ckptdoctor.model.facts import Facts, Format
from ckptdoctor.model.findings import Finding, Severity, Verdict
from ckptdoctor.model.fixes import Repack
from ckptdoctor.rules import registry
from ckptdoctor.rules.rule import Stage


@dataclass(frozen=True)
class Approval:
    judge: Judge
    requests: Requests
    write_options: WriteOptions

    def is_wanted(self, finding: Finding) -> bool:
        """Whether the job has to cure it. A format that was asked for is written even where its
        library is still to be installed; the report on the result then says so.
        """
        rule = registry.rule_of(finding.code)
        if self.requests.format and not rule.blocks_format:
            return False
        is_damage = Repack() in finding.fixes or rule.stage is Stage.FILE
        return is_damage or not self.write_options.repair_only

    def findings(self, facts: Facts, path: str, output: str) -> list[Finding]:
        """Judges what was read from `path` as if it were called `output`."""
        call = self.judge.call_for(facts, output)
        is_renamed = call.suffix != os.path.splitext(path)[1].lower()
        if facts.format is Format.FOLDER and is_renamed and call.suffix in TORCH_SUFFIXES:
            call = replace(call, loader=self.judge.options.loader or TORCH_LOAD)
        return self.judge.findings(facts, call)

    def report(self, result: Reading, output: str, before: list[Finding]) -> FileReport:
        """Refuses a result that has an error, or a doubt that the input didn't have."""
        report = examination.report_on(result, output, self.judge)
        known = {finding.code for finding in before if finding.effect is Verdict.UNKNOWN}
        faults = []
        for finding in filter(self.is_wanted, report.findings):
            is_new_doubt = finding.effect is Verdict.UNKNOWN and finding.code not in known
            if finding.severity is Severity.ERROR or (is_new_doubt and not self.requests.renames):
                faults.append(finding)
        if faults:
            raise Blocked(faults)
        return report
