"""The size and health of each entry in a cache."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from ckptdoctor.conversion import quarantine
from ckptdoctor.diagnosis import discovery, examination
from ckptdoctor.diagnosis.entries import Entry, PassedOver
from ckptdoctor.diagnosis.folder_parts import FolderParts
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.options import Depth
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.libraries.common import caches as known_caches
from ckptdoctor.libraries.common.caches import Download, EntryKind, Location
from ckptdoctor.model import naming, tree
from ckptdoctor.model.errors import Unreadable, UsageError
from ckptdoctor.model.facts import Format
from ckptdoctor.model.findings import Finding, Verdict, verdict_of
from ckptdoctor.model.library_records import Flaw, FlawKind, LibraryRecord
from ckptdoctor.rules.checks.damage import CHECKSUM
from ckptdoctor.rules.checks.library_files import LEFTOVER, LINK_BROKEN, report_flaw
from ckptdoctor.runtime import wording


@dataclass(frozen=True)
class Health:
    entry: Entry
    size: int
    files: tuple[FileReport, ...]

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for file in self.files for finding in file.findings)

    @property
    def verdict(self) -> Verdict | None:
        return None if self.entry.kind.why_not_read else verdict_of(self.findings)


@dataclass(frozen=True)
class CacheHealth:
    cache: Location
    entries: tuple[Health, ...]
    size: int  # of everything in it but the quarantine
    quarantined: int
    passed_over: tuple[PassedOver, ...] = ()


def _plainly(folder: str) -> str:
    """A spelling on which `..` can be worked out without the disk."""
    has_same_meaning = os.path.realpath(os.path.normpath(folder)) == os.path.realpath(folder)
    return os.path.normpath(folder) if has_same_meaning else os.path.realpath(folder)


def caches(folders: list[str], must_exist: bool = True) -> list[Location]:
    for folder in folders:
        if not os.path.isdir(folder) and (must_exist or not any(quarantine.items(folder))):
            raise UsageError(f"{folder} is no folder")
    given = dict.fromkeys(map(_plainly, folders))
    return [Location("folder", folder) for folder in given] or known_caches.on_this_machine()


def library_record(file: FileReport) -> LibraryRecord | None:
    record = file.facts and file.facts.record
    return record if isinstance(record, LibraryRecord) else None


def _path_of(file: FileReport, member: str | None) -> str:
    """In a checkpoint, a member is a part of the archive; in an index, a file beside it."""
    if member and os.path.isdir(file.path):
        return os.path.normpath(os.path.join(file.path, member))
    if member and (record := library_record(file)) and record.names_files_beside_it:
        return os.path.normpath(os.path.join(os.path.dirname(file.path), member))
    return os.path.normpath(file.path)


def place_of(file: FileReport, finding: Finding) -> str:
    """The path that a finding is about."""
    return _path_of(file, finding.member)


def _leftover(path: str) -> FileReport:
    flaw = Flaw(FlawKind.LEFTOVER, os.path.basename(path), "a write that has not ended", False)
    return FileReport(path, (replace(report_flaw(flaw), member=None),))


def _once(files: list[FileReport]) -> Iterator[FileReport]:
    """A model's folder repeats the faults of its weights, and says which of them matter."""
    own = {(file.path, finding.code) for file in files for finding in file.findings}
    wanted: dict[str, set[str]] = {}
    links = set()
    for file in files:
        record, kept = library_record(file), []
        for member in record.loaded_weight_files() if record else ():
            wanted[_path_of(file, member)] = {f.code for f in file.findings if f.member == member}
        for finding in file.findings:
            place = place_of(file, finding)
            if finding.code == LEFTOVER.code:
                size = ("size", wording.size(tree.size_of(place)))
                finding = replace(finding, details=(size,))
            is_repeated = place != file.path and (place, finding.code) in own
            is_beside = place in wanted and place == file.path and not file.is_unreadable
            if place in links or is_repeated or (is_beside and finding.code not in wanted[place]):
                continue
            if finding.code == LINK_BROKEN.code:
                links.add(place)
            kept.append(finding)
        yield replace(file, findings=tuple(kept))


