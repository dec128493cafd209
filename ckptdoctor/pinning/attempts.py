"""Judges the files in the stack that some chosen releases lead to."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.environments.declared import DEVICES
from ckptdoctor.environments.symbols import Status
from ckptdoctor.knowledge import profile, support
from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.knowledge.versions import spelled
from ckptdoctor.model.call import JIT_LOAD, PICKLE_LOAD, TORCH_LOAD, LoadCall
from ckptdoctor.model.findings import NOT_CHECKED_CODE, Finding, Verdict, verdict_of
from ckptdoctor.pinning.catalog import Catalog
from ckptdoctor.pinning.held import NUMPY, TORCH
from ckptdoctor.pinning.needs import Needs, Subject
from ckptdoctor.pinning.stacks import Choices, NoStack, Stack, StackBuilder
from ckptdoctor.remote.index import Cause, IndexFailure
from ckptdoctor.rules.case import PICKLED
from ckptdoctor.rules.checks.names import NAME_MISSING, NAME_UNKNOWN

# How far an attempt is from working. A name that is missing hides all other faults.
NO_STACK, LACKS_NAMES = 10**9, 10**6
WEIGHTS = {Verdict.FAILS: 10**4, Verdict.UNUSABLE: 10**2, Verdict.UNKNOWN: 1, Verdict.LOADS: 0}
MANY_DEVICES = 64


class Fault(NamedTuple):
    path: str
    finding: Finding


class Attempt(NamedTuple):
    choices: Choices
    stack: Stack | None
    distance: int
    faults: tuple[Fault, ...] = ()  # the gravest first
    obstacle: str = ""  # why there is no stack

    @property
    def verdict(self) -> Verdict:
        return verdict_of(fault.finding for fault in self.faults) if self.stack else Verdict.FAILS

    @property
    def has_errors(self) -> bool:
        return self.verdict in (Verdict.FAILS, Verdict.UNUSABLE)

    @property
    def lacks_names(self) -> bool:
        return LACKS_NAMES < self.distance < NO_STACK

    @property
    def is_unchecked(self) -> bool:
        return any(fault.finding.code == NOT_CHECKED_CODE for fault in self.faults)

    @property
    def reason(self) -> str:
        return self.obstacle or self.faults[0].finding.message


def device_of(subjects: Sequence[Subject]) -> str | None:
    """The kind of device that the files' tensors were saved from, unless the call moves them."""
    for _, facts, call in subjects:
        for each in (facts, *facts.nested) if call.map_location is None else ():
            for tag, _ in each.devices:
                if (kind := tag.partition(":")[0]) in DEVICES and kind != "cpu":
                    return kind
    return None


def _is_built_for(release: Profile, python: Version) -> bool:
    return any(each.minor == python.release for each in support.pythons(release))


def _minor(version: Version) -> Version:
    return Version(spelled(version.release[:2]))


def call_in(judge: Judge, call: LoadCall) -> LoadCall:
    """`--no-weights-only` says that the file is trusted. An early torch has no such argument."""
    torch = judge.targets[0].environment.torch
    is_needless = call.weights_only is False and not (
        torch and torch.section("loading", "weights_only")
    )
    return replace(call, weights_only=None) if is_needless else call


