"""Compares the copies that several ranks hold of the same bytes."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeVar

from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.source import Source

COMPARED_AT_ONCE = 1 << 16  # bytes; larger copies are compared while they are written
Item = TypeVar("Item")


class Copy(NamedTuple):
    file: str
    content: Source
    crc: int | None = None  # of exactly this content


def by_majority(items: Sequence[Item], marks: Sequence[Hashable]) -> tuple[Item, list[Item]]:
    """Returns an item with the most common mark, and the items that have another."""
    usual = Counter(marks).most_common(1)[0][0]
    others = [item for item, mark in zip(items, marks, strict=True) if mark != usual]
    return items[marks.index(usual)], others


def compare(copies: Sequence[Copy]) -> tuple[str, list[str]]:
    """Returns the file of a usual copy, and those of the copies that differ from it.

    Only small copies are read, and others go by their checksums. `Agreed` compares the bytes.
    """
    has_checksums = all(copy.crc is not None for copy in copies)
    marks: list[Hashable] = []
    for copy in copies:
        if len(copies) > 1 and copy.content.size <= COMPARED_AT_ONCE:
            marks.append(copy.content.read())
        else:
            marks.append((copy.content.size, copy.crc if has_checksums else None))
    return by_majority([copy.file for copy in copies], marks)


class Agreed(Source):
    """The content of all copies. Reading it raises Refusal where they differ."""

    def __init__(self, key: str, copies: Sequence[Copy]) -> None:
        super().__init__(copies[0].content.size)
        self.key, self.copies = key, copies

    def fetch(self, offset: int, size: int) -> bytes:
        first, *others = self.copies
        data = first.content.fetch(offset, size)
        for other in others:
            if other.content.fetch(offset, size) != data:
                raise Refusal(
                    f"the copies of {self.key} differ between {first.file} and {other.file}"
                )
        return data
