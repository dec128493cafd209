"""Works out the converted file without writing it.

Each pass gives a Source that is put together from the one before. It is read and judged like
any file, and the fixes of its findings make the next pass, until no error is left.
"""

import functools
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from ckptdoctor.conversion import flattening, passes, storing
from ckptdoctor.conversion.changes import Change, Requests
from ckptdoctor.conversion.workbench import Workbench
from ckptdoctor.formats import detect, torch_zip, writers
from ckptdoctor.formats.graph import Reading
from ckptdoctor.model.assembly import Lazy, Summed
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.facts import Facts, Format, Harm, SafetensorsRecord, ZipRecord
from ckptdoctor.model.findings import Finding, Severity, Verdict
from ckptdoctor.model.fixes import ChangeContainer, Container, Fix, Repack
from ckptdoctor.model.source import Source

MOST_ROUNDS = 12
PADDING = b"\0\t\n\r "
SALVAGEABLE = (Harm.TRUNCATED, Harm.MEMBER_MISSING)
CONTAINERS = {
    Format.ZIP: Container.ZIP,
    Format.LEGACY: Container.LEGACY,
    Format.PICKLE: Container.PICKLE,
    Format.SAFETENSORS: Container.SAFETENSORS,
}
NAMES = {
    Container.ZIP: "a torch zip",
    Container.LEGACY: "torch's legacy format",
    Container.EARLY_ZIP: "a torch zip in the early layout",
    Container.PICKLE: "a plain pickle",
    Container.SAFETENSORS: "safetensors",
}
Judging = Callable[[Facts], list[Finding]]


class Blocked(Refusal):
    """Errors that no fix cures."""

    def __init__(self, findings: Collection[Finding]) -> None:
        first = min(findings, key=lambda finding: bool(finding.fixes))
        ways = [f"add {' '.join(first.flags)}"] if first.flags else []
        ways += [line for line in first.advice if line[:1].islower()]
        super().__init__("; ".join(filter(None, (first.message, ", or ".join(ways)))))


def _container_of(facts: Facts) -> Container | None:
    is_early = isinstance(facts.record, ZipRecord) and facts.record.storage_folder == "tensors"
    return (
        Container.EARLY_ZIP
        if is_early and facts.format is Format.ZIP
        else CONTAINERS.get(facts.format)
    )


def _refuse_changed(members: Iterable[str]) -> None:
    for member in members:
        raise Refusal(f"the checksum of {member} differs, so its values have changed")


