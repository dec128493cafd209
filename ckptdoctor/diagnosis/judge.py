"""Judges facts against the user's targets."""

import functools
import operator
import os
from collections.abc import Iterator
from dataclasses import fields, replace

from ckptdoctor.diagnosis import declared_releases, survey
from ckptdoctor.diagnosis.default_loaders import default_loader
from ckptdoctor.diagnosis.options import Options
from ckptdoctor.diagnosis.result import Survey
from ckptdoctor.diagnosis.targets import Targets
from ckptdoctor.environments.environment import Environment, Variant
from ckptdoctor.environments.resolver import ModuleFiles, Resolver, UserCode
from ckptdoctor.knowledge import profile
from ckptdoctor.model.call import (
    TORCH_LOAD,
    LoadCall,
    Loader,
    library_loader,
    loader_named,
    loaders,
)
from ckptdoctor.model.facts import Facts, Format, PickleFacts
from ckptdoctor.model.findings import Finding, Severity, Verdict, verdict_of
from ckptdoctor.remote import urls
from ckptdoctor.remote.index import GetIndex, lazy_index
from ckptdoctor.rules import parts, registry
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.containers import TORCH_LOADERS

MOST_REMEMBERED = 1024  # distinct facts
PLAIN = (Format.ZIP, Format.LEGACY, Format.PICKLE)
_uncompared = {
    kind: operator.attrgetter(*(field.name for field in fields(kind) if not field.compare))
    for kind in (Facts, PickleFacts)
}


def particulars_of(facts: Facts) -> object:
    """What equal facts may differ in and a finding may quote. None if that isn't known."""
    if facts.format not in PLAIN or facts.wrappers or facts.parts or facts.pickle is None:
        return None
    pickle = facts.pickle
    tallies = (
        pickle.opcodes,
        pickle.names,
        pickle.calls,
        pickle.forms,
        pickle.modules,
        pickle.shapes,
        facts.devices,
    )
    uses = tuple([(use.count, use.offset) for tally in tallies for _, use in tally])
    return _uncompared[Facts](facts), _uncompared[PickleFacts](pickle), uses


def _merged(by_variant: list[tuple[Variant, list[Finding]]]) -> Iterator[Finding]:
    """Each fault once. One that only some variants have says which."""

    def identity(finding: Finding) -> object:
        return finding.code, finding.offset, finding.member, finding.fixes, finding.effect

    present = [set(map(identity, findings)) for _, findings in by_variant]
    do_verdicts_differ = len({verdict_of(findings) for _, findings in by_variant}) > 1
    do_neighbours_differ = by_variant[0][0].is_neighbour and do_verdicts_differ
    seen: set[object] = set()
    for (variant, findings), own in zip(by_variant, present, strict=True):
        for finding in findings:
            if (key := identity(finding)) in seen:
                continue
            lacking = [
                v for (v, _), keys in zip(by_variant, present, strict=True) if key not in keys
            ]
            if lacking and do_neighbours_differ:
                note = "the release was not measured, and the measured ones around it disagree"
                finding = replace(finding, effect=Verdict.UNKNOWN, severity=Severity.WARNING)
                finding = replace(finding, notes=(*finding.notes, note))
            elif lacking:
                part = variant.depends_on or lacking[0].depends_on or ""
                part = part.replace("=", " ").split()[0].lower()
                finding = replace(finding, depends_on=part)
                is_doubtful = do_verdicts_differ and variant.environment.has_unread_pin(part)
                if is_doubtful and finding.severity is Severity.ERROR:
                    finding = replace(finding, effect=Verdict.UNKNOWN, severity=Severity.WARNING)
            yield finding
        seen |= own


def _has(environment: Environment, loader: Loader) -> bool:
    return any(name in environment.libraries() for name in loader.distributions)


