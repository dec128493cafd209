"""One subject, from its path to its published output: plan, judge the whole result, publish."""

import contextlib
import os
from collections.abc import Collection
from dataclasses import dataclass, replace

from ckptdoctor.conversion import folders, publishing
from ckptdoctor.conversion.approval import Approval
from ckptdoctor.conversion.changes import Requests
from ckptdoctor.conversion.checkpoints import CheckpointConverter
from ckptdoctor.conversion.draft import Draft, Listing, list_members
from ckptdoctor.conversion.folders import FolderConverter
from ckptdoctor.conversion.outcome import REFUSED, SKIPPED, Outcome
from ckptdoctor.conversion.publishing import Keeper, Progress, Publication
from ckptdoctor.conversion.subjects import Subject
from ckptdoctor.conversion.watching import Watch
from ckptdoctor.diagnosis import examination, inputs
from ckptdoctor.formats import shard_sets
from ckptdoctor.formats.graph import Reading
from ckptdoctor.model import naming, tree
from ckptdoctor.model.errors import Refusal, Unreadable
from ckptdoctor.model.facts import Format
from ckptdoctor.model.library_records import LibraryRecord
from ckptdoctor.model.source import Source


@dataclass(frozen=True)
class Job:
    subject: Subject
    output: str | None  # None: in place
    approval: Approval
    inputs: Collection[object] = ()  # the identities of the files that must stay as they are
    progress: Progress | None = None
    keeper: Keeper | None = None  # takes the originals, in place of backups beside them

    @property
    def path(self) -> str:
        return self.subject.path

    def _is_checkpoint(self, reading: Reading) -> bool:
        """Whether the output is one file. A distributed checkpoint is joined if it is edited."""
        facts = reading.facts
        if reading.join or (facts.wrappers and facts.format is not Format.FOLDER):
            return True
        if facts.format is not Format.FOLDER or reading.graph is None:
            return facts.format is not Format.FOLDER and not isinstance(facts.record, LibraryRecord)
        findings = self.approval.findings(facts, self.path, self.output or self.path)
        return self.approval.requests != Requests() or any(finding.fixes for finding in findings)

    def _draft(self, is_folder: bool, watch: Watch, stack: contextlib.ExitStack) -> Draft:
        write_options, output = self.approval.write_options, self.output or self.path
        names = {}
        if is_folder:
            source, folder = self.path, output
            listing = list_members(source, watch.left_out)
        else:
            (source, name), (folder, new_name) = os.path.split(self.path), os.path.split(output)
            members = [name, *(os.path.basename(part.path) for part in self.subject.parts)]
            if self.output is None and not self.subject.parts:
                members += map(os.path.basename, shard_sets.indexes_of(self.path))
            listing, names = Listing(members), {name: new_name} if new_name != name else {}
        for member in listing.files:
            watch.add(os.path.join(source, member))
        place = os.path.realpath(folder)
        publication = Publication(place, watch, self.inputs, write_options.dry_run, self.progress)
        stack.enter_context(publication)
        if is_folder and not os.path.isdir(place):
            if os.path.lexists(output):
                raise Refusal(f"{output} is in the way, and is no folder")
            publication.add_new_folder(place, like=source)
        is_in_place, force = self.output is None, write_options.force
        return Draft(
            source, folder, place, listing, publication, is_in_place, force, is_folder, names
        )

    def _convert(
        self, work: FolderConverter, reading: Reading, source: Source | None
    ) -> list[Outcome]:
        draft, requests = work.draft, self.approval.requests
        if not draft.is_folder and self._is_checkpoint(reading):
            member = os.path.basename(self.path)
            outcome = work.checkpoints.convert(member, reading, source, requests, is_alone=True)
            changes = (*outcome.changes, *work.update_indexes([member]))
            return [replace(outcome, changes=changes)]
        has_weight_files = draft.is_folder or shard_sets.is_index(self.path)
        can_edit = has_weight_files and self.subject.holds_tensors
        if not can_edit and requests != folders.without_key_edits(requests):
            raise Refusal(
                "it holds no tensors, so the flags for keys, dtypes and formats can't apply"
            )
        outcomes = work.convert(self.subject, reading)
        requests.check_matched(work.checkpoints.matched)
        if not draft.is_in_place:
            draft.carry_the_rest()
        if draft.written and (others := draft.others()) and not draft.force:
            raise Refusal(
                f"{draft.output} holds other files, such as {others[0]}; "
                "--force writes into it, and replaces only files of the same names"
            )
        return outcomes

    def _back_up_folder(self, draft: Draft) -> str:
        """A library's files are right only together, so they are kept together."""
        has_name = os.path.basename(self.path) not in (os.curdir, os.pardir)
        backup = publishing.backup_name(self.path if has_name else tree.place_of(self.path))
        place = tree.place_of(backup)
        draft.publication.add_new_folder(place, like=self.path)
        copy = Draft(self.path, backup, place, draft.listing, draft.publication, is_folder=True)
        copy.carry_the_rest()
        return backup

    def _publish(self, work: FolderConverter, outcomes: list[Outcome]) -> list[Outcome]:
        draft, keeper = work.draft, self.keeper
        backups = {}
        if draft.is_in_place and not keeper:
            is_revised = draft.is_folder and "" in work.revised
            wants_backup = draft.written and self.approval.write_options.backup
            if is_revised and naming.is_named_by_hash(os.path.realpath(self.path)):
                raise Refusal(
                    "a snapshot is named after its commit, so it must stay as it is; use -o"
                )
            if wants_backup and is_revised:
                backups[self.path] = self._back_up_folder(draft)
            elif wants_backup:
                keeper = publishing.keep_backup
                replaced = [draft.source_of(n) for n in draft.written if n in draft.listing.files]
                backups = {path: publishing.backup_name(path) for path in replaced}
        draft.publication.commit(keeper)
        finished = []
        for outcome in outcomes:
            if outcome.status != REFUSED and outcome.size is None:
                member = work.member_of(outcome.path)
                outcome = replace(outcome, size=draft.size_under(member))
                # An index has done its part when any of its shards is written.
                if draft.size_under("" if outcome.path == self.path else member) is None:
                    outcome = replace(outcome, status=SKIPPED, changes=())
            finished.append(replace(outcome, backup=backups.get(outcome.path)))
        return finished

    def _run(self) -> list[Outcome]:
        watch = Watch()
        if self.output is not None:  # an output may lie inside its source
            watch.left_out.add(os.path.realpath(self.output))
        for each in (self.subject, *self.subject.parts):
            watch.add(each.path)
        with contextlib.ExitStack() as stack:
            # The source is closed before it is replaced, as Windows demands.
            with inputs.opened(self.path) as (reading, source):
                is_folder = source is None and not self._is_checkpoint(reading)
                draft = self._draft(is_folder, watch, stack)
                work = FolderConverter(CheckpointConverter(draft, self.approval))
                outcomes = self._convert(work, reading, source)
            return self._publish(work, outcomes)

    def run(self) -> list[Outcome]:
        """The outcome of the subject, and then those of its parts."""
        try:
            return self._run()
        except Unreadable as error:
            report = examination.unreadable(self.path, error)
            return [Outcome(self.path, REFUSED, report, reason=str(error))]
        except folders.REFUSALS as error:
            return folders.refused(self.subject, error, self.approval.judge)
        except OSError as error:
            failure = Refusal(f"can't write {self.output or self.path}: {error.strerror or error}")
            return folders.refused(self.subject, failure, self.approval.judge)
