"""`cache --fix`, `cache restore` and `cache purge`. Only the last deletes anything."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ckptdoctor.caches import activity, arrow_files, datasets, hub, parts, quarantine
from ckptdoctor.caches.places import Cache, Entry, Kind
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.model.errors import CkptDoctorError, Refusal
from ckptdoctor.model.findings import Finding, Severity
from ckptdoctor.model.library_records import Edit, LibraryEdit, LibraryRecord
from ckptdoctor.operations.cache_health import CacheHealth, Examiner, Health, place_of
from ckptdoctor.rules.rule import RULES, Stage

CONVERTED, SET_ASIDE, LEFT = "converted", "set aside", "left"
RESTORED, DELETED = "restored", "deleted"
# The library makes these again from their inputs, in the form that its own release wants.
COMPUTED = (Kind.BUILT, Kind.RESULTS)
# The library gives a file its name only when it is whole.
RENAMED_WHEN_WHOLE = (*COMPUTED, Kind.HUB, Kind.DOWNLOAD)
# What these say is no reason to compute anything again.
OF_THE_ENVIRONMENT = ("name-missing", "torch-missing", "wrong-loader", "device-missing")

# Outside a library's cache, such a file is somebody's own.
MAY_BE_MEANT = ("not-a-checkpoint", "lfs-pointer", "annex-pointer", "dvc-pointer")


class Action(NamedTuple):
    verb: str
    path: str
    reason: str
    size: int = 0


def _busy(path: str, idle_seconds: float, trusts_names: bool = False) -> str | None:
    if activity.locked(path):
        return "a running job holds its lock"
    for file in parts.files_under(path) if os.path.isdir(path) else [path]:
        is_final = trusts_names and not datasets.TEMPORARY.fullmatch(os.path.basename(file))
        if reason := activity.of_file(file, 0 if is_final else idle_seconds):
            return reason
    return None


def _is_saved_data(path: str) -> bool:
    """Whether it is, or holds, a whole file that a `state.json` names."""
    is_folder = os.path.isdir(path)
    for file in parts.files_under(path) if is_folder else [path]:
        folder, name = os.path.split(file)
        with parts.Flaws().of(name):
            if name in datasets.named_files(
                parts.json_object(os.path.join(folder, datasets.STATE))
            ):
                arrow_files.whole(file)
                return True
    return False


def _with_blob(path: str, repository: str) -> list[str]:
    """A damaged file of a snapshot, its blob, the shared store's copy, and the other links."""
    real = os.path.realpath(path)
    if not os.path.exists(path):
        return [path]
    found = [each for each in parts.files_under(repository) if os.path.realpath(each) == real]
    store = os.path.join(os.path.dirname(os.path.abspath(repository)), "blobs")
    if quarantine.is_within(real, os.path.realpath(store)):
        found.append(os.path.join(store, os.path.relpath(real, os.path.realpath(store))))
    return found


def _is_damage(finding: Finding) -> bool:
    return RULES[finding.code].stage is Stage.FILE and not finding.fixes


