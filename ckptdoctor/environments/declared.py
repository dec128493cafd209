"""Turns a declared target into the environments that it allows.

What a target leaves open is never taken from this machine. Every torch release that fits is
tried with the newest Python and numpy that it supports, on Linux without a GPU; then each open
part is varied on its own. So is every other set of packages that the markers can select.
"""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ckptdoctor.environments import specs
from ckptdoctor.environments.declared_sources import DeclaredSources
from ckptdoctor.environments.environment import SYSTEMS, Environment, Target, UnreadPin, Variant
from ckptdoctor.environments.pins import Contradiction, Declaration, Pin, Setting
from ckptdoctor.environments.setups import Selection, Setup, setups_of
from ckptdoctor.knowledge import support
from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.model.errors import UsageError
from ckptdoctor.remote.index import GetIndex, IndexSettings, lazy_index
from ckptdoctor.runtime import wording

DEVICES = ("cpu", "cuda", "mps", "xpu", "xla", "hpu", "npu", "mtia")
CHOICES = {"os": SYSTEMS, "device": DEVICES}
SYSTEM_NAMES = {"darwin": "macos", "mac": "macos", "osx": "macos", "win32": "windows"}


def _value_of(setting: Setting) -> str:
    value = setting.value.lower()
    value = SYSTEM_NAMES.get(value, value)
    if setting.name == "gpus":
        if not (value.isascii() and value.isdecimal() and len(value) < 6):
            raise UsageError(f"gpus={setting.value} is no count")
    elif value not in CHOICES[setting.name]:
        choices = ", ".join(CHOICES[setting.name])
        raise UsageError(f"{setting.name}={setting.value} is none of {choices}")
    return value


def settings_in(entries: Sequence[Declaration]) -> dict[str, str]:
    values: dict[str, str] = {}
    for entry in entries:
        if isinstance(entry, Setting):
            name, value = entry.name, _value_of(entry)
            if values.setdefault(name, value) != value:
                both = f"{name}={values[name]} and {name}={value}"
                raise Contradiction(f"{entry.where}: {both} contradict each other")
    if "gpus" in values:
        values.setdefault("device", "cuda")
    return values


def _numpys(setup: Setup, supported: Sequence[Profile]) -> list[Profile]:
    """Newest first. A declared release counts even where no wheel was built for it."""
    allowed = setup.selection.releases["numpy"]
    minors = {known.minor for known in supported}
    return ([known for known in allowed if known.minor in minors] or allowed)[::-1]


def _setups_by_torch(setups: Sequence[Setup]) -> dict[Profile, list[Setup]]:
    """Maps each torch, newest first, to the setups whose Python it was built for, or to all."""
    allowed: dict[Profile, list[Setup]] = {}
    for setup in setups:
        for torch in reversed(setup.selection.releases["torch"]):
            allowed.setdefault(torch, []).append(setup)
    built = {}
    for torch, some in allowed.items():
        minors = {python.minor for python in support.pythons(torch)}
        if fitting := [setup for setup in some if setup.python.minor in minors]:
            built[torch] = fitting
    # Markers may select a torch for Pythons that it has no wheels for. It is a pin all the same.
    for torch, some in allowed.items():
        if torch not in built and any(_is_only_torch(torch, setup) for setup in some):
            built[torch] = some
    return built or allowed


def _is_only_torch(torch: Profile, setup: Setup) -> bool:
    return setup.selection.releases["torch"] == [torch]


@dataclass
class _Declared:
    """What all the environments of one target share."""

    settings: Mapping[str, str]
    unnamed: Sequence[UnreadPin]
    index: GetIndex
    # The most typical setup with a selection chooses its wheels, so that only one of each is read.
    sources: dict[Selection, DeclaredSources] = field(default_factory=dict)

    def _sources_for(self, setup: Setup) -> DeclaredSources:
        selection = setup.selection
        if selection not in self.sources:
            unread = [pin.name for pin in selection.unread]
            self.sources[selection] = DeclaredSources(
                self.index, selection.versions, unread, setup.python.minor, setup.system
            )
        return self.sources[selection]

    def environment(self, torch: Profile, setup: Setup) -> Environment:
        device, gpus = self.settings.get("device"), int(self.settings.get("gpus", "1"))
        return Environment(
            setup.python,
            torch,
            _numpys(setup, support.numpys(torch, setup.python))[0],
            setup.system,
            lambda kind: gpus if kind == device else 0,
            lambda: setup.selection.libraries,
            unread_pins=(*setup.selection.unread, *self.unnamed),
            declared=self._sources_for(setup),
        )


