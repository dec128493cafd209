"""Matches key paths against the key flags, one step at a time.

After each step, the positions reached in the patterns say all that can still match. Two paths
with the same positions are edited alike, so shared values and cycles need no list of paths.
"""

import re
from collections.abc import Iterable, Iterator

from ckptdoctor.conversion.changes import DROP, RENAME_KEY, STRIP_PREFIX, KeyPattern

# Each is the index of a pattern, and how many of its characters were matched.
Positions = frozenset[tuple[int, int]]


class Globs:
    """`*` and `?` are wildcards in `--select` and `--drop`. Brackets stand for themselves."""

    def __init__(self, patterns: Iterable[KeyPattern]) -> None:
        self.patterns = [pattern for pattern in patterns if pattern.flag != STRIP_PREFIX]
        self.texts = [
            pattern.text if pattern.flag == RENAME_KEY else re.sub(r"\*+", "*", pattern.text)
            for pattern in self.patterns
        ]
        self.moves: dict[tuple[Positions, str], Positions] = {}
        self.start = self._past_stars((index, 0) for index in range(len(self.patterns)))

    def _wildcard(self, index: int, at: int) -> str | None:
        character = self.texts[index][at : at + 1]
        is_glob = self.patterns[index].flag != RENAME_KEY
        return character if is_glob and character in ("*", "?") else None

    def _past_stars(self, positions: Iterable[tuple[int, int]]) -> Positions:
        """A star may match nothing, so the position after it is reached too."""
        reached = set(positions)
        skipped = {(index, at + 1) for index, at in reached if self._wildcard(index, at) == "*"}
        return frozenset(reached | skipped)

    def _move(self, positions: Positions, character: str) -> Positions:
        if (positions, character) not in self.moves:
            reached = []
            for index, at in positions:
                wildcard = self._wildcard(index, at)
                if wildcard == "*":
                    reached.append((index, at))
                elif wildcard or self.texts[index][at : at + 1] == character:
                    reached.append((index, at + 1))
            self.moves[positions, character] = self._past_stars(reached)
        return self.moves[positions, character]

    def _ended(self, positions: Positions) -> Iterator[KeyPattern]:
        for index, at in positions:
            if at == len(self.texts[index]) and self.patterns[index].flag != RENAME_KEY:
                yield self.patterns[index]

    def follow(self, positions: Positions, step: str) -> tuple[Positions, set[KeyPattern]]:
        """Returns the positions after a step, and the globs that match it.

        A glob may end inside a dotted key, so that `fc` matches the key `fc.weight`.
        """
        matched: set[KeyPattern] = set()
        for offset, character in enumerate(step):
            if not positions:
                break
            if offset and character in ".[":
                matched.update(self._ended(positions))
            positions = self._move(positions, character)
        matched.update(self._ended(positions))
        return positions, matched

    def can_name_items(self, positions: Positions) -> bool:
        return any(names_an_item(self.patterns[index]) for index, _ in positions)

    def exact_drops(self, positions: Positions) -> Positions:
        """Returns the positions in those values of `--drop` that have no wildcard."""
        return frozenset(
            (index, at)
            for index, at in positions
            if self.patterns[index].flag == DROP and not re.search(r"[*?]", self.texts[index])
        )

    def renames_begun(self, positions: Positions) -> Iterator[tuple[str, int]]:
        """Yields each OLD that starts with the path so far, and the length of that path."""
        for index, at in sorted(positions):
            if at and self.patterns[index].flag == RENAME_KEY:
                yield self.texts[index], at


def names_an_item(pattern: KeyPattern) -> bool:
    """Only a glob that ends with an index matches an item, so `*0*` leaves `betas[0]` alone."""
    return pattern.text.endswith("]")