@dataclass(frozen=True)
class Fixer:
    examiner: Examiner
    cache: Cache
    idle_seconds: float
    dry_run: bool

    def _home(self, path: str) -> str:
        """The cache's own folder, unless the path is that folder or lies beside it."""
        top = self.cache.path
        is_inside = quarantine.is_within(os.path.dirname(os.path.abspath(path)), top)
        return top if is_inside else os.path.dirname(os.path.abspath(top))

    def _claim(self, path: str, entry: Entry, is_leftover: bool = False) -> None:
        """The files of a dataset are written together, so one writer holds them all."""
        scope = entry.path if entry.kind in (Kind.BUILT, Kind.SAVED) and not is_leftover else path
        trusts_names = entry.kind in RENAMED_WHEN_WHOLE and not is_leftover
        if reason := _busy(scope, self.idle_seconds, trusts_names):
            raise Refusal(reason)

    def _set_aside(self, path: str, entry: Entry, finding: Finding) -> Iterator[Action]:
        is_leftover = finding.severity is not Severity.ERROR
        is_linked = entry.kind is Kind.HUB and not is_leftover
        paths = _with_blob(path, entry.path) if is_linked else [path]
        for each in paths:
            self._claim(each, entry, is_leftover)
        if _is_saved_data(path):
            raise Refusal("a state.json names whole data in it")
        for each in filter(os.path.lexists, paths):
            size = parts.size_of(each)
            if not self.dry_run:
                quarantine.put(self._home(each), each, finding.message)
            yield Action(SET_ASIDE, each, finding.code, size)

    def _convert(self, path: str, entry: Entry) -> Action:
        """A link is replaced, so that the blob behind it keeps the bytes that it is named after."""
        from ckptdoctor.conversion.changes import Requests
        from ckptdoctor.conversion.job import Job, Manner

        self._claim(path, entry)
        home, judge = self._home(path), self.examiner.judge_for(entry)
        scratch_in = None if self.dry_run else home
        with tempfile.TemporaryDirectory(prefix=".ckptdoctor-", dir=scratch_in) as scratch:
            made = os.path.join(scratch, os.path.basename(os.path.abspath(path)))
            outcome = Job(path, made, judge, Requests(), Manner(dry_run=self.dry_run)).run()
            if outcome.status != CONVERTED:
                raise Refusal(outcome.reason or "no conversion cures it")
            if not self.dry_run:
                self._claim(path, entry)
                if os.path.isfile(made):
                    os.chmod(made, os.stat(path).st_mode)
                original = quarantine.put(home, path, "it was converted")
                try:
                    os.rename(made, path)
                except BaseException:
                    quarantine.take_back(original)
                    raise
        return Action(CONVERTED, path, "; ".join(change.what for change in outcome.changes))

    def _damaged_part(self, entry: Entry, file: FileReport, finding: Finding) -> str:
        """What has to go, so that the library makes it again or at least says that it is gone."""
        path, record = place_of(file, finding), file.facts and file.facts.record
        flaws = record.flaws if isinstance(record, LibraryRecord) else ()
        is_needed = not any(flaw.member == finding.member and not flaw.is_needed for flaw in flaws)
        if entry.kind is Kind.RESULTS:
            return os.path.dirname(path)
        if entry.kind is Kind.BUILT and is_needed:
            return entry.path
        if not os.path.lexists(path) or os.path.isdir(path):
            raise Refusal("what is missing has to be fetched or saved again")
        if entry.kind is Kind.HUB and hub.is_as_published(path):
            raise Refusal("it matches its hash, so another download would give the same")
        if entry.kind in (Kind.FILE, Kind.FOLDER) and finding.code in MAY_BE_MEANT:
            raise Refusal("it may be meant to be what it is")
        is_part = path != file.path and entry.kind is not Kind.HUB and not path.endswith(".arrow")
        if is_part or not quarantine.is_within(path, entry.path):
            raise Refusal("nothing would make it again; get the folder afresh")
        return path

    def _converted_part(self, entry: Entry, file: FileReport, errors: list[Finding]) -> str:
        if entry.kind is Kind.DOWNLOAD:
            raise Refusal("a download may be checked against its hash; `convert -o` makes a copy")
        if entry.kind is not Kind.HUB or not os.path.isdir(file.path):
            return file.path
        # A load by name asks the hub which files there are, and would not see an added one.
        if any(LibraryEdit(Edit.ADD_SAFETENSORS) in finding.fixes for finding in errors):
            raise Refusal("the hub cache takes no new files; `convert -o` makes a copy")
        return place_of(file, errors[0])

    def _cure(self, entry: Entry, file: FileReport, errors: list[Finding]) -> Iterator[Action]:
        """For what is whole, and yet doesn't load here."""
        try:
            if stuck := [finding for finding in errors if not finding.fixes]:
                raise Refusal(f"no conversion cures {stuck[0].code}")
            yield self._convert(self._converted_part(entry, file, errors), entry)
        except Refusal:
            is_stale = all(finding.code not in OF_THE_ENVIRONMENT for finding in errors)
            is_hopeless = any(not finding.fixes for finding in errors)
            if entry.kind not in COMPUTED or not is_stale or not is_hopeless:
                raise
            path = entry.path if entry.kind is Kind.BUILT else os.path.dirname(file.path)
            yield from self._set_aside(path, entry, errors[0])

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
        damage = list(filter(_is_damage, errors))
        for finding in (*leftovers, *damage):
            if os.path.lexists(file.path):
                with attempt(path := place_of(file, finding)):
                    part = (
                        path if finding in leftovers else self._damaged_part(entry, file, finding)
                    )
                    actions += self._set_aside(part, entry, finding)
        if errors and not damage and os.path.exists(file.path):
            with attempt(file.path):
                actions += self._cure(entry, file, errors)
        return actions

    def _entry(self, health: Health) -> list[Action]:
        """Files come before their folder, whose own conversion needs them whole."""
        return [a for file in reversed(health.files) for a in self._file(health.entry, file)]

    def run(self, before: CacheHealth) -> tuple[list[Action], CacheHealth]:
        """What was done, and the state that it leaves."""
        actions: dict[Action, None] = {}
        untouched = {}
        for health in before.entries:
            done = self._entry(health)
            if any(action.verb != LEFT for action in done) and not self.dry_run:
                if os.path.exists(health.entry.path):  # a cure may have waited behind the damage
                    again = self._entry(self.examiner.entry(health.entry))
                    done = [action for action in done if action.verb != LEFT] + again
            elif not done:
                untouched[health.entry] = health
            actions |= dict.fromkeys(done)
        return list(actions), before if self.dry_run else self.examiner.cache(self.cache, untouched)


def restore(cache: Cache, idle_seconds: float, dry_run: bool) -> Iterator[Action]:
    for item in quarantine.items(cache.path):
        if item.is_displaced:
            continue
        size = parts.size_of(item.content)
        try:
            if reason := _busy(item.path, idle_seconds, trusts_names=True):
                raise Refusal(reason)
            is_taken = os.path.lexists(item.path)
            if not dry_run:
                quarantine.take_back(item)
            note = "what stood there is now in the quarantine" if is_taken else ""
            yield Action(RESTORED, item.path, note, size)
        except (Refusal, OSError) as error:
            yield Action(LEFT, item.path, getattr(error, "strerror", None) or str(error))


def purge(cache: Cache, dry_run: bool) -> Iterator[Action]:
    for item in quarantine.items(cache.path):
        size = parts.size_of(item.content)
        if not dry_run:
            quarantine.delete(item)
        yield Action(DELETED, item.path, item.reason, size)