class Judge:
    fixed_call: LoadCall | None = None

    def __init__(
        self, options: Options, asked: Targets | None = None, index: GetIndex | None = None
    ) -> None:
        """`asked` holds the targets of these options, if they were asked for beforehand.

        The judges of one run share an `index`, so that they wait only once for a silent server.
        """
        asked = asked or Targets(options)
        registry.checks_for(())  # imported while the interpreter answers
        self.index = index or lazy_index(options.index)
        self.options, self.targets = options, asked.get(self.index)
        self.is_default = options.python is None and not options.targets
        folders = options.code_paths or (os.curdir,)
        if options.script:
            folders = (os.path.dirname(options.script) or os.curdir, *folders)
        files = ModuleFiles(UserCode(folders, options.script))
        self.resolver = functools.cache(functools.partial(Resolver, files=files))
        self.survey = functools.lru_cache(MOST_REMEMBERED)(self._survey)
        self._known_findings = functools.lru_cache(MOST_REMEMBERED)(
            lambda particulars, facts, call: self._findings(facts, call)
        )

    def __reduce__(self) -> tuple[object, ...]:
        """A worker process that doesn't inherit the judge makes its own."""
        return Judge, (self.options,)

    @property
    def lacks_torch(self) -> bool:
        """With no torch anywhere, the range of releases is the answer."""
        return self.is_default and self.targets[0].environment.torch is None

    @property
    def labels(self) -> tuple[str, ...]:
        if self.lacks_torch:
            return ("no torch was found, so a file loads if any release loads it",)
        return tuple(target.label for target in self.targets)

    def call_for(self, facts: Facts, name: str) -> LoadCall:
        options, name = self.options, os.path.basename(urls.address(name))
        suffix = os.path.splitext(name)[1].lower()
        is_folder, fixed = facts.format == Format.FOLDER, self.fixed_call
        if fixed and (is_folder or fixed.suffix == suffix):
            return fixed
        loader, cls = (options.loader and loader_named(options.loader)) or (None, None)
        is_meant = loader and (is_folder or not loader.reads_folders)
        call = LoadCall(
            loader.name if loader and is_meant else default_loader(facts, name),
            suffix,
            options.map_location,
            options.weights_only,
            frozenset(options.safe_globals),
            options.memory,
            options.made_by,
            cls if is_meant else None,
        )
        own = self.library_loader(facts, call) if options.prefers_library else None
        if own and all(_has(target.environment, own) for target in self.targets):
            return replace(call, loader=own.name)
        return call

    def library_loader(self, facts: Facts, call: LoadCall) -> Loader | None:
        """That of the file's library, if the call is `torch.load` only for want of a choice."""
        is_chosen = self.options.loader or self.fixed_call or call.made_by
        return None if is_chosen or call.loader != TORCH_LOAD else library_loader(facts)

    def calling(self, call: LoadCall | None) -> "Judge":
        """The same judge, for a part that its folder's library reads with this call."""
        twin = object.__new__(Judge)
        vars(twin).update(vars(self), fixed_call=call)
        return twin

    def in_target(self, spec: str) -> "Judge":
        """A judge for another declared target, which parses no source a second time."""
        other = Judge(replace(self.options, python=None, targets=(spec,)), index=self.index)
        other.resolver = self.resolver
        return other

    def member_calls(self, facts: Facts, call: LoadCall) -> dict[str, LoadCall] | None:
        """None unless the folder's library, and not a flag, says how the files in it are loaded."""
        named = self.options.loader and loader_named(self.options.loader)
        case = self.case_in(self.targets[0].environment, facts, call)
        if (named and not named[0].reads_folders) or not parts.names_its_parts(case):
            return None
        return parts.member_calls(case)

    def _survey(self, facts: Facts, call: LoadCall) -> Survey | None:
        """None for a library's call, which depends on the library's release as much."""
        environment = self.targets[0].environment
        if self.case_in(environment, facts, call).call != call:
            return None
        return survey.survey_releases(facts, call, self.resolver(environment))

    def _most_suitable(self, facts: Facts, call: LoadCall) -> list[Finding]:
        """The findings in the newest release that loads the file or, if none does, the newest."""
        call = self.case_in(self.targets[0].environment, facts, call).call
        own, found = self.resolver(self.targets[0].environment), self.survey(facts, call)
        verdicts = zip(profile.releases("torch"), found.verdicts if found else (), strict=False)
        loading = [torch for torch, (_, verdict) in verdicts if verdict is Verdict.LOADS]
        cases = survey.cases(facts, call, (loading or profile.releases("torch"))[-1], own)
        best = min(cases, key=lambda case: list(Verdict).index(registry.verdict(case)))
        no_gpu = replace(best.environment, os=own.environment.os, devices=lambda kind: None)
        return self._in(no_gpu, facts, call)

    def case_in(self, environment: Environment, facts: Facts, call: LoadCall) -> Case:
        """A library's loader gives way to the call that it makes in this environment."""
        resolve, may_rehearse = self.resolver(environment), self.options.rehearsal
        code = resolve.files.script_text, tuple(resolve.files.local)
        case = Case(facts, environment, call, resolve, may_rehearse, *code)
        loader = loaders().get(call.loader)
        if loader and loader.inner_call:
            return replace(case, call=replace(loader.inner_call(case), made_by=loader.name))
        return case

    def _in(self, environment: Environment, facts: Facts, call: LoadCall) -> list[Finding]:
        return declared_releases.findings_in(
            environment, lambda each: registry.apply(self.case_in(each, facts, call))
        )

    def findings(self, facts: Facts, call: LoadCall) -> list[Finding]:
        """The checkpoints of one run differ in their numbers alone, and are judged once."""
        if (particulars := particulars_of(facts)) is None:
            return self._findings(facts, call)
        return list(self._known_findings(particulars, facts, call))

    def _findings(self, facts: Facts, call: LoadCall) -> list[Finding]:
        names = facts.pickle.names if facts.pickle else ()
        needs_torch = call.loader in TORCH_LOADERS or any(n.package == "torch" for n, _ in names)
        if self.lacks_torch and needs_torch:
            return self._most_suitable(facts, call)
        found: dict[Finding, None] = {}
        for target in self.targets:
            by_variant = [(v, self._in(v.environment, facts, call)) for v in target.variants]
            found |= dict.fromkeys(_merged(by_variant) if by_variant[1:] else by_variant[0][1])
        return registry.in_order(found)
