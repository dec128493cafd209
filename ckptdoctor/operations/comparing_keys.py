"""Which key of one side of `diff` goes with which of the other."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ckptdoctor.runtime import key_matching

PREFIXES_TRIED = 12
PREFIX_STEPS = 4
Shapes = Mapping[str, tuple[int, ...]]


class Pairing(NamedTuple):
    prefixes: tuple[str, str]
    renames: dict[str, str]  # without the prefixes
    partners: dict[str, str]  # with them


def _candidates(keys: Collection[str]) -> list[str]:
    steps = [key.split(".")[:-1][:PREFIX_STEPS] for key in keys]
    counts = Counter(".".join(s[:n]) + "." for s in steps for n in range(1, len(s) + 1))
    return ["", *(prefix for prefix, _ in counts.most_common(PREFIXES_TRIED))]


def _without(prefix: str, keys: Collection[str]) -> dict[str, str]:
    return {key[len(prefix) :]: key for key in keys if key.startswith(prefix)}


def _prefixes(first: Collection[str], second: Collection[str]) -> tuple[str, str]:
    """The shortest pair under which the most keys agree."""
    stripped = [
        {p: _without(p, keys).keys() for p in _candidates(keys)} for keys in (first, second)
    ]
    choices = ((a, b) for a in stripped[0] for b in stripped[1])
    return max(
        choices, key=lambda c: (len(stripped[0][c[0]] & stripped[1][c[1]]), -len("".join(c)))
    )


def pair_keys(first: Shapes, second: Shapes, finds_prefixes: bool) -> Pairing:
    prefixes = _prefixes(first, second) if finds_prefixes else ("", "")
    ours, theirs = _without(prefixes[0], first), _without(prefixes[1], second)
    match = key_matching.match(
        {key: first[full] for key, full in ours.items()},
        {key: second[full] for key, full in theirs.items()},
        [key for key in theirs if key not in ours],
        [key for key in ours if key not in theirs],
    )
    renames = {} if match.prefix else match.renames
    partners = {
        ours[key]: theirs[renames.get(key, key)] for key in ours if renames.get(key, key) in theirs
    }
    return Pairing(prefixes, renames, partners)