class Examiner:
    def __init__(self, judge: Judge, is_deep: bool) -> None:
        self.judge, self.is_deep = judge, is_deep
        self.judges: dict[EntryKind, Judge] = {}

    def judge_for(self, entry: Entry) -> Judge:
        if entry.kind not in self.judges:
            options = self.judge.options
            changes = entry.kind.call_options(options.loader, options.weights_only)
            self.judges[entry.kind] = self.judge
            if changes:
                self.judges[entry.kind] = Judge(replace(options, **changes), index=self.judge.index)
        return self.judges[entry.kind]

    def _repository(self, path: str, kind: EntryKind) -> FileReport:
        """Each changed blob gets a finding of its own."""
        report = examination.examine(path, self.judge, Depth())
        try:
            changed = [
                CHECKSUM.finding(
                    f"{os.path.basename(member)} differs from the hash that it was published with",
                    member=member,
                )
                for member in (kind.changed_members(path) if self.is_deep else ())
            ]
        except Unreadable as error:
            return examination.unreadable(path, error)
        return replace(report, findings=(*changed, *report.findings))

    def _download(self, entry: Entry, kind: Download) -> FileReport:
        """The hash in a name is only a convention, so a difference proves no damage."""
        judge = self.judge_for(entry)
        report = examination.examine(entry.path, judge, Depth(deep=self.is_deep))
        named = kind.hash_in_name(os.path.basename(entry.path))
        if not (self.is_deep and named and report.facts) or report.facts.damage:
            return report
        hashed = examination.examine(entry.path, judge, Depth(sha256=named))
        if all(finding.code != CHECKSUM.code for finding in hashed.findings):
            return report
        doubt = CHECKSUM.doubt(
            f"its SHA-256 doesn't start with {named}, which its name has",
            notes=("the name may hold another hash; a load with check_hash=True would refuse it",),
        )
        if report.facts.format is Format.ZIP:
            doubt = replace(doubt, effect=Verdict.LOADS, details=(("its own CRCs", "all match"),))
        return replace(report, findings=(*report.findings, doubt))

    def _file(self, entry: Entry, part: Entry) -> FileReport | None:
        path = os.path.normpath(part.path)
        if part.kind is known_caches.LEFTOVER:
            return _leftover(path)
        if not part.kind.has_verdict:
            return None
        if part.kind.has_published_hashes:
            return self._repository(path, part.kind)
        if isinstance(entry.kind, Download):
            return self._download(entry._replace(path=path), entry.kind)
        is_hashed = entry.kind.has_published_hashes and os.path.islink(path)  # in every byte
        depth = Depth(deep=self.is_deep and not is_hashed)
        return examination.examine(path, self.judge_for(entry), depth)

    def entry(self, entry: Entry, found: Sequence[Entry] | None = None) -> Health:
        """`found` has the entry and its parts; without it, they are looked for afresh."""
        if found is None:
            found = discovery.under(entry.path).entries if os.path.isdir(entry.path) else [entry]
        files, folder_parts = [], FolderParts(self.judge_for(entry))
        for part in found:
            alone = self._file(entry, part)
            if alone and (file := folder_parts.settle(part, alone)):
                files.append(file)
        return Health(entry, tree.size_of(entry.path), tuple(_once(files)))

    def cache(
        self,
        cache: Location,
        known: Collection[Health] = (),
        examine: Callable[[Entry, list[Entry]], Health] | None = None,
    ) -> CacheHealth:
        """`known` holds entries that need no second look, and `examine` stands in for `entry`."""
        examine = examine or self.entry
        found = discovery.under(cache.path)
        groups: list[list[Entry]] = []
        for entry in found.entries if os.path.isdir(cache.path) else ():
            if entry.whole is None:
                groups.append([])
            groups[-1].append(entry)
        healths = {health.entry: health for health in known}
        entries = tuple(healths.get(group[0]) or examine(group[0], group) for group in groups)
        store = tree.size_of(os.path.join(cache.path, naming.QUARANTINE))
        aside = sum(tree.size_of(item.content) for item in quarantine.items(cache.path))
        size = tree.size_of(os.path.realpath(cache.path)) - store
        return CacheHealth(cache, entries, size, aside, tuple(found.passed_over))
