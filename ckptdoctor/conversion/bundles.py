"""Plans the conversion of a library's archive: its parts are converted, and the rest is kept."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from ckptdoctor.conversion import accounting
from ckptdoctor.conversion.changes import Change, Requests
from ckptdoctor.conversion.joins import JoinPlan
from ckptdoctor.conversion.planning import Plan
from ckptdoctor.formats import detect
from ckptdoctor.formats.graph import Bundle, Reading
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.facts import Format
from ckptdoctor.model.findings import Finding
from ckptdoctor.model.fixes import Fix, FixPart, Repack
from ckptdoctor.model.source import Source


class BundlePlan(Plan):
    @property
    def bundle(self) -> Bundle:
        assert self.reading.bundle, "a bundle stays one"
        return self.reading.bundle

    def _part(self, member: str) -> Plan:
        content = self.bundle.parts[member]()
        return Plan(detect.read(content), content)

    def _take_on(self, plans: Mapping[str, Plan]) -> None:
        contents = {}
        for member, plan in plans.items():
            plan.account(drops_extras=False, drops_metadata=False)
            if plan.is_changed and plan.source:
                contents[member] = plan.source
                for what, key_path in plan.changes:
                    self.changes.append(Change(f"in {member}, {what}", key_path))
        if not contents:
            return
        if not self.is_rewritten and self.reading.bad_checksums:
            accounting.refuse_bad_checksums(self.reading.bad_checksums())
        self.is_rewritten = True
        self._become(self.bundle.with_parts(contents))

    def request(self, requests: Requests, findings: list[Finding]) -> None:
        if replace(requests, plain=False, casts=(), renames=(), salvage=False) != Requests():
            raise Refusal(
                "its library needs the archive's layout and keys, so only --cast, --plain and "
                "--rename apply; unzip it to edit a member by itself"
            )
        super().request(Requests(), findings)  # which refuses damage
        if requests == Requests():
            return
        if self.reading.facts.wrappers:
            self._repack()
        plans = {}
        for member in self.bundle.parts:
            plan = plans[member] = self._part(member)
            is_settings = plan.reading.facts.format is Format.PICKLE
            plan.request(Requests(renames=requests.renames) if is_settings else requests, [])
        self._take_on(plans)

    def _calls_for_fixes(self, finding: Finding) -> bool:
        """A library may load its archive and leave out a part, which is then only a warning."""
        return True

    def _fix(self, fixes: Collection[Fix]) -> None:
        if Repack() in fixes:
            self._repack()
        by_member = defaultdict(list)
        for fix in fixes:
            if isinstance(fix, FixPart):
                by_member[fix.member].append(fix.fix)
        plans = {member: self._part(member) for member in by_member}
        for member, plan in plans.items():
            plan._fix(by_member[member])
        self._take_on(plans)


def plan_for(reading: Reading, source: Source | None) -> Plan:
    if reading.join:
        return JoinPlan(reading, reading.join)
    return BundlePlan(reading, source) if reading.bundle else Plan(reading, source)
