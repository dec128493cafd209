"""The size and health of each entry in a cache."""

import functools
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from ckptdoctor.caches import hub, places
from ckptdoctor.caches.places import Cache
from ckptdoctor.conversion import quarantine
from ckptdoctor.diagnosis import discovery, examination
from ckptdoctor.diagnosis.entries import NOT_READ, Entry, Kind, PassedOver
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.options import Depth
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.model import naming, tree, wording
from ckptdoctor.model.call import JOBLIB_LOAD
from ckptdoctor.model.errors import Unreadable, UsageError
from ckptdoctor.model.facts import Format
from ckptdoctor.model.findings import Finding, Verdict, verdict_of
from ckptdoctor.model.library_records import Fault, Flaw, ModelRecord
from ckptdoctor.rules.checks.damage import CHECKSUM
from ckptdoctor.rules.checks.library_folders import LEFTOVER, LINK_BROKEN, of_flaw

# Source: HASH_REGEX in torch/hub.py, which takes the first match. Shorter ones are no hashes.
HASH_IN_NAME = re.compile(r"-([0-9a-f]*)\.")
SHORTEST_HASH = 8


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
        is_judged = self.entry.kind not in NOT_READ
        return verdict_of(self.findings) if is_judged else None


@dataclass(frozen=True)
class CacheHealth:
    cache: Cache
    entries: tuple[Health, ...]
    size: int  # of everything in it but the quarantine
    quarantined: int
    passed_over: tuple[PassedOver, ...] = ()


def _plainly(folder: str) -> str:
    """A spelling on which `..` can be worked out without the disk."""
    has_same_meaning = os.path.realpath(os.path.normpath(folder)) == os.path.realpath(folder)
    return os.path.normpath(folder) if has_same_meaning else os.path.realpath(folder)


def caches(folders: list[str], must_exist: bool = True) -> list[Cache]:
    for folder in folders:
        if not os.path.isdir(folder) and (must_exist or not any(quarantine.items(folder))):
            raise UsageError(f"{folder} is no folder")
    given = dict.fromkeys(map(_plainly, folders))
    return [Cache("folder", folder) for folder in given] or places.on_this_machine()


def _path_of(file: FileReport, member: str | None) -> str:
    """In a checkpoint, a member is a part of the archive; in an index, a file beside it."""
    if member and os.path.isdir(file.path):
        return os.path.normpath(os.path.join(file.path, member))
    if member and file.facts and isinstance(file.facts.record, ModelRecord):
        return os.path.normpath(os.path.join(os.path.dirname(file.path), member))
    return os.path.normpath(file.path)


def place_of(file: FileReport, finding: Finding) -> str:
    """The path that a finding is about."""
    return _path_of(file, finding.member)


def _leftover(path: str) -> FileReport:
    flaw = Flaw(Fault.LEFTOVER, os.path.basename(path), "a write that has not ended", False)
    return FileReport(path, (replace(of_flaw(flaw), member=None),))


def _once(files: list[FileReport]) -> Iterator[FileReport]:
    """A model's folder repeats the faults of its weights, and says which of them matter."""
    own = {(file.path, finding.code) for file in files for finding in file.findings}
    wanted: dict[str, set[str]] = {}
    links = set()
    for file in files:
        record, kept = file.facts and file.facts.record, []
        for member, _ in record.weights if isinstance(record, ModelRecord) else ():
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

    @functools.cached_property
    def _joblib(self) -> Judge:
        return Judge(replace(self.judge.options, loader=JOBLIB_LOAD))

    @functools.cached_property
    def _torch_hub(self) -> Judge:
        options = self.judge.options
        weights_only = bool(options.weights_only)  # as `load_state_dict_from_url` has it
        return Judge(replace(options, weights_only=weights_only, is_by_torch_hub=True))

    def judge_for(self, entry: Entry) -> Judge:
        if entry.kind is Kind.RESULTS:
            return self._joblib
        is_fetched = os.path.dirname(tree.place_of(entry.path)).endswith(discovery.TORCH_DOWNLOADS)
        return self._torch_hub if is_fetched and not self.judge.options.loader else self.judge

    def _repository(self, path: str) -> FileReport:
        """Each changed blob gets a finding of its own."""
        report = examination.examine(path, self.judge, Depth())
        try:
            changed = [
                CHECKSUM.finding(
                    f"{os.path.basename(member)} differs from the hash that it was published with",
                    member=member,
                )
                for member in (hub.changed(path) if self.is_deep else ())
            ]
        except Unreadable as error:
            return examination.unreadable(path, error)
        return replace(report, findings=(*changed, *report.findings))

    def _download(self, entry: Entry) -> FileReport:
        """The hash in a name is only a convention, so a difference proves no damage."""
        judge = self.judge_for(entry)
        report = examination.examine(entry.path, judge, Depth(deep=self.is_deep))
        named = HASH_IN_NAME.search(os.path.basename(entry.path))
        is_hash = named and SHORTEST_HASH <= len(named[1]) <= 64 and not named[1].isdecimal()
        if not (self.is_deep and named and is_hash and report.facts) or report.facts.damage:
            return report
        hashed = examination.examine(entry.path, judge, Depth(sha256=named[1]))
        if all(finding.code != CHECKSUM.code for finding in hashed.findings):
            return report
        doubt = CHECKSUM.doubt(
            f"its SHA-256 doesn't start with {named[1]}, which its name has",
            notes=("the name may hold another hash; a load with check_hash=True would refuse it",),
        )
        if report.facts.format is Format.ZIP:
            doubt = replace(doubt, effect=Verdict.LOADS, details=(("its own CRCs", "all match"),))
        return replace(report, findings=(*report.findings, doubt))

    def _file(self, entry: Entry, part: Entry) -> FileReport | None:
        path = os.path.normpath(part.path)
        if part.kind is Kind.LEFTOVER:
            return _leftover(path)
        if not part.has_verdict:
            return None
        if part.kind is Kind.HUB:
            return self._repository(path)
        if entry.kind is Kind.DOWNLOAD:
            return self._download(entry._replace(path=path))
        is_hashed = entry.kind is Kind.HUB and os.path.islink(path)  # which covers every byte
        depth = Depth(deep=self.is_deep and not is_hashed)
        return examination.examine(path, self.judge_for(entry), depth)

    def entry(self, entry: Entry, found: Sequence[Entry] | None = None) -> Health:
        """`found` has the entry and its parts; without it, they are looked for afresh."""
        if found is None:
            found = discovery.under(entry.path).entries if os.path.isdir(entry.path) else [entry]
        files = [file for part in found if (file := self._file(entry, part))]
        return Health(entry, tree.size_of(entry.path), tuple(_once(files)))

    def cache(
        self,
        cache: Cache,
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
