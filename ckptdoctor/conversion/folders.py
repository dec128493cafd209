"""Converts a library's folder, file or index: its parts, then its own files, then the verdict."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace

from ckptdoctor.conversion import indexes, verifying
from ckptdoctor.conversion.changes import Change, Requests
from ckptdoctor.conversion.checkpoints import CheckpointConverter
from ckptdoctor.conversion.outcome import AS_A_WHOLE, CONVERTED, COPIED, REFUSED, Outcome
from ckptdoctor.conversion.planning import Blocked
from ckptdoctor.conversion.subjects import Subject
from ckptdoctor.diagnosis import examination, inputs
from ckptdoctor.diagnosis.folder_parts import is_damaged
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.options import Depth
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.formats import layouts, shard_sets
from ckptdoctor.formats.graph import Reading
from ckptdoctor.formats.zip_archive import BadZip
from ckptdoctor.libraries.common.folder_edits import apply_fixes
from ckptdoctor.model import tree
from ckptdoctor.model.call import LoadCall
from ckptdoctor.model.errors import LimitExceeded, Refusal, Unreadable, UsageError
from ckptdoctor.model.facts import Facts
from ckptdoctor.model.findings import Evidence, Finding, Severity
from ckptdoctor.model.fixes import (
    AddPickledWeights,
    AddSafetensors,
    Fix,
    LibraryFix,
    RenameKeys,
    Repack,
    StripKeyPrefix,
)
from ckptdoctor.model.library_records import LibraryRecord
from ckptdoctor.rules import registry
from ckptdoctor.rules.rule import Stage

REFUSALS = (Refusal, LimitExceeded, BadZip, Unreadable)


def without_key_edits(requests: Requests) -> Requests:
    """Returns the requests for files beside a model's weights, such as an optimizer's state."""
    kept = requests.plain, requests.state_dict, requests.salvage
    return Requests(*kept, renames=requests.renames)


def _records(facts: Facts) -> Iterator[LibraryRecord]:
    """Its own, and those of the other libraries that read the same folder."""
    if isinstance(facts.record, LibraryRecord):
        yield facts.record
    for part in facts.parts:
        if part.member == "":
            yield from _records(part.facts)


def _loaded_weights(facts: Facts) -> set[str]:
    return {name for record in _records(facts) for name in record.loaded_weight_files()}


def _with_weight_fixes(requests: Requests, fixes: Collection[Fix]) -> Requests:
    """The user's own edits of keys come first, and the result is judged again."""
    requests = replace(requests, repack=Repack() in fixes)
    if requests.touches_keys:
        return requests
    prefixes = {fix.prefix: None for fix in fixes if isinstance(fix, StripKeyPrefix)}
    renames = [pair for fix in fixes if isinstance(fix, RenameKeys) for pair in fix.pairs]
    return replace(requests, strip_prefixes=tuple(prefixes), rename_keys=tuple(renames))


def _set_of(member: str) -> tuple[str, frozenset[str]]:
    """Equal for a whole file of weights and an index, if they have one format and variant."""
    folder, name = os.path.split(member)
    return folder, frozenset(name.split(".")) - {"index", "json"}