def _variations(
    torch: Profile, setups: Sequence[Setup], declared: _Declared
) -> Iterator[tuple[str, Environment]]:
    """Yields the environments with this torch that differ from its first setup, and in what."""
    first = setups[0]
    typical = declared.environment(torch, first)
    others = []
    seen_parts: set[str] = set()
    seen_selections = {first.selection}
    for setup in setups[1:]:
        parts = setup.differences(first)
        is_new_part = len(parts) == 1 and parts[0] not in seen_parts
        if is_new_part or setup.selection not in seen_selections:
            others.append((parts[0], setup))
            seen_parts.update(parts if is_new_part else ())
            seen_selections.add(setup.selection)
    for part, setup in others:
        if setup.system == first.system:
            yield part, declared.environment(torch, setup)
    seen_numpys = {typical.numpy}
    for selection in dict.fromkeys(setup.selection for setup in setups):
        alike = [setup for setup in setups if setup.selection is selection]
        supported = itertools.chain.from_iterable(support.numpys(torch, s.python) for s in alike)
        base = declared.environment(torch, alike[0])
        seen_numpys.add(base.numpy)
        for numpy in _numpys(alike[0], list(supported)):
            if numpy not in seen_numpys:
                seen_numpys.add(numpy)
                yield str(numpy), replace(base, numpy=numpy)
    for part, setup in others:
        if setup.system != first.system:
            yield part, declared.environment(torch, setup)
    if "device" not in declared.settings:
        yield "device", replace(typical, devices=lambda kind: 1 << 16)


def _has_neighbours(setup: Setup) -> bool:
    """Whether two measured releases stand in for one that was not measured."""
    releases = setup.selection.releases.values()
    return any(len({each.version for each in some}) < len(some) for some in releases)


def _deciding_part(selection: Selection, leading: Setup, setups: Sequence[Setup]) -> str | None:
    """Returns the open part that must change for the markers to make this selection."""

    def distance(setup: Setup) -> tuple[bool, bool]:
        return setup.python != leading.python, setup.system != leading.system

    if selection is leading.selection:
        return None
    nearest = min((setup for setup in setups if setup.selection is selection), key=distance)
    return nearest.differences(leading)[0]


def _variants(setups: Sequence[Setup], declared: _Declared) -> Iterator[Variant]:
    is_between = any(map(_has_neighbours, setups))
    by_torch = _setups_by_torch(setups)
    leading = next(iter(by_torch.values()))[0]
    for torch, some in by_torch.items():
        reason: str | None = str(torch)
        if _is_only_torch(torch, some[0]):
            reason = _deciding_part(some[0].selection, leading, setups)
        yield Variant(declared.environment(torch, some[0]), reason, is_between)
        for part, environment in _variations(torch, some, declared):
            yield Variant(environment, part, is_between)


def _label(spec: str, variants: Sequence[Variant]) -> str:
    """A report on many files leaves their notes out, so the label names what was not read too."""
    unread = [pin.name for variant in variants for pin in variant.environment.unread_pins]
    if unread:
        return f"{spec} (no version for {wording.some(dict.fromkeys(unread))})"
    typical = variants[0].environment
    is_exact = typical.libraries().get("torch") and typical.libraries().get("python")
    return str(typical) if is_exact and not os.path.isfile(spec) else spec


def target_of(spec: str, index: GetIndex | None = None) -> Target:
    """Without an `index`, only what is in the cache is known of the declared libraries."""
    entries = specs.entries(spec)
    settings = settings_in(entries)
    systems = [settings["os"]] if "os" in settings else SYSTEMS
    setups = setups_of([entry for entry in entries if isinstance(entry, Pin)], systems)
    unnamed = [entry for entry in entries if isinstance(entry, UnreadPin)]
    declared = _Declared(settings, unnamed, index or lazy_index(IndexSettings(offline=True)))
    variants = tuple(_variants(setups, declared))
    return Target(_label(spec, variants), variants)
