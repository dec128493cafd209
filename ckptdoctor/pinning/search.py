"""Finds a stack that works.

Releases are sampled, on the assumption that those which load a file follow one another.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from packaging.version import Version

from ckptdoctor.pinning.attempts import LACKS_NAMES, Attempt, Tester
from ckptdoctor.pinning.held import BASE, NUMPY, PYTHON, TORCH

MOST_SAMPLES = 40  # of one package, in the search for a release that works
FEW_SAMPLES = 16  # where the only aim left is to remove a doubt
TryVersion = Callable[[Version], Attempt]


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


@dataclass(frozen=True)
class Search:
    tester: Tester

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
        versions = self.tester.catalog.series(name)
        if not versions or (name in best.choices and not best.has_errors):
            return best
        found = best_among(
            versions,
            lambda version: self.tester.attempt({**best.choices, name: version}),
            MOST_SAMPLES if best.has_errors else FEW_SAMPLES,
        )
        return found if found.distance < best.distance else best

    def _without_needless_choices(self, best: Attempt) -> Attempt:
        """Python, torch and numpy follow the libraries' time wherever they can."""
        for name in [name for name in BASE if name in best.choices]:
            if best.choices[name] != self.tester.needs.saved_by.get(name):
                rest = self.tester.attempt({n: v for n, v in best.choices.items() if n != name})
                best = rest if rest.distance <= best.distance else best
        return best

    def best(self) -> Attempt:
        """One part at a time moves to its best release, for as long as that helps."""
        start, needs = self._start(), self.tester.needs
        if start.stack is None and not self.tester.has_base():
            self.tester.stop_screening()
            start = self._start()
        base = [PYTHON, *(name for name in (TORCH, NUMPY) if name in needs.all)]
        main = [name for name in needs.main if name not in BASE]
        inner = [name for name in needs.libraries if name not in main]
        best, before = start, None
        while best.distance and best is not before:
            before = best
            for name in main + base + inner if best.has_errors else main + base:
                best = self._improved(best, name) if best.distance else best
        # Where the release that saved a file refuses it, one that can't be checked is no hope.
        if (
            start.choices
            and start.has_errors
            and best.is_unchecked
            and not self.tester.subjects[1:]
        ):
            return start
        return self._without_needless_choices(best)
