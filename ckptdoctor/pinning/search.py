"""Finds a stack that works, and how far each of its parts can move.

Releases are sampled, on the assumption that those which load a file follow one another.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from packaging.version import Version

from ckptdoctor.pinning.attempts import LACKS_NAMES, Attempt, Tester
from ckptdoctor.pinning.held import BASE, NUMPY, PYTHON, TORCH

MOST_SAMPLES = 40  # of one package, in the search for a release that works
FEW_SAMPLES = 8  # where the only aim left is to remove a doubt
STRIDE = 4  # by which the steps grow on the way to a range's end
TryVersion = Callable[[Version], Attempt]


class End(NamedTuple):
    last: Attempt  # the last that works
    version: Version
    beyond: Version | None = None  # the next release, which doesn't; None: there is none
    reason: str = ""


def _next_sample(distances: dict[int, int], is_exploring: bool) -> int | None:
    """The middle of the widest gap, or of one that starts near the best so far and changes.

    Once a release has all the names, only those around it are of interest.
    """

    def rank(gap: tuple[int, int]) -> tuple[int, ...]:
        low, high = gap
        nearer = min(distances[low], distances[high])
        promise = () if is_exploring else (nearer, distances[low] == distances[high])
        return *promise, low - high, -high

    gaps = [(low, high) for low, high in itertools.pairwise(sorted(distances)) if high - low > 1]
    if having := {each for each in distances if distances[each] < LACKS_NAMES}:
        gaps = [gap for gap in gaps if having.intersection(gap)]
    return sum(min(gaps, key=rank)) // 2 if gaps else None


def best_among(versions: Sequence[Version], attempt: TryVersion, most: int) -> Attempt:
    """Stops at the first that works. Of equals, the newest is the best."""
    tried: dict[int, Attempt] = {}
    position: int | None = len(versions) - 1
    while position is not None and len(tried) < most:
        tried[position] = attempt(versions[position])
        if tried[position].distance == 0:
            break
        distances = {each: tried[each].distance for each in tried}
        # The oldest release is rarely of use, so it only bounds the first gap.
        distances.setdefault(-1, distances[min(tried)])
        position = _next_sample(distances, is_exploring=len(tried) % 2 == 1)
    return tried[min(tried, key=lambda each: (tried[each].distance, -each))]


def end_of(start: End, outward: Sequence[Version], attempt: TryVersion) -> End:
    """`outward` has the releases on one side of the start, the nearest first."""
    end, good, bad, step = start, -1, len(outward), 1
    while bad - good > 1:
        is_bounded = end.beyond is not None
        position = (good + bad) // 2 if is_bounded else min(good + step, bad - 1)
        result = attempt(outward[position])
        if result.distance <= start.last.distance:
            end, good = end._replace(last=result, version=outward[position]), position
        else:
            end, bad = end._replace(beyond=outward[position], reason=result.reason), position
        step *= STRIDE
    return end


@dataclass(frozen=True)
class Search:
    tester: Tester

    def _versions(self, name: str) -> list[Version]:
        """Of torch and numpy, the last of each minor release stands for all."""
        versions = self.tester.catalog.all_versions(name)
        if name in (TORCH, NUMPY):
            return sorted({version.release[:2]: version for version in versions}.values())
        return versions

    def _start(self) -> Attempt:
        """The releases that saved the files, or else the newest."""
        needs, catalog = self.tester.needs, self.tester.catalog
        stated = {
            name: version
            for name, version in needs.saved_by.items()
            if name in needs.all and version in catalog.all_versions(name)
        }
        main = {name: version for name, version in stated.items() if name in needs.main}
        attempts = []
        for choices in (stated, main, {}):
            attempts.append(self.tester.attempt(choices))
            if not attempts[-1].has_errors:
                return attempts[-1]
        return min(attempts, key=lambda attempt: attempt.distance)

    def _improved(self, best: Attempt, name: str) -> Attempt:
        versions = self._versions(name)
        if not versions or (name in best.choices and not best.has_errors):
            return best
        found = best_among(
            versions,
            lambda version: self.tester.attempt({**best.choices, name: version}),
            MOST_SAMPLES if best.has_errors else FEW_SAMPLES,
        )
        return found if found.distance < best.distance else best

    def best(self) -> Attempt:
        """One part at a time moves to its best release, for as long as that helps."""
        best, needs = self._start(), self.tester.needs
        if best.stack is None and not self.tester.has_base():
            self.tester.stop_screening()
            best = self._start()
        base = [name for name in BASE if name in needs.all or name == PYTHON]
        while best.distance:
            before = best
            main = [name for name in needs.main if name not in BASE]
            inner = [name for name in needs.libraries if name not in main]
            # The base costs no requests, but can't bring a library's names.
            order = main + inner + base if best.lacks_names else base + main + inner
            for name in order if best.has_errors else main:
                best = self._improved(best, name) if best.distance else best
            if best is before:
                break
        return best

    def _moving(self, best: Attempt, name: str) -> TryVersion:
        """The rest follows the part that moves, or stays as it is if that works better."""
        parts = best.stack.parts if best.stack else {}
        fixed = [*best.choices, *(self.tester.needs.main if name in BASE else ())]
        libraries = [each for each in fixed if each not in BASE]
        base = [each for each in BASE if each in parts]
        ways = [[*libraries, *best.choices], [*libraries, *base], libraries]

        def attempt(version: Version) -> Attempt:
            results = []
            for kept in ways:
                results.append(self.tester.attempt({n: parts[n] for n in kept} | {name: version}))
                if results[-1].distance <= best.distance or results[-1].lacks_names:
                    break
            return min(results, key=lambda result: result.distance)

        return attempt

    def ends(self, best: Attempt, name: str) -> tuple[End, End]:
        """Of the releases of one part that work as well as the best."""
        assert best.stack is not None
        own, versions = best.stack.parts[name], self._versions(name)
        if name in (TORCH, NUMPY):
            versions = [each for each in versions if each.release[:2] != own.release[:2]]
        older = [version for version in reversed(versions) if version < own]
        newer = [version for version in versions if version > own]
        start, attempt = End(best, own), self._moving(best, name)
        return end_of(start, older, attempt), end_of(start, newer, attempt)

    def newest(self, best: Attempt) -> Attempt:
        """Moves each choice up to its newest release that works, unless it saved the files."""
        for name in list(best.choices):
            if best.choices.get(name) not in (None, self.tester.needs.saved_by.get(name)):
                best = self.ends(best, name)[1].last
        return best
