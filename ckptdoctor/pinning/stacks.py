"""Completes a few chosen releases to a stack whose parts agree with each other's requirements.

The other parts are those that were current when the chosen ones were, because old releases rarely
state the upper bounds that they turned out to have.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ckptdoctor.pinning.catalog import Catalog
from ckptdoctor.pinning.held import BASE, NUMPY, PYTHON, TORCH
from ckptdoctor.rules import conflicts

VISION = "torchvision"
# Where a pinned library requires one of these, it is pinned too: it takes part in loading, or is
# built for one torch. The others are left to the installer.
# They are chosen in this order, in which each comes before those that it requires.
COMPANIONS = (
    TORCH, "transformers", "accelerate", "tokenizers", VISION, "huggingface-hub", "safetensors",
    "sentencepiece", "pyarrow", "joblib", NUMPY,
)  # fmt: skip
MOST_TRIES = 12  # releases of one package whose requirements are fetched, for one stack
Choices = Mapping[str, Version]
# For a Python, a torch and a numpy: why the files fail there, whatever the libraries are.
Screen = Callable[[Version, Version | None, Version], str | None]


def _turn(name: str) -> int:
    return COMPANIONS.index(name) if name in COMPANIONS else -1


class NoStack(Exception):
    """Its text says why the chosen releases can't be installed together."""


@dataclass
class Stack:
    python: Version
    day: date | None  # it is of that time; None: of today
    pins: dict[str, Version] = field(default_factory=dict)
    # For each package, what the pinned ones require of it, by their names with their versions.
    limits: dict[str, dict[str, SpecifierSet]] = field(default_factory=dict)

    @property
    def parts(self) -> dict[str, Version]:
        return {PYTHON: self.python, **self.pins}

    def broken_limit(self, name: str, version: Version) -> str | None:
        for other, allowed in self.limits.get(name, {}).items():
            if not allowed.contains(version, prereleases=True):
                return f"{other} requires {name}{allowed}"
        return None


