"""Sorts the files of a folder into sets, each of which has one file for every rank of a save."""

import itertools
import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ckptdoctor.formats.graph import Reading
from ckptdoctor.libraries.dtensor import NUMBER

_PLACES = r"(?:rank|node|host|gpu|cuda|shard|(?<![a-z])[cdemt]p|(?<![a-z])pp)[-_=]?"
# A number after these says where a file was saved, and after those, when.
ENDS_WITH_PLACE = re.compile(_PLACES + "$", re.IGNORECASE)
ENDS_WITH_TIME = re.compile(r"(step|epoch|iter|iteration)s?[-_=]?$", re.IGNORECASE)
# What a set's pattern says of ranks, such as `_world_size_8_rank_*` or `-*-of-8`.
_OF_RANKS = re.compile(
    rf"[-_./]*(world[-_]?size[-_]?[0-9]+|({_PLACES})*\*([-_]?of[-_]?[0-9]+)?)", re.IGNORECASE
)


class RankFile(NamedTuple):
    name: str  # its path in the folder
    reading: Reading
    rank: int | None  # None: it holds no piece of a tensor, or none that can be read
    world: frozenset[int]  # the ranks of its run, as far as its meshes know them

    @property
    def is_damaged(self) -> bool:
        return bool(self.reading.facts.damage) or self.reading.graph is None


@dataclass
class RankSet:
    pattern: str  # the name of its files, with * where they differ
    files: list[RankFile]


def _rank_positions(ranked: list[RankFile]) -> list[int]:
    """Which of the numbers in the names of a group tell the ranks of one save apart."""
    name = ranked[0].name
    before = [name[: number.start()] for number in NUMBER.finditer(name)]
    possible = [n for n, text in enumerate(before) if not ENDS_WITH_TIME.search(text)]
    numbers = [(file.rank or 0, NUMBER.findall(file.name)) for file in ranked]
    positions = []
    for position in possible:
        shifts = {int(own[position]) - rank for rank, own in numbers}
        if shifts in ({0}, {1}) or ENDS_WITH_PLACE.search(before[position]):
            positions.append(position)
    return positions or possible


def _pattern(name: str, positions: list[int]) -> str:
    """Names without any number are taken for one set."""
    if not NUMBER.search(name):
        return "*" + os.path.splitext(name)[1]
    count = itertools.count()
    return NUMBER.sub(lambda number: "*" if next(count) in positions else number[0], name)


def _keys_of(file: RankFile) -> list[str]:
    return [key for key, _ in file.reading.graph.keyed_tensors()] if file.reading.graph else []


def _adopt_strays(sets: list[RankSet]) -> list[RankSet]:
    """A lone file such as `rank1 (copy).pt` is a second one for its rank in a set with its keys."""
    kept = []
    for own in sets:
        stray, twins = own.files[0], []
        if len(own.files) == 1 and len(stray.world) > 1:
            others = (other for other in sets if len(other.files) > 1)
            twins = [(other, f) for other in others for f in other.files if f.rank == stray.rank]
        home = next((other for other, twin in twins if _keys_of(twin) == _keys_of(stray)), None)
        if home:
            home.files.append(stray)
        else:
            kept.append(own)
    return kept


def sort_into_sets(groups: Iterable[list[RankFile]]) -> list[RankSet]:
    """From groups of files whose names differ only in numbers."""
    by_pattern: dict[str, list[RankFile]] = {}
    for group in groups:
        ranked = [file for file in group if file.rank is not None]
        if not ranked:
            continue
        positions = _rank_positions(ranked)
        is_alone = all(len(file.world) <= 1 for file in group)  # a run of one process
        for file in group:
            pattern = file.name if is_alone else _pattern(file.name, positions)
            by_pattern.setdefault(pattern, []).append(file)
    sets = [RankSet(pattern, files) for pattern, files in sorted(by_pattern.items())]
    return _adopt_strays([each for each in sets if any(f.rank is not None for f in each.files)])


def keys_for(sets: Collection[RankSet]) -> list[str]:
    """Short names such as `model` and `optim`, or the patterns where those would collide."""
    stems = [os.path.splitext(each.pattern)[0] for each in sets]
    keys = [_OF_RANKS.sub("", stem).strip("-_./") for stem in stems]
    is_distinct = all(keys) and len(set(keys)) == len(keys)
    return keys if is_distinct else [each.pattern for each in sets]
