"""`cache --fix`, `cache restore` and `cache purge`. Only the last deletes anything."""

import contextlib
import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ckptdoctor.conversion import moving, quarantine
from ckptdoctor.conversion.watching import Watch
from ckptdoctor.diagnosis import discovery
from ckptdoctor.diagnosis.entries import Entry
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.libraries.common.caches import (
    INTERRUPTED,
    Location,
    all_caches,
)
from ckptdoctor.model import naming, tree
from ckptdoctor.model.errors import CkptDoctorError, Refusal
from ckptdoctor.model.findings import Finding, Severity
from ckptdoctor.operations import cache_damage, files_in_use
from ckptdoctor.operations.cache_health import CacheHealth, Examiner, Health, place_of

CONVERTED, SET_ASIDE, LEFT = "converted", "set aside", "left"
RESTORED, DELETED = "restored", "deleted"
# A healthy file gets these where the loader was only guessed from its name.
OF_A_GUESSED_LOADER = ("wrong-loader", "wrapped")


class Action(NamedTuple):
    verb: str
    path: str
    reason: str
    size: int = 0


def _busy(path: str, idle_seconds: float, trusts_names: bool = False) -> str | None:
    if files_in_use.is_locked(path):
        return "a running job holds its lock"
    for file in tree.files_under(path) if os.path.isdir(path) else [path]:
        is_final = trusts_names and not naming.TEMPORARY.fullmatch(os.path.basename(file))
        if reason := files_in_use.why_in_use(file, 0 if is_final else idle_seconds):
            return reason
    return None


@dataclass(frozen=True)
class Fixer:
    examiner: Examiner
    cache: Location
    idle_seconds: float
    dry_run: bool
    watches: dict[str, Watch] = field(default_factory=dict)  # by entry: as it was examined

    def _home(self, path: str) -> str:
        """The cache's own folder, unless the path is that folder or lies beside it."""
        top = self.cache.path
        is_inside = tree.is_within(os.path.dirname(os.path.abspath(path)), top)
        return top if is_inside else os.path.dirname(os.path.abspath(top))

    def _claim(self, path: str, entry: Entry, is_leftover: bool = False) -> None:
        """The files of a dataset are written together, so one writer holds them all."""
        scope = entry.path if entry.kind.is_written_as_one and not is_leftover else path
        trusts_names = entry.kind.is_named_when_whole and not is_leftover
        if reason := _busy(scope, self.idle_seconds, trusts_names):
            raise Refusal(reason)

    def _set_aside(self, path: str, entry: Entry, finding: Finding) -> Iterator[Action]:
        is_leftover = finding.severity is not Severity.ERROR
        paths = [path] if is_leftover else entry.kind.files_behind(entry.path, path)
        for each in paths:
            self._claim(each, entry, is_leftover)
        for cache in all_caches():
            if reason := cache.why_needed(path):
                raise Refusal(reason)
        if os.path.lexists(path) and self.watches[entry.path].has_changed(path):
            raise Refusal("it changed after it was examined")
        for each in filter(os.path.lexists, paths):
            size = tree.size_of(each)
            if not self.dry_run:
                quarantine.put(self._home(each), each, finding.message)
            yield Action(SET_ASIDE, each, finding.code, size)

    @contextlib.contextmanager
    def _keep(self, entry: Entry, path: str) -> Iterator[None]:
        """The publisher gives real paths, which the quarantine spells as the cache is spelled."""
        top = self.cache.path
        if not tree.is_within(path, real_top := os.path.realpath(top)):
            raise Refusal("a link leads to it from the cache; name its real folder")
        path = os.path.join(top, os.path.relpath(path, real_top))
        if os.path.lexists(path):
            self._claim(path, entry._replace(path=path))
        with quarantine.keep(top, "it was converted", path):
            yield

    def _convert(self, path: str, entry: Entry, is_alone: bool) -> Action:
        """A link is replaced, so that the blob behind it keeps the bytes that it is named after."""
        from ckptdoctor.conversion import outcome, subjects
        from ckptdoctor.conversion.approval import Approval
        from ckptdoctor.conversion.changes import Requests
        from ckptdoctor.conversion.job import Job

        self._claim(path, entry)
        write_options = outcome.WriteOptions(dry_run=self.dry_run)
        approval = Approval(self.examiner.judge_for(entry), Requests(), write_options)
        subject = subjects.group([Entry(path, os.path.basename(path))])[0]
        done, *_ = Job(subject, None, approval, keeper=functools.partial(self._keep, entry)).run()
        if done.status != outcome.CONVERTED:
            needs_folder = "it is cured only with its folder, in a copy: `convert FOLDER -o NEW`"
            raise Refusal(done.reason or ("no conversion cures it" if is_alone else needs_folder))
        return Action(CONVERTED, path, "; ".join(change.what for change in done.changes))

    def _cure(self, entry: Entry, file: FileReport, errors: list[Finding]) -> Action:
        """For what is whole, and yet doesn't load here."""
        if stuck := [finding for finding in errors if not finding.fixes]:
            raise Refusal(f"no conversion cures {stuck[0].code}")
        is_guessed = self.examiner.judge_for(entry).options.loader is None
        if is_guessed and any(finding.code in OF_A_GUESSED_LOADER for finding in errors):
            raise Refusal("its own program may read it as it is; --loader names the call")
        part = entry.kind.part_to_convert(file.path, errors)
        return self._convert(part, entry, is_alone=part == file.path)

    def _file(self, entry: Entry, file: FileReport) -> list[Action]:
        actions: list[Action] = []

        @contextlib.contextmanager
        def attempt(path: str) -> Iterator[None]:
            try:
                yield
            except (CkptDoctorError, OSError) as error:
                actions.append(Action(LEFT, path, getattr(error, "strerror", None) or str(error)))

        errors = [finding for finding in file.findings if finding.severity is Severity.ERROR]
        leftovers = [finding for finding in file.findings if finding.code == "leftover"]
        damage = list(filter(cache_damage.is_damage, errors))
        for finding in (*leftovers, *damage):
            if os.path.lexists(file.path):
                with attempt(path := place_of(file, finding)):
                    is_leftover = finding in leftovers
                    part = path if is_leftover else cache_damage.damaged_part(entry, file, finding)
                    actions += self._set_aside(part, entry, finding)
        if errors and not damage and os.path.exists(file.path):
            with attempt(file.path):
                actions.append(self._cure(entry, file, errors))
        return actions

    def _entry(self, health: Health) -> list[Action]:
        """Files come before their folder, whose own conversion needs them whole."""
        return [a for file in reversed(health.files) for a in self._file(health.entry, file)]

    def _examined(self, entry: Entry, found: list[Entry] | None = None) -> Health:
        watch = self.watches[entry.path] = Watch()
        watch.add(entry.path)
        return self.examiner.entry(entry, found)

    def _recover(self) -> None:
        entries = discovery.under(self.cache.path).entries
        for entry in entries:
            if entry.kind is INTERRUPTED:
                moving.recover(entry.path)

    def run(self) -> tuple[list[Action], CacheHealth]:
        """What was done, and the state that it leaves."""
        with _locked(self.cache, self.dry_run):
            if not self.dry_run:
                self._recover()
            before = self.examiner.cache(self.cache, examine=self._examined)
            actions: dict[Action, None] = {}
            untouched = []
            for health in before.entries:
                done = self._entry(health)
                if any(action.verb != LEFT for action in done) and not self.dry_run:
                    if os.path.exists(health.entry.path):  # a cure may wait behind the damage
                        again = self._entry(self._examined(health.entry))
                        done = [action for action in done if action.verb != LEFT] + again
                elif not done:
                    untouched.append(health)
                actions |= dict.fromkeys(done)
            after = before if self.dry_run else self.examiner.cache(self.cache, untouched)
        return list(actions), after


