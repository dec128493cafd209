"""Finds how far each part of a stack can move, and what stops it.

Releases are sampled, on the assumption that those which load a file follow one another.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from packaging.version import Version

from ckptdoctor.pinning.attempts import NO_STACK, Attempt, Tester
from ckptdoctor.pinning.held import BASE, NUMPY, PYTHON, TORCH

STRIDE = 4  # by which the steps grow on the way to a range's end


class End(NamedTuple):
    last: Attempt  # the last that works
    version: Version
    beyond: Version | None = None  # the next release; None: there is none
    reason: str = ""  # why that one is left out
    is_open: bool = False  # it is not known to fail


def _parts(attempt: Attempt) -> dict[str, Version]:
    return attempt.stack.parts if attempt.stack else {}


@dataclass(frozen=True)
class Ranges:
    tester: Tester

    def _too_early_for(self, best: Attempt, numpy: Version) -> str | None:
        """A library that came before a major release of numpy states no bound against it."""
        parts, catalog = _parts(best), self.tester.catalog
        for name in self.tester.needs.libraries if numpy.major > parts[NUMPY].major else ():
            if catalog.came_before(name, parts[name], NUMPY, numpy.major):
                return f"{name} {parts[name]} came before numpy {numpy.major}"
        return None

    def _kept(self, best: Attempt, name: str) -> list[str]:
        """The libraries that stay as they are while one part moves."""
        is_main = name in self.tester.needs.main and name not in BASE
        kept = best.choices if is_main else [*best.choices, *self.tester.needs.main]
        return [each for each in kept if each not in BASE and each != name]

    def _moved(self, best: Attempt, name: str, version: Version) -> Attempt:
        """The rest follows the part that moves, or stays as it is if that works better."""
        parts, libraries = _parts(best), self._kept(best, name)
        chosen, base = ([n for n in BASE if n in some] for some in (best.choices, parts))
        results = []
        for kept in ([*libraries, *chosen], [*libraries, *base], libraries):
            results.append(self.tester.attempt({n: parts[n] for n in kept} | {name: version}))
            if results[-1].distance <= best.distance or results[-1].lacks_names:
                break
        return min(reversed(results), key=lambda result: result.distance)

    def _explained(self, end: End, name: str, version: Version, result: Attempt) -> End:
        """Why there is no stack is clearest beside the last one that works."""
        if result.distance == NO_STACK and name != PYTHON:
            parts = _parts(end.last)
            kept = [each for each in (*self._kept(end.last, name), *BASE) if each in parts]
            beside = self.tester.attempt({each: parts[each] for each in kept} | {name: version})
            result = beside if beside.distance > end.last.distance else result
        return end._replace(beyond=version, reason=result.reason, is_open=not result.has_errors)

    def _end(self, best: Attempt, name: str, outward: Sequence[Version]) -> End:
        """`outward` has the releases on one side of the best, the nearest first."""
        end, good, bad, step = End(best, _parts(best)[name]), -1, len(outward), 1
        failure = None
        while bad - good > 1:
            position = (good + bad) // 2 if failure else min(good + step, bad - 1)
            result = self._moved(best, name, outward[position])
            if result.distance <= best.distance:
                end, good = End(result, outward[position]), position
            else:
                failure, bad = result, position
            step *= STRIDE
        return self._explained(end, name, outward[bad], failure) if failure else end

    def _others(self, best: Attempt, name: str) -> list[Version]:
        own, versions = _parts(best)[name], self.tester.catalog.series(name)
        if name in (TORCH, NUMPY):
            return [each for each in versions if each.release[:2] != own.release[:2]]
        return versions

    def oldest(self, best: Attempt, name: str) -> End:
        older = [each for each in self._others(best, name) if each < _parts(best)[name]]
        return self._end(best, name, older[::-1])

    def newest(self, best: Attempt, name: str) -> End:
        newer = [each for each in self._others(best, name) if each > _parts(best)[name]]
        for position, version in enumerate(newer if name == NUMPY else ()):
            if doubt := self._too_early_for(best, version):
                end = self._end(best, name, newer[:position])
                return (
                    end if end.beyond else end._replace(beyond=version, reason=doubt, is_open=True)
                )
        return self._end(best, name, newer)

    def raised(self, best: Attempt) -> Attempt:
        """Moves each choice up to its newest release that works, unless it saved the files."""
        for name in list(best.choices):
            while best.choices.get(name) not in (None, self.tester.needs.saved_by.get(name)):
                # A gap in the range may have ended the search early, so it starts again from there.
                if (last := self.newest(best, name).last) is best:
                    break
                best = last
        return best