class Tester:
    def __init__(
        self, judge: Judge, subjects: Sequence[Subject], needs: Needs, catalog: Catalog
    ) -> None:
        self.judge, self.subjects, self.needs, self.catalog = judge, subjects, needs, catalog
        self.builder = StackBuilder(catalog, list(needs.all), self._screen)
        self._judged: dict[str, tuple[int, tuple[Fault, ...]]] = {}
        self._screened: dict[object, str | None] = {}

    def spec_of(self, stack: Stack) -> str:
        """The stack as a `--target`. It fixes a torch and a numpy, or all would be tried."""
        settings, parts = dict(self.catalog.held.settings), stack.parts
        if "device" not in settings and (device := device_of(self.subjects)):
            settings |= {"device": device, "gpus": str(MANY_DEVICES)}
        for name in (TORCH, NUMPY):
            built = [each for each in profile.releases(name) if _is_built_for(each, stack.python)]
            parts.setdefault(name, Version(built[-1].version))
        pins = [f"{name}=={version}" for name, version in parts.items()]
        return ",".join([*pins, *(f"{name}={value}" for name, value in settings.items())])

    def _first_error(self, stack: Stack) -> str | None:
        """Only of the files that no library's release has a say in loading."""
        judge = self.judge.in_target(self.spec_of(stack))
        for _, facts, call in self.subjects:
            if facts.format in PICKLED and call.loader in (TORCH_LOAD, PICKLE_LOAD, JIT_LOAD):
                for finding in judge.findings(facts, call_in(judge, call)):
                    if finding.effect in (Verdict.FAILS, Verdict.UNUSABLE):
                        return finding.message
        return None

    def _screen(self, python: Version, torch: Version | None, numpy: Version) -> str | None:
        key = python, torch and _minor(torch), _minor(numpy)
        if key not in self._screened:
            pins = {TORCH: torch, NUMPY: numpy} if torch else {NUMPY: numpy}
            self._screened[key] = self._first_error(Stack(python, None, pins))
        return self._screened[key]

    def has_base(self) -> bool:
        """Whether some Python, torch and numpy that the user allows pass the screen."""
        base = [name for name in (TORCH, NUMPY) if name in self.needs.all]
        try:
            return bool(StackBuilder(self.catalog, base, self._screen).complete({}))
        except NoStack:
            return False

    def stop_screening(self) -> None:
        """So that there is a stack in which to show the faults, where the screen leaves none."""
        self.builder = StackBuilder(self.catalog, list(self.needs.all))

    def _missing_names(self, judge: Judge) -> Iterator[Fault]:
        """Far less is fetched for this than for a verdict, which would look where they went."""
        for path, facts, call in self.subjects:
            case = judge.case_in(judge.targets[0].environment, facts, call)
            for name, _ in case.unpickled.names if case.unpickled else ():
                symbol, environment = case.symbol(name), case.environment
                if symbol.is_measured or not environment.declares(name.package):
                    continue
                # A module without a file may be made at run time, but another release has one.
                if symbol.missing_module or symbol.status is Status.NO_NAME:
                    yield Fault(path, NAME_MISSING.finding(f"there is no {name}"))
                elif symbol.status is Status.UNKNOWN and not environment.package(name.package):
                    # Such as an unrelated project that once had the distribution's name.
                    yield Fault(path, NAME_UNKNOWN.finding(symbol.where))

    def _is_of_own_code(self, subject: Subject, finding: Finding) -> bool:
        names = subject.facts.pickle.names if subject.facts.pickle else ()
        offsets = {use.offset for name, use in names if name.package in self.needs.own_code}
        return finding.code == NAME_UNKNOWN.code and finding.offset in offsets

    def _judge(self, stack: Stack) -> tuple[int, tuple[Fault, ...]]:
        judge = self.judge.in_target(self.spec_of(stack))
        if missing := tuple(self._missing_names(judge)):
            return LACKS_NAMES + len(missing), missing
        distance, faults = 0, []
        for subject in self.subjects:
            for finding in judge.findings(subject.facts, call_in(judge, subject.call)):
                weight = 0 if self._is_of_own_code(subject, finding) else WEIGHTS[finding.effect]
                distance += weight
                if finding.effect is not Verdict.LOADS:
                    faults.append((weight, Fault(subject.path, finding)))
        faults.sort(key=lambda pair: -pair[0])
        return min(distance, LACKS_NAMES), tuple(fault for _, fault in faults)

    def attempt(self, choices: Choices) -> Attempt:
        """Raises IndexFailure if the index fails as a whole, and not for one release."""
        try:
            stack = self.builder.complete(choices)
        except NoStack as obstacle:
            return Attempt(choices, None, NO_STACK, obstacle=str(obstacle))
        except IndexFailure as failure:
            if failure.cause in (Cause.OFFLINE, Cause.UNREACHABLE, Cause.REFUSED):
                raise
            return Attempt(choices, None, NO_STACK, obstacle=str(failure))
        if (spec := self.spec_of(stack)) not in self._judged:
            self._judged[spec] = self._judge(stack)
        return Attempt(choices, stack, *self._judged[spec])
