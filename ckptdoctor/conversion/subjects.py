"""Groups what was found into the things that are converted as one."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from ckptdoctor.diagnosis.entries import Entry
from ckptdoctor.formats import layouts, shard_sets
from ckptdoctor.model import tree


@dataclass(eq=False)
class Subject:
    """A file, a library's folder with its parts, or an index with its shards."""

    entry: Entry
    parts: list["Subject"] = field(default_factory=list)

    @property
    def path(self) -> str:
        return self.entry.path

    @property
    def holds_tensors(self) -> bool:
        return layouts.holds_tensors(self.path) or any(part.holds_tensors for part in self.parts)

    def with_parts(self) -> list["Subject"]:
        return [self, *(inner for part in self.parts for inner in part.with_parts())]


def _adopt_shards(index: Subject, siblings: list[Subject]) -> None:
    """Its shards become the parts of an index, also where only the index was named."""
    folder = os.path.dirname(index.path)
    by_place = {tree.place_of(sibling.path): sibling for sibling in siblings}
    for name in shard_sets.listed_in(index.path):
        path = os.path.join(folder, name)
        if shard := by_place.get(tree.place_of(path)):
            siblings.remove(shard)
        if os.path.isfile(path) and path != index.path:
            relative = os.path.join(os.path.dirname(index.entry.relative), name)
            index.parts.append(Subject(Entry(path, relative, whole=index.path)))


def group(entries: Iterable[Entry]) -> list[Subject]:
    """Something that was found twice counts once, and as a part if it is one."""
    entries = list(entries)
    part_places = {tree.place_of(entry.path) for entry in entries if entry.whole}
    by_path: dict[str, Subject] = {}
    seen: set[str] = set()
    tops: list[Subject] = []
    for entry in entries:
        place = tree.place_of(entry.path)
        if place in seen or (entry.whole is None and place in part_places):
            continue
        seen.add(place)
        subject = by_path[entry.path] = Subject(entry)
        whole = by_path.get(entry.whole or "")
        (whole.parts if whole else tops).append(subject)
    for subject in list(tops):
        if shard_sets.is_index(subject.path):
            _adopt_shards(subject, tops)
    return tops