class Plan:
    def __init__(self, reading: Reading, source: Source | None) -> None:
        self.reading, self.source, self.original = reading, source, source
        self.changes: list[Change] = []
        self.accepted = frozenset(Container)
        self.checked: list[Summed] = []
        self.is_guarded = False

    @property
    def is_changed(self) -> bool:
        return self.source is not self.original

    def _guard(self) -> None:
        """Has the CRCs of the input checked: the storages' as they are copied, the rest now."""
        if self.is_guarded:
            return
        reading, self.is_guarded = self.reading, True
        if reading.members is None:
            _refuse_changed(reading.bad_checksums() if reading.bad_checksums else ())
            return
        by_opener = {
            id(s.content): s for s in (reading.graph.storages.values() if reading.graph else ())
        }
        others = {name: m for name, m in reading.members.items() if id(m.open) not in by_opener}
        _refuse_changed(torch_zip.bad_checksums(others))
        for name, member in reading.members.items():
            if name not in others and member.crc is not None:
                self.checked.append(Summed(Lazy(member.size, member.open), member.crc, name))
                opener = functools.partial(self.checked[-1].slice, 0)
                by_opener[id(member.open)].content = member.open = opener

    def finish_checks(self) -> None:
        """After the write: checks the storages of which only a part was needed."""
        for summed in self.checked:
            if summed.was_read:
                summed.finish()

    def _become(self, source: Source) -> None:
        self.source, self.reading = source, detect.read(source)

    def _bench(self) -> Workbench:
        if self.reading.graph is None:
            raise Refusal("this file has no values that could be rewritten")
        content, extra = self.reading.unwrapped or self.source, self.reading.facts.trailing_bytes
        if content and extra and self.reading.members is None:
            if any(chunk.strip(PADDING) for chunk in content.slice(content.size - extra).chunks()):
                raise Refusal(f"{extra:,} bytes follow the first value, and would be lost")
        self._guard()
        return Workbench(self.reading.graph)

    def _run(self, make: passes.Maker, container: Container) -> None:
        bench, was = self._bench(), _container_of(self.reading.facts)
        source = storing.store(bench, make(bench, self.reading, container), was)
        self.changes += bench.changes()
        self._become(source)

    def _flatten(self, facts: Facts) -> None:
        bench = self._bench()
        source = flattening.as_safetensors(bench, facts)
        self.changes += bench.changes()
        self._become(source)

    def _repack(self) -> None:
        reading = self.reading
        if reading.unwrapped is not None:
            _refuse_changed(reading.bad_checksums() if reading.bad_checksums else ())
            self.changes += [
                Change(f"the {w.kind} wrapper is taken off") for w in reading.facts.wrappers
            ]
            self._become(reading.unwrapped)
        elif reading.members is not None:
            self._guard()
            self.changes.append(Change("the archive is packed afresh"))
            self._become(writers.repacked(reading.members))
        else:
            self._flatten(reading.facts)

    def request(self, requests: Requests, findings: list[Finding]) -> None:
        facts = self.reading.facts
        lost = [damage for damage in facts.damage if not damage.repairable]
        requests = replace(requests, salvage=requests.salvage and bool(lost))
        is_salvaged = requests.salvage and all(d.harm in SALVAGEABLE and d.whole for d in lost)
        faults = [finding for finding in findings if finding.effect is not Verdict.LOADS]
        if lost and faults and not is_salvaged:
            raise Blocked(faults)
        makers, was = list(passes.requested(requests)), _container_of(facts)
        is_edited = makers or requests.format
        if is_edited and facts.format is Format.TORCHSCRIPT and not requests.state_dict:
            raise Refusal("TorchScript is not edited; --state-dict gets its weights")
        named = requests.format
        is_flat = named == "safetensors" or (named is None and was is Container.SAFETENSORS)
        through: Container = was if was and was is not Container.SAFETENSORS else Container.ZIP
        if named in ("zip", "legacy"):
            through = Container(named)
            self.accepted = frozenset({through})
        elif named == "torch" and was is Container.PICKLE:
            through = Container.ZIP
        if named and not is_flat and through is not was and not makers:
            makers.append(lambda bench, reading, container: storing.Pass(container))
        for make in makers:
            self._run(make, through)
        if is_flat and self.reading.facts.format is not Format.SAFETENSORS:
            self._flatten(facts)

    def _fix(self, fixes: Collection[Fix]) -> None:
        if Repack() in fixes:
            return self._repack()
        wanted = [fix.accepted for fix in fixes if isinstance(fix, ChangeContainer)]
        self.accepted = self.accepted.intersection(*wanted)
        was = _container_of(self.reading.facts)
        choices = [c for c in ([] if wanted else [was]) + list(Container) if c in self.accepted]
        container = next((c for c in choices if c and c is not Container.SAFETENSORS), None)
        if container is None:
            raise Refusal("no container fits these values, every target, and any --format")
        return self._run(lambda bench, _, chosen: passes.fixing(bench, fixes, chosen), container)

    def cure(self, judge: Judging, is_wanted: Callable[[Finding], bool]) -> None:
        """Applies fixes until no wanted finding is an error."""
        tried: set[tuple[Facts, frozenset[Fix]]] = set()
        for _ in range(MOST_ROUNDS):
            findings = [f for f in judge(self.reading.facts) if is_wanted(f)]
            errors = [finding for finding in findings if finding.severity is Severity.ERROR]
            faults = (f for f in findings if f.effect is not Verdict.LOADS)
            fixes = dict.fromkeys(fix for finding in faults for fix in finding.fixes)
            attempt = self.reading.facts, frozenset(fixes)
            is_script = self.reading.facts.format is Format.TORCHSCRIPT and Repack() not in fixes
            if not fixes or attempt in tried or is_script:
                break
            tried.add(attempt)
            self._fix(fixes)
        if errors:
            raise Blocked(errors)

    def describe(self, before: Facts) -> None:
        """Puts the change of container first."""
        container = _container_of(self.reading.facts)
        if container and container is not _container_of(before):
            self.changes.insert(0, Change(f"the container becomes {NAMES[container]}"))
            if isinstance(before.record, SafetensorsRecord):
                dropped = (key for key, _ in before.record.metadata if key != "format")
                self.changes += [Change("dropped", f"__metadata__.{key}") for key in dropped]
