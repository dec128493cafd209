"""The size and health of each entry in a cache."""

import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ckptdoctor.caches import hub, parts, places, quarantine
from ckptdoctor.caches.places import Cache, Entry, Kind
from ckptdoctor.diagnosis import examination, inputs
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.options import Depth
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.model import wording
from ckptdoctor.model.call import JOBLIB_LOAD
from ckptdoctor.model.errors import Unreadable, UsageError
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
        is_judged = self.entry.kind not in (Kind.UNCHECKED, Kind.LEFTOVER)
        return verdict_of(self.findings) if is_judged else None


@dataclass(frozen=True)
class CacheHealth:
    cache: Cache
    entries: tuple[Health, ...]
    size: int  # of everything in it but the quarantine
    quarantined: int


def caches(folders: list[str], must_exist: bool = True) -> list[Cache]:
    for folder in folders:
        if not os.path.isdir(folder) and (must_exist or not any(quarantine.items(folder))):
            raise UsageError(f"{folder} is no folder")
    given = dict.fromkeys(map(os.path.normpath, folders))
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
                size = ("size", wording.size(parts.size_of(place)))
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

    def judge_for(self, entry: Entry) -> Judge:
        return self._joblib if entry.kind is Kind.RESULTS else self.judge

    def _repository(self, path: str) -> FileReport:
        """Each changed blob gets a finding of its own."""
        report = examination.examine(path, self.judge, Depth())
        try:
            changed = [
                CHECKSUM.finding(
                    f"{os.path.basename(member)} differs from the hash in its blob's name",
                    member=member,
                )
                for member in (hub.changed(path) if self.is_deep else ())
            ]
        except Unreadable as error:
            return examination.unreadable(path, error)
        return replace(report, findings=(*changed, *report.findings))

    def _files(self, entry: Entry) -> Iterator[FileReport]:
        depth, paths = Depth(deep=self.is_deep), [entry.path]
        named = HASH_IN_NAME.search(os.path.basename(entry.path))
        if entry.kind is Kind.LEFTOVER:
            yield _leftover(entry.path)
        if entry.kind in (Kind.LEFTOVER, Kind.UNCHECKED):
            return
        if entry.kind is Kind.DOWNLOAD and self.is_deep and named:
            is_hash = SHORTEST_HASH <= len(named[1]) <= 64 and not named[1].isdecimal()
            depth = replace(depth, sha256=named[1] if is_hash else None)
        elif entry.kind is Kind.RESULTS:
            inside = list(parts.files_under(entry.path))
            yield from (_leftover(p) for p in inside if places.is_unfinished(os.path.basename(p)))
            paths = [path for path in inside if os.path.basename(path) == "output.pkl"]
        elif entry.kind in (Kind.HUB, Kind.FOLDER):
            paths = [found.path for found in inputs.expand(paths)]
        if entry.kind is Kind.HUB:
            yield self._repository(os.path.normpath(paths.pop(0)))
            depth = Depth()  # the hashes have covered every byte
        for path in map(os.path.normpath, paths):
            yield examination.examine(path, self.judge_for(entry), depth)

    def entry(self, entry: Entry) -> Health:
        return Health(entry, parts.size_of(entry.path), tuple(_once(list(self._files(entry)))))

    def cache(self, cache: Cache, known: dict[Entry, Health] | None = None) -> CacheHealth:
        """`known` holds entries that need no second look."""
        found = places.entries(cache.path, inputs.SUFFIXES) if os.path.isdir(cache.path) else ()
        entries = tuple((known or {}).get(entry) or self.entry(entry) for entry in found)
        store = parts.size_of(os.path.join(cache.path, quarantine.NAME))
        aside = sum(parts.size_of(item.content) for item in quarantine.items(cache.path))
        size = parts.size_of(os.path.realpath(cache.path)) - store
        return CacheHealth(cache, entries, size, aside)
