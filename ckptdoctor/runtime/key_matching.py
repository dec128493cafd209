"""Works out how the keys of a state_dict would have to change to fit a model."""

import collections
import itertools
from typing import Dict, List, Mapping, NamedTuple, Optional, Sequence, Set, Tuple

from ckptdoctor.runtime import key_renames

Shapes = Mapping[str, Optional[Tuple[int, ...]]]
MOST_PAIRS = 40_000


class KeyChanges(NamedTuple):
    prefix: str  # to strip from the keys that have it; the rest is in terms of the stripped keys
    renames: Dict[str, str]
    stale: List[str]  # the model has no place for them
    unclear: List[str]  # they would fit a missing key, but which can't be told
    missing: List[str]  # that nothing in the state_dict fills


def _shared_start(*keys: Sequence[str]) -> List[str]:
    columns = itertools.takewhile(lambda column: len(set(column)) == 1, zip(*keys))
    return [column[0] for column in columns]


def surplus_prefix(keys: Sequence[str], wanted: Sequence[str]) -> str:
    """The dotted prefix that all keys share, and without which the most of them are wanted."""
    parts = _shared_start(*(key.split(".")[:-1] for key in keys))
    prefixes = ["".join(f"{part}." for part in parts[:n]) for n in range(len(parts) + 1)]
    known = set(wanted)
    return max(prefixes, key=lambda prefix: sum(key[len(prefix) :] in known for key in keys))


def _shared_ends(old: List[str], new: List[str]) -> Tuple[int, int]:
    """How many parts two keys share at their start, and how many more at their end."""
    start = len(_shared_start(old, new))
    return start, len(_shared_start(old[start:][::-1], new[start:][::-1]))


def _pair(old: List[str], new: List[str]) -> Dict[str, str]:
    """Among keys of one shape, those that are like each other and no other as much."""
    if len(old) * len(new) > MOST_PAIRS:
        return {}
    parts = {key: key.split(".") for key in (*old, *new)}
    scores = {(a, b): sum(_shared_ends(parts[a], parts[b])) for a in old for b in new}

    def best(rivals: List[Tuple[str, str]]) -> Optional[Tuple[str, str]]:
        top = max(scores[pair] for pair in rivals)
        winners = [pair for pair in rivals if scores[pair] == top]
        return winners[0] if top and len(winners) == 1 else None

    chosen = filter(None, (best([(a, b) for b in new]) for a in old)) if new else ()
    return {a: b for a, b in chosen if best([(rival, b) for rival in old]) == (a, b)}


def match(given: Shapes, model: Shapes, missing: List[str], unexpected: List[str]) -> KeyChanges:
    """`missing` and `unexpected` are torch's own lists, which take a model's hooks into account."""
    prefix = surplus_prefix(list(given), [*model, *missing]) if missing and unexpected else ""
    if prefix:
        given = {key[len(prefix) :]: shape for key, shape in given.items()}
        places = {*model, *missing}
        unexpected = [key for key in given if key not in places]
        missing = [key for key in missing if key not in given]
    by_shape: Dict[object, Tuple[List[str], List[str]]] = collections.defaultdict(lambda: ([], []))
    for key in unexpected:
        by_shape[given.get(key)][0].append(key)
    for key in missing:
        by_shape[model.get(key)][1].append(key)
    renames: Dict[str, str] = {}
    for shape, (old, new) in by_shape.items():
        renames.update(_pair(old, new) if shape is not None else {})
    filled = set(renames.values())
    missing = [key for key in missing if key not in filled]
    open_shapes = {model.get(key) for key in missing}
    left = [key for key in unexpected if key not in renames]
    return KeyChanges(
        prefix,
        {key: renames[key] for key in unexpected if key in renames},
        [key for key in left if given.get(key) not in open_shapes],
        [key for key in left if given.get(key) in open_shapes],
        missing,
    )


def _differing_steps(old: str, new: str) -> Tuple[str, str]:
    """The dotted steps that differ, if both keys have some."""
    before, after = old.split("."), new.split(".")
    start, end = _shared_ends(before, after)
    before, after = before[start : len(before) - end], after[start : len(after) - end]
    return (".".join(before), ".".join(after)) if before else (old, new)


def rules(keys: Set[str], found: KeyChanges) -> List[Tuple[str, str]]:
    """Values for `--rename-key`: a few general ones, if they make just these renames."""
    general = dict(_differing_steps(old, new) for old, new in found.renames.items())
    most_steps = max((old.count(".") + 1 for old in general), default=0)
    for key in keys - set(found.stale):
        new, _ = key_renames.rename(key, keys, most_steps, lambda run, _: general.get(run))
        if new != found.renames.get(key, key):
            return list(found.renames.items())
    return list(general.items())