def _locked(cache: Location, dry_run: bool) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if dry_run else quarantine.locked(cache.path)


def _restore(item: quarantine.Item, idle_seconds: float, dry_run: bool) -> Action:
    size, is_taken = tree.size_of(item.content), os.path.lexists(item.path)
    try:
        if reason := _busy(item.path, idle_seconds, trusts_names=True):
            raise Refusal(reason)
        if not dry_run:
            quarantine.take_back(item)
    except (Refusal, OSError) as error:
        return Action(LEFT, item.path, getattr(error, "strerror", None) or str(error))
    note = "what stood there is now in the quarantine" if is_taken else ""
    return Action(RESTORED, item.path, note, size)


def restore(cache: Location, idle_seconds: float, dry_run: bool) -> list[Action]:
    with _locked(cache, dry_run):
        items = [item for item in quarantine.items(cache.path) if not item.is_displaced]
        if not dry_run:
            _recover_around(items)
        return [_restore(item, idle_seconds, dry_run) for item in items]


def _recover_around(items: list[quarantine.Item]) -> None:
    """A conversion that was killed may have left a journal in a folder above an item's place."""
    for item in items:
        folder = os.path.dirname(os.path.abspath(item.path))
        while tree.is_within(folder, item.home) and folder != os.path.dirname(folder):
            moving.recover(folder)
            folder = os.path.dirname(folder)


def purge(cache: Location, dry_run: bool) -> list[Action]:
    actions = []
    with _locked(cache, dry_run):
        for item in quarantine.items(cache.path):
            size = tree.size_of(item.content)
            if not dry_run:
                quarantine.delete(item)
            if not item.is_added:
                actions.append(Action(DELETED, item.path, item.reason, size))
    return actions
