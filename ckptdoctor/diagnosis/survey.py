"""On which releases of torch a file loads, apart from devices, memory and other people's code."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.diagnosis.result import Survey
from ckptdoctor.environments.environment import Environment
from ckptdoctor.environments.resolver import ModuleFiles, Resolver, UserCode
from ckptdoctor.environments.symbols import Status, Symbol
from ckptdoctor.knowledge import profile, support
from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.model.call import LoadCall
from ckptdoctor.model.facts import Facts, Format, Global
from ckptdoctor.model.findings import Verdict
from ckptdoctor.rules import registry
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.trust import dangerous_names

_BEST_FIRST = list(Verdict)


@functools.cache
def _companion(torch: Profile, system: str, end: int, major: int) -> Resolver:
    """A release with the newest (-1) or the oldest (0) Python and numpy that it supports."""
    python = [python for python in support.pythons(torch) if python.minor >= (major,)][end]
    numpy = support.numpys(torch, python)[end]
    environment = Environment(python, torch, numpy, system, lambda kind: 1 << 16, dict)
    return Resolver(environment, ModuleFiles(UserCode()))


@functools.lru_cache(4096)
def _is_measured(name: Global) -> bool:
    pythons = profile.releases("python")
    return name.package in ("torch", "numpy") or any(p.has(name.package, ".") for p in pythons)


def _resolve(own: Resolver, companion: Resolver, modules: set[Global], name: Global) -> Symbol:
    """Of other code, only the base of a saved `nn.Module` matters, so no more is fetched."""
    if _is_measured(name):
        return companion(name)
    is_read = name in modules or not own.environment.declares(name.package)
    return Symbol(Status.FOUND, torch_base=own(name).torch_base if is_read else None)


def cases(facts: Facts, call: LoadCall, torch: Profile, own: Resolver) -> Iterator[Case]:
    if call.weights_only is not None and not torch.section("loading", "weights_only"):
        call = replace(call, weights_only=None)
    forms = facts.pickle.forms if facts.pickle else ()
    is_of_python_2 = any(form.startswith("python 2") for form, _ in forms)
    modules = {shape.cls for shape, _ in facts.pickle.modules} if facts.pickle else set()
    for end in (-1, 0):
        companion = _companion(torch, own.environment.os, end, 2 if is_of_python_2 else 3)
        resolve = functools.partial(_resolve, own, companion, modules)
        yield Case(facts, companion.environment, call, resolve, script_text=own.files.script_text)


def _best(facts: Facts, call: LoadCall, torch: Profile, own: Resolver) -> Verdict:
    best = Verdict.FAILS
    for case in cases(facts, call, torch, own):
        best = min(best, registry.verdict(case), key=_BEST_FIRST.index)
        if best is Verdict.LOADS:
            break
    return best


def survey_releases(facts: Facts, call: LoadCall, own: Resolver) -> Survey | None:
    """`own` resolves the names that belong neither to torch, numpy nor Python."""
    imports = (name.package for name, _ in (facts.pickle.names if facts.pickle else ()))
    concerns_torch = "torch" in (*call.loader.split("."), *imports)
    if facts.format in (Format.FOLDER, Format.OTHER) or not concerns_torch:
        return None
    releases, call = profile.releases("torch"), replace(call, memory=None)
    if facts.format is Format.NONE or facts.damage:
        verdict = registry.verdict(next(cases(facts, call, releases[-1], own)))
        return Survey(tuple((profile.short(torch), verdict) for torch in releases), "")
    verdicts = {torch: _best(facts, call, torch, own) for torch in releases}
    trusted = dict(verdicts)
    for torch in (torch for torch in releases if verdicts[torch] is not Verdict.LOADS):
        case = next(cases(facts, call, torch, own))
        if case.is_restricted and not dangerous_names(case.facts):
            trusted[torch] = _best(facts, replace(call, weights_only=False), torch, own)
    loads_on, trusted_on = (
        profile.spans("torch", {torch: v is Verdict.LOADS for torch, v in found.items()}.get)
        for found in (verdicts, trusted)
    )
    names = facts.pickle.names if facts.pickle and facts.format is not Format.TORCHSCRIPT else ()
    given = [name.package for name, _ in names if not _is_measured(name)]
    if call.map_location is None or facts.nested:
        tags = (tag for each in (facts, *facts.nested) for tag, _ in each.devices)
        given += [f"a {tag} device" for tag in tags if tag not in ("cpu", "meta")]
    return Survey(
        tuple((profile.short(torch), verdict) for torch, verdict in verdicts.items()),
        loads_on,
        trusted_on if trusted_on != loads_on else None,
        tuple(dict.fromkeys(given)),
    )