@dataclass(frozen=True)
class StackBuilder:
    catalog: Catalog
    needed: Sequence[str]
    screen: Screen = lambda python, torch, numpy: None

    def _screened(self, stack: Stack, name: str, version: Version) -> str | None:
        """Of torch and numpy, the first to be chosen only has to suit some release of the other."""
        pins, python = {**stack.pins, name: version}, stack.python
        if name not in (TORCH, NUMPY) or (TORCH in self.needed and TORCH not in pins):
            return None
        all_numpys = self.catalog.versions(NUMPY, python)
        numpys = [pins[NUMPY]] if NUMPY in pins else all_numpys[-1:] + all_numpys[:1]
        reasons = [self.screen(python, pins.get(TORCH), numpy) for numpy in numpys]
        return reasons[0] if reasons and all(reasons) else None

    def _clash(self, pins: Choices) -> str | None:
        versions = {name: str(version) for name, version in pins.items()}
        bad = next(conflicts.known_bad(versions, self.catalog.held.system), None)
        return f"{bad.message} ({dict(bad.details)['you have']})" if bad else None

    def _lack_of_torchvision(self, stack: Stack, torch: Version) -> str | None:
        if VISION in stack.pins or VISION not in (*self.needed, *stack.limits):
            return None
        for version in reversed(self.catalog.versions(VISION, stack.python)):
            if not self._clash({TORCH: torch, VISION: version}):
                return None
        return f"no {VISION} for torch {torch} has a wheel for Python {stack.python}"

    def _objection(self, stack: Stack, name: str, version: Version) -> str | None:
        """What speaks against a release before its own requirements are fetched."""
        if broken := stack.broken_limit(name, version):
            return broken
        if name == TORCH and (lack := self._lack_of_torchvision(stack, version)):
            return lack
        return self._clash({**stack.pins, name: version}) or self._screened(stack, name, version)

    def _unmet(self, stack: Stack, name: str, version: Version) -> str | None:
        """A requirement of this release that the stack can't meet."""
        if not self.catalog.allows_python(name, version, stack.python):
            return f"{name} {version} has no wheel for Python {stack.python}"
        for wanted in self.catalog.requirements(name, version, stack.python):
            other, python = wanted.name, stack.python
            if fixed := stack.pins.get(other) or self.catalog.held.exact(python, other):
                options, why = [fixed], f"and not {fixed}"
            elif other in COMPANIONS or other in self.needed:
                options = self.catalog.versions_for(other, python, [wanted.specifier])
                options = [each for each in options if not stack.broken_limit(other, each)]
                why = f"of which none fits here on Python {python}"
            else:
                continue
            if not any(wanted.specifier.contains(each, prereleases=True) for each in options):
                return f"{name} {version} requires {other}{wanted.specifier}, {why}"
        return None

    def _was_out(self, name: str, version: Version, python: Version, day: date | None) -> bool:
        return day is None or (self.catalog.uploaded(name, version, python) or day) <= day

    def _by_preference(self, stack: Stack, name: str) -> list[Version]:
        """The newest of the stack's time first, and then the later ones from the oldest on."""
        limits = stack.limits.get(name, {}).values()
        versions = self.catalog.versions_for(name, stack.python, limits)
        early = [v for v in versions if self._was_out(name, v, stack.python, stack.day)]
        return early[::-1] + [version for version in versions if version not in early]

    def _pick(self, stack: Stack, name: str, chosen: Version | None) -> Version:
        options = [each for each in self._by_preference(stack, name) if chosen in (None, each)]
        # Why a release that the others allow is no good says more than that another is not allowed.
        options.sort(key=lambda each: (bool(stack.broken_limit(name, each)), each.is_prerelease))
        reasons, tries = [], 0
        for version in options:
            reason = self._objection(stack, name, version)
            if reason is None and (tries := tries + 1) > MOST_TRIES:
                break
            if reason := reason or self._unmet(stack, name, version):
                reasons.append(reason)
            else:
                return version
        subject = f"{name} {chosen}" if chosen else f"no {name} that is allowed"
        lack = f"{subject} has {'no' if chosen else 'a'} wheel for Python {stack.python}"
        raise NoStack(reasons[0] if reasons else lack)

    def _on(self, python: Version, day: date | None, choices: Choices) -> Stack:
        stack = Stack(python, day)
        pending = [name for name in dict.fromkeys([*choices, *self.needed]) if name != PYTHON]
        while pending:
            name = min(pending, key=lambda n: (n not in choices, _turn(n)))
            pending.remove(name)
            version = stack.pins[name] = self._pick(stack, name, choices.get(name))
            for wanted in self.catalog.requirements(name, version, python):
                limits, by = stack.limits.setdefault(wanted.name, {}), f"{name} {version}"
                limits[by] = limits.get(by, SpecifierSet()) & wanted.specifier
                if wanted.name in COMPANIONS and wanted.name not in (*stack.pins, *pending):
                    pending.append(wanted.name)
        return stack

    def _pythons(self, choices: Choices, day: date | None) -> Iterator[Version]:
        """First those for which all that is needed was out by that day, newest first."""
        later = []
        for python in [choices[PYTHON]] if PYTHON in choices else self.catalog.held.setups:
            lacks = False
            for name in dict.fromkeys([*self.needed, NUMPY]):  # numpy's wheels date a Python
                versions = self.catalog.versions(name, python)
                versions = [each for each in versions if choices.get(name, each) == each]
                is_fixed = name in choices or self.catalog.held.exact(python, name)
                until = None if is_fixed else day
                lacks |= not any(self._was_out(name, each, python, until) for each in versions)
            if lacks:
                later.append(python)
            else:
                yield python
        yield from sorted(later, key=lambda python: (python.major < 3, python))

    def complete(self, choices: Choices) -> Stack:
        """The oldest of the chosen libraries sets the time. Raises NoStack, or IndexFailure."""
        dated = [n for n in choices if n not in BASE] or [n for n in choices if n != PYTHON]
        days = (self.catalog.current_until(name, choices[name]) for name in dated)
        day, refusals = min(filter(None, days), default=None), []
        for python in self._pythons(choices, day):
            try:
                return self._on(python, day, choices)
            except NoStack as refusal:
                refusals.append(refusal)
        raise min(refusals, key=lambda refusal: "wheel for Python" in str(refusal))
