"""Works out the converted file without writing it.

Each pass gives a Source that is put together from the one before. It is read and judged like
any file, and the fixes of its findings make the next pass, until no error is left.
"""

import functools
from collections.abc import Callable, Collection
from dataclasses import replace

from ckptdoctor.conversion import accounting, flattening, passes, storing
from ckptdoctor.conversion.accounting import refuse_bad_checksums
from ckptdoctor.conversion.changes import Change, KeyPattern, Requests
from ckptdoctor.conversion.graph_editor import Edit, GraphEditor
from ckptdoctor.conversion.storing import container_of
from ckptdoctor.formats import detect, registry, torch_zip
from ckptdoctor.formats.extras import Extra
from ckptdoctor.formats.graph import Reading
from ckptdoctor.model.assembly import Lazy, Summed
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.facts import DamageKind, Facts, Format
from ckptdoctor.model.findings import Finding, Severity, Verdict
from ckptdoctor.model.fixes import ChangeContainer, Container, Fix, Repack
from ckptdoctor.model.source import Source
from ckptdoctor.pickles.nodes import ABSENT, Node
from ckptdoctor.runtime import wording

MOST_ROUNDS = 12
SALVAGEABLE = (DamageKind.TRUNCATED, DamageKind.MEMBER_MISSING)


class Blocked(Refusal):
    """Errors that no fix cures."""

    def __init__(self, findings: Collection[Finding]) -> None:
        first = min(findings, key=lambda finding: bool(finding.fixes))
        ways = [f"add {' '.join(first.flags)}"] if first.flags else []
        ways += [line for line in first.advice if line[:1].islower()]
        super().__init__("; ".join(filter(None, (first.message, ", or ".join(ways)))))


