"""Converts one checkpoint of a job, into the job's draft."""

import contextlib
import functools
import itertools
import os
from dataclasses import dataclass, field

from ckptdoctor.conversion import bundles, disk, indexes, moving, verifying
from ckptdoctor.conversion.approval import Approval
from ckptdoctor.conversion.changes import Change, KeyPattern, Requests
from ckptdoctor.conversion.draft import Draft
from ckptdoctor.conversion.indexes import ShardChange
from ckptdoctor.conversion.outcome import CONVERTED, COPIED, SKIPPED, Outcome
from ckptdoctor.conversion.planning import Plan
from ckptdoctor.diagnosis import inputs
from ckptdoctor.formats import detect
from ckptdoctor.formats.graph import Reading
from ckptdoctor.model import tree
from ckptdoctor.model.call import OWN_LOADER, TORCH_LOAD, LoadCall
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.source import File, Source


@dataclass
class CheckpointConverter:
    draft: Draft
    approval: Approval
    matched: set[KeyPattern] = field(default_factory=set)  # in any of them so far
    changed: dict[str, ShardChange] = field(default_factory=dict)  # by member, for the indexes

    def _plan(
        self, member: str, reading: Reading, source: Source | None, requests: Requests
    ) -> Plan:
        approval, draft = self.approval, self.draft
        path, output = draft.source_of(member), draft.output_of(member)
        findings = functools.partial(approval.findings, path=path, output=output)
        plan = bundles.plan_for(reading, source)
        plan.request(requests, findings(reading.facts))
        plan.cure(findings, approval.is_wanted)
        is_foreign = approval.judge.call_for(reading.facts, output).loader == OWN_LOADER
        if plan.is_changed and is_foreign:
            raise Refusal(
                "it would no longer be the archive that its library reads; "
                "to get the checkpoint in it, give -o a name that ends in .pt"
            )
        plan.account(approval.write_options.drop_extras, drops_metadata=requests.format is not None)
        plan.describe()
        return plan

    def _latest_backups(self, member: str) -> list[str]:
        """Returns the file's own latest backup, and its copy in that of its folder."""
        own = moving.backup_names(self.draft.source_of(member))
        folder_backups = moving.backup_names(tree.place_of(self.draft.source or os.curdir))
        backups = list(itertools.takewhile(os.path.isfile, own))[-1:]
        for folder in list(itertools.takewhile(os.path.isdir, folder_backups))[-1:]:
            backups.append(os.path.join(folder, member))
        return list(filter(os.path.isfile, backups))

    def _matched_earlier(self, member: str, requests: Requests) -> set[KeyPattern]:
        """The patterns that an earlier run of the same command applied, as its backup shows."""
        if not (self.draft.is_in_place and requests.touches_keys):
            return set()
        for backup in self._latest_backups(member):
            with File.open(backup) as file, contextlib.suppress(Refusal):
                plan = self._plan(member, detect.read(file), file, requests)
                if plan.source and disk.holds(self.draft.source_of(member), plan.source):
                    return plan.matched
        return set()

    def _check_written(self, plan: Plan, name: str, content: Source) -> None:
        if not self.approval.write_options.dry_run and plan.is_changed:
            plan.finish_checks()
            self.draft.check_written(name, content)

    def convert(
        self,
        member: str,
        reading: Reading,
        source: Source | None,
        requests: Requests,
        is_alone: bool,
    ) -> Outcome:
        """`is_alone` says that no other file could match the key patterns."""
        draft, approval = self.draft, self.approval
        path, output = draft.source_of(member), draft.output_of(member)
        name = draft.name_of(member)
        before = approval.findings(reading.facts, path, output)
        earlier = self._matched_earlier(member, requests)
        plan = self._plan(member, reading, source, Requests() if earlier else requests)
        matched = earlier or plan.matched
        if is_alone:
            requests.check_matched(matched)
        report, content = approval.report(plan.reading, output, before), plan.source
        if content is None or (source is None and draft.is_in_place):
            raise Refusal("a folder can't become a file in place; name the output with -o")
        is_needed = plan.is_changed or not draft.is_in_place
        is_written = is_needed and draft.put(name, content, like=path)
        if is_written:
            self._check_written(plan, name, content)
        if approval.write_options.verify and not (is_written and approval.write_options.dry_run):
            with draft.view(member, os.path.basename(output)) as view:
                verifying.verify(approval.judge, plan.reading.facts, view)
        self.matched |= matched
        if plan.is_changed:
            self._record(member, name, plan)
        if not is_written:
            return Outcome(path, SKIPPED, report, output, size=content.size)
        status = CONVERTED if plan.is_changed else COPIED
        return Outcome(path, status, report, output, tuple(plan.changes), size=content.size)

    def _record(self, key: str, name: str, plan: Plan) -> None:
        before, after = indexes.inventory(plan.input), indexes.inventory(plan.reading)
        self.changed[key] = ShardChange(os.path.basename(name), before, after)

    def add_twin(self, member: str, name: str, requests: Requests) -> list[Change]:
        """Puts a twin beside a file of weights. The original stays, for other readers."""
        draft, path = self.draft, self.draft.source_of(member)
        with inputs.opened(path) as (reading, source):
            plan = Plan(reading, source)
            plan.request(requests, [])
            if requests.format != "safetensors":  # torch's format is the target's own
                judge = self.approval.judge.calling(None)
                call = LoadCall(TORCH_LOAD, ".bin", "cpu")
                plan.cure(lambda facts: judge.findings(facts, call), self.approval.is_wanted)
            if plan.source is None or not plan.is_changed:
                raise Refusal(f"{path} is not in the format that its name says")
            if draft.put(name, plan.source, like=path):
                self._check_written(plan, name, plan.source)
            self._record(name, name, plan)
        old, new = os.path.basename(member), os.path.basename(name)
        added = Change(f"{new} is added, with the tensors of {old}")
        return [added, *(change for change in plan.changes if change.key_path)]