@dataclass
class FolderConverter:
    checkpoints: CheckpointConverter
    revised: set[str] = field(default_factory=set)  # members that their library's own fixes changed

    def __post_init__(self) -> None:
        self.draft, self.approval = self.checkpoints.draft, self.checkpoints.approval

    def member_of(self, path: str) -> str:
        relative = os.path.relpath(path or os.curdir, self.draft.source or os.curdir)
        return "" if relative == os.curdir else relative

    def _weights_in(self, subject: Subject, facts: Facts) -> list[str]:
        """Returns the members that it needs: all forms of a model's weights, and shards."""
        member = self.member_of(subject.path)
        if os.path.isdir(subject.path):
            names = {*layouts.all_weight_files(subject.path), *_loaded_weights(facts)}
        elif shard_sets.is_index(subject.path):
            member, names = os.path.dirname(member), set(shard_sets.listed_in(subject.path))
        else:
            return []
        found = {os.path.normpath(os.path.join(member, name)) for name in names}
        return [each for each in self.draft.listing.files if each in found]

    def _indexes_beside(self, weights: Collection[str]) -> list[str]:
        folders = {os.path.dirname(member) for member in weights}
        beside = (each for each in self.draft.listing.files if os.path.dirname(each) in folders)
        return [each for each in beside if shard_sets.is_index(self.draft.source_of(each))]

    def _other_name(self, member: str, is_flat: bool) -> str:
        folder, name = os.path.split(member)
        return os.path.join(folder, indexes.name_in_format(name, is_flat))

    def _rename_for_format(self, weights: list[str], wanted: str) -> list[str]:
        """Returns the weights that stay as they are, as the folder has them in that format too."""
        draft, staying = self.draft, []
        sets = {member: [member] for member in weights}
        for index in self._indexes_beside(weights):
            shards = shard_sets.listed_in(draft.source_of(index))
            members = [os.path.join(os.path.dirname(index), shard) for shard in shards]
            sets = {key: value for key, value in sets.items() if key not in members}
            sets[index] = [index, *members]
        present = set(map(_set_of, draft.listing.files))
        for members in sets.values():
            names = {each: self._other_name(each, wanted == "safetensors") for each in members}
            names = {old: new for old, new in names.items() if old != new}
            if any(_set_of(name) in present for name in names.values()):
                staying += members
            elif names and draft.is_in_place:
                raise UsageError("--format changes the files' names, so it needs -o or --out-dir")
            else:
                draft.names = names | draft.names
        return staying

    def update_indexes(self, weights: Collection[str]) -> list[Change]:
        draft, changes = self.draft, []
        for index in self._indexes_beside(weights):
            if self._put_index(index, draft.name_of(index), lambda member: member):
                changes.append(Change(f"{os.path.basename(index)} is brought up to date"))
        return changes

    def _put_index(self, index: str, name: str, result_of: Callable[[str], str]) -> bool:
        path, folder = self.draft.source_of(index), os.path.dirname(index)
        changed = {}
        for shard in shard_sets.listed_in(path):
            if change := self.checkpoints.changed.get(result_of(os.path.join(folder, shard))):
                changed[shard] = change
        content = indexes.updated(path, changed) if changed else None
        return content is not None and self.draft.put(name, content, like=path)

    def _add_twins(self, member: str, facts: Facts, is_flat: bool, own: Requests) -> list[Change]:
        """Adds the weights in the other format. The present files stay, for other readers."""
        weights = sorted(os.path.join(member, name) for name in _loaded_weights(facts))
        changes, requests = [], replace(own, format="safetensors" if is_flat else "torch")
        for each in weights:
            twin = self._other_name(each, is_flat)
            if twin in self.draft.listing.files:
                raise Refusal(f"{self.draft.source_of(twin)} is in the way")
            changes += self.checkpoints.add_twin(each, twin, requests)
        for index in self._indexes_beside(weights):
            if (twin := self._other_name(index, is_flat)) != index:
                self._put_index(index, twin, lambda shard: self._other_name(shard, is_flat))
        return changes

    def _revise(
        self, subject: Subject, facts: Facts, fixes: list[Fix], requests: Requests
    ) -> list[Change]:
        draft, member = self.draft, self.member_of(subject.path)
        own_fixes = [fix for fix in fixes if isinstance(fix, LibraryFix)]
        edits = apply_fixes(subject.path, draft.members_under(member), own_fixes)
        for inner, content in edits.contents.items():
            own = os.path.join(member, inner) if inner else member
            like = draft.source_of(own) if own in draft.listing.files else None
            draft.put(draft.name_of(own), content, like)
        changes = list(map(Change, edits.changes))
        if requests.format is None and {AddSafetensors(), AddPickledWeights()} & set(fixes):
            changes += self._add_twins(member, facts, AddSafetensors() in fixes, requests)
        if changes:
            self.revised.add(member)
        return changes

    def _calling(self, call: LoadCall | None, requests: Requests) -> "FolderConverter":
        """The converter for a part, which shares this one's draft and its records."""
        approval = replace(
            self.approval, judge=self.approval.judge.calling(call), requests=requests
        )
        return replace(self, checkpoints=replace(self.checkpoints, approval=approval))

    def _part(self, part: Subject) -> list[Outcome]:
        member, requests = self.member_of(part.path), self.approval.requests
        with self.draft.all_or_nothing(), inputs.opened(part.path) as (reading, source):
            if source is None or isinstance(reading.facts.record, LibraryRecord):
                return self.convert(part, reading)
            if requests.format and member not in self.draft.names:
                self._rename_for_format([member], requests.format)
            return [self.checkpoints.convert(member, reading, source, requests, is_alone=False)]

    def _calls_inside(self, subject: Subject, facts: Facts) -> dict[str, LoadCall] | None:
        judge = self.approval.judge
        calls = judge.member_calls(facts, judge.call_for(facts, subject.path))
        if calls is None or not os.path.isdir(subject.path):
            return None
        return {self.member_of(os.path.join(subject.path, name)): calls[name] for name in calls}

    def _parts(
        self, subject: Subject, facts: Facts, weights: list[str], requests: Requests
    ) -> list[Outcome]:
        """A part that is refused stays as it is, unless the whole is of no use without it."""
        named_calls, outcomes = self._calls_inside(subject, facts), []
        calls = named_calls or {}
        if shard_sets.is_list_index(subject.path) and (
            requests.touches_keys or requests.format == "safetensors"
        ):
            raise UsageError(f"{subject.path} lists parts of a list, which have no keys to edit")
        staying = self._rename_for_format(weights, requests.format) if requests.format else []
        parts = {self.member_of(part.path): part for part in subject.parts}
        for member in weights:  # the walk knows a checkpoint by its name or its first bytes
            entry = subject.entry._replace(path=self.draft.source_of(member))
            parts.setdefault(member, Subject(entry))
        for member, part in parts.items():
            own = replace(requests, format=None) if member in staying else requests
            if os.path.isdir(part.path):
                own = self.approval.requests
            elif weights and member not in weights:
                own = without_key_edits(requests)
            elif member.endswith(indexes.FLAT) and member not in calls and own.touches_keys:
                # The target may lack safetensors, and read the copy in torch's format.
                own = replace(own, format=own.format or "safetensors")
            if shard_sets.is_index(part.path):  # it is judged with the folder's other files
                continue
            try:
                outcomes += self._calling(calls.get(member), own)._part(part)
            except REFUSALS as error:
                is_edited = own != Requests() or named_calls is None
                if member in calls or (member in weights and is_edited):
                    raise Refusal(f"{os.path.basename(member)}: {error}") from error
                refusal = refused(part, error, self.approval.judge.calling(None))
                is_unread = not is_edited and not os.path.isdir(part.path)
                if not is_unread or is_damaged(refusal[0].report):
                    outcomes += refusal
        return outcomes

    @contextlib.contextmanager
    def _result(self, subject: Subject, reading: Reading) -> Iterator[tuple[Reading, str]]:
        """The subject as it will be, and a path under which a real load finds it so."""
        draft, member = self.draft, self.member_of(subject.path)
        if not draft.ready and not draft.others():
            yield reading, subject.path
            return
        name = os.path.basename(tree.place_of(subject.path))
        if shard_sets.is_index(subject.path):
            name = indexes.name_in_format(name, indexes.FLAT in draft.name_of(member))
        with draft.view(member, name) as view, inputs.opened(view) as (result, _):
            yield result, view

    def _judge(self, subject: Subject, reading: Reading, before: list[Finding]) -> FileReport:
        draft, member = self.draft, self.member_of(subject.path)
        with self._result(subject, reading) as (result, path):
            others = set(draft.others())
            stale = [n for n in _loaded_weights(result.facts) if os.path.join(member, n) in others]
            label = getattr(reading.facts.record, "label", None)
            if stale or getattr(result.facts.record, "label", None) != label:
                what = min(stale, default="what is already there")
                raise Refusal(f"in {draft.output_of(member)}, {what} would be read instead")
            report = self.approval.report(result, path, before)
            if self.approval.write_options.verify:
                verifying.verify(self.approval.judge, result.facts, path)
        return replace(report, path=draft.output_of(member))

    def convert(self, subject: Subject, reading: Reading) -> list[Outcome]:
        """The outcome of the whole, and then those of its parts."""
        draft, approval, facts = self.draft, self.approval, reading.facts
        member, weights = self.member_of(subject.path), self._weights_in(subject, facts)
        before = approval.judge.findings(facts, approval.judge.call_for(facts, subject.path))
        inside = {*weights, *(self.member_of(part.path) for part in subject.parts)}
        folder = subject.path if os.path.isdir(subject.path) else os.path.dirname(subject.path)

        def is_left_to_a_part(finding: Finding) -> bool:
            is_of_format = registry.rule_of(finding.code).stage is Stage.CONTAINER
            if is_of_format and approval.requests.format and weights:
                return True
            place = self.member_of(os.path.join(folder, finding.member or ""))
            return any(f"{place}{os.sep}".startswith(f"{each}{os.sep}") for each in inside)

        wanted = list(filter(approval.is_wanted, before))
        errors = [finding for finding in wanted if finding.severity is Severity.ERROR]
        is_edited = approval.requests.touches_keys and bool(weights)
        stuck = [f for f in errors if not f.fixes and not is_left_to_a_part(f)]
        if stuck := [f for f in stuck if not (is_edited and f.evidence is Evidence.REHEARSAL)]:
            raise Blocked(stuck)
        fixes = [fix for finding in wanted for fix in finding.fixes]
        requests = _with_weight_fixes(approval.requests, fixes) if weights else approval.requests
        for record in _records(facts):
            draft.take_along(member, record.files_beside())
        outcomes = self._parts(subject, facts, weights, requests)
        changes = self.update_indexes(inside)
        kinds = LibraryFix | AddSafetensors | AddPickledWeights
        revising: list[Fix] = [fix for fix in fixes if isinstance(fix, kinds)]
        following: tuple[Fix, ...] = ()
        if approval.requests.casts and os.path.isdir(subject.path):
            for record in _records(facts):
                following += record.fixes_after_cast(approval.requests.casts)
        if revising or following:
            changes += self._revise(subject, facts, [*revising, *following], requests)
        if approval.write_options.dry_run and None in draft.ready.values():
            report = examination.report_on(reading, subject.path, approval.judge)
            cured = {(finding.code, finding.member) for finding in errors}
            kept = tuple(f for f in report.findings if (f.code, f.member) not in cured)
            report = replace(report, findings=kept)
        else:
            report = self._judge(subject, reading, before)
        is_changed = revising or changes or any(each.status == CONVERTED for each in outcomes)
        status = CONVERTED if is_changed else COPIED
        whole = Outcome(subject.path, status, report, draft.output_of(member), tuple(changes))
        return [whole, *outcomes]


def refused(subject: Subject, error: Exception, judge: Judge) -> list[Outcome]:
    """The outcomes for a subject that gets no output, with a report on each input."""
    outcomes = []
    for each in subject.with_parts():
        report = examination.examine(each.path, judge, Depth())
        reason = str(error) if each is subject else subject.path + AS_A_WHOLE
        outcomes.append(Outcome(each.path, REFUSED, report, reason=reason))
    return outcomes