class Plan:
    def __init__(self, reading: Reading, source: Source | None) -> None:
        self.reading, self.source, self.original = reading, source, source
        self.input = reading
        self.changes: list[Change] = []
        self.matched: set[KeyPattern] = set()
        self.is_rewritten = False  # as opposed to only unwrapped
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
            refuse_bad_checksums(reading.bad_checksums() if reading.bad_checksums else ())
            return
        by_opener = {
            id(s.content): s for s in (reading.graph.storages.values() if reading.graph else ())
        }
        others = {name: m for name, m in reading.members.items() if id(m.open) not in by_opener}
        refuse_bad_checksums(torch_zip.bad_checksums(others))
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

    def _editor(self) -> GraphEditor:
        if self.reading.graph is None:
            raise Refusal("this file has no values that could be rewritten")
        self._guard()
        return GraphEditor(self.reading.graph)

    def _rewrite(self, editor: GraphEditor, source: Source, root: Node) -> None:
        """Takes on the result of a pass over the value `root`, if every key is accounted for."""
        changes = list(editor.changes())
        self.changes += changes
        self.is_rewritten = True
        self._become(source)
        result = self.reading.graph
        if result is not None and result.pickle is not editor.graph.pickle:
            listed = {change.key_path for change in changes if change.key_path is not None}
            if lost := list(accounting.lost_keys(editor.graph, root, result, listed)):
                raise Refusal(f"the result would lack {wording.some(lost)}, which no flag drops")

    def _run(self, make: passes.Maker, is_optional: bool = False) -> None:
        """An optional pass that finds nothing to edit leaves the file as it is."""
        editor, was = self._editor(), container_of(self.reading.facts)
        work, root = make(editor, self.reading), editor.graph.pickle.root
        self.matched |= editor.matched
        has_edited = work.root is not ABSENT and work.root is not root

        def watched(edit: Edit) -> Edit:
            def apply(node: Node) -> Node:
                nonlocal has_edited
                result = edit(node)
                has_edited = has_edited or result is not node
                return result

            return apply

        if is_optional:
            work.edits = [watched(edit) for edit in work.edits]
        source = storing.store(editor, work, was)
        if not is_optional or has_edited or editor.listed or self.source is None:
            self._rewrite(editor, source, root)

    def _flatten(self, facts: Facts) -> None:
        editor = self._editor()
        editor.graph.pickle.unfold_near()
        root = flattening.flat_dict(editor)
        self._rewrite(editor, flattening.as_safetensors(editor, root, facts), root)

    def _repack(self) -> None:
        reading = self.reading
        if reading.unwrapped is not None:
            refuse_bad_checksums(reading.bad_checksums() if reading.bad_checksums else ())
            self.changes += [
                Change(f"the {w.kind} wrapper is taken off") for w in reading.facts.wrappers
            ]
            self._become(reading.unwrapped)
        elif reading.members is not None:
            self._guard()
            self.changes.append(Change("the archive is packed afresh"))
            self.is_rewritten = True
            self._become(torch_zip.repacked(reading.members))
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
        named, was = requests.format, container_of(facts)
        is_flat = named == "safetensors" or (named is None and was is Container.SAFETENSORS)
        through: Container = was if was and was is not Container.SAFETENSORS else Container.ZIP
        if named in ("zip", "legacy"):
            through = Container(named)
            self.accepted = frozenset({through})
        elif named == "torch" and was is Container.PICKLE:
            through = Container.ZIP
        makers = list(passes.requested(requests, through))
        if (makers or named) and facts.format is Format.TORCHSCRIPT and not requests.state_dict:
            raise Refusal("TorchScript is not edited; --state-dict gets its weights")
        for make in makers:
            self._editor().graph.pickle.unfold_near()
            self._run(make, is_optional=not requests.salvage)
        if named and not is_flat and container_of(self.reading.facts) is not through:
            self._run(lambda *_: storing.Pass(through))
        if is_flat and (requests.repack or self.reading.facts.format is not Format.SAFETENSORS):
            self._flatten(facts)

    def _fix(self, fixes: Collection[Fix]) -> None:
        if Repack() in fixes:
            return self._repack()
        wanted = [fix.accepted for fix in fixes if isinstance(fix, ChangeContainer)]
        self.accepted = self.accepted.intersection(*wanted)
        was = container_of(self.reading.facts)
        choices = [c for c in ([] if wanted else [was]) + list(Container) if c in self.accepted]
        container = next((c for c in choices if c and c is not Container.SAFETENSORS), None)
        if container is None:
            raise Refusal("no container fits these values, every target, and any --format")
        return self._run(lambda editor, _: passes.fixing(editor, fixes, container))

    def _calls_for_fixes(self, finding: Finding) -> bool:
        return finding.effect is not Verdict.LOADS

    def cure(
        self, judge: Callable[[Facts], list[Finding]], is_wanted: Callable[[Finding], bool]
    ) -> None:
        """Applies fixes until no wanted finding is an error."""
        tried: set[tuple[Facts, frozenset[Fix]]] = set()
        for _ in range(MOST_ROUNDS):
            findings = [f for f in judge(self.reading.facts) if is_wanted(f)]
            errors = [finding for finding in findings if finding.severity is Severity.ERROR]
            faults = filter(self._calls_for_fixes, findings)
            fixes = dict.fromkeys(fix for finding in faults for fix in finding.fixes)
            attempt = self.reading.facts, frozenset(fixes)
            is_script = self.reading.facts.format is Format.TORCHSCRIPT and Repack() not in fixes
            if not fixes or attempt in tried or is_script:
                break
            tried.add(attempt)
            self._fix(fixes)
        if errors:
            raise Blocked(errors)

    def _carry(self, extras: list[Extra]) -> list[Extra]:
        """Takes along what a torch archive can hold, and returns the rest."""
        members = self.reading.members
        if members is None or self.reading.facts.wrappers:
            return extras
        places = accounting.places_for(extras, members)
        if not places:
            return extras
        added = {name: extra.member for extra, name in places.items() if extra.member}
        refuse_bad_checksums(torch_zip.bad_checksums(added))
        self._guard()
        self._become(torch_zip.repacked({**members, **added}))
        for extra, name in places.items():
            self.changes.append(Change(f"{extra.name} is kept in the archive, as {name}"))
        renamed = (extra._replace(name=places.get(extra, extra.name)) for extra in extras)
        return accounting.missing_from(self.reading, renamed)

    def account(self, drops_extras: bool, drops_metadata: bool) -> None:
        """Refuses unless all that the input holds besides its value is kept, or may be dropped."""
        if not self.is_changed:
            return
        extras = accounting.extras_of(self.input, self.is_rewritten)
        if self.is_rewritten:
            extras = accounting.missing_from(self.reading, extras)
        lost = self._carry(extras)
        if not drops_extras:
            accounting.refuse_loss(each for each in lost if not (each.is_key and drops_metadata))
        for extra in lost:
            dropped = Change("dropped", extra.name)
            self.changes.append(dropped if extra.is_key else Change(f"left out: {extra.name}"))

    def describe(self) -> None:
        """Puts the change of container first."""
        container = container_of(self.reading.facts)
        if container and container is not container_of(self.input.facts):
            description = registry.writer_for(container).description
            self.changes.insert(0, Change(f"the container becomes {description}"))
