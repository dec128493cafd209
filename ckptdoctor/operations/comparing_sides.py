"""What one side of `diff` stands for: sets of files whose tensors belong together, and settings."""

import os
import posixpath
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ckptdoctor.diagnosis import discovery, inputs
from ckptdoctor.diagnosis.entries import Entry
from ckptdoctor.formats import layouts, shard_sets
from ckptdoctor.model import plugins
from ckptdoctor.model.facts import Facts, Format
from ckptdoctor.model.library_records import LibraryRecord
from ckptdoctor.remote import urls

MODEL = ""  # the name of the set that holds a file's or a model's own weights


class Setting(NamedTuple):
    value: Any
    is_neutral: bool  # leaving it out would mean the same


@dataclass
class Side:
    path: str
    is_folder: bool = False  # or a prefix of URLs
    # By name, such as `unet` or `optimizer.pt`: the paths of a file or of its shards.
    sets: dict[str, list[str]] = field(default_factory=dict)
    models: set[str] = field(default_factory=set)  # the sets that a library loads as weights
    settings: dict[tuple[str, str], Setting] = field(default_factory=dict)  # by member and name
    gaps: dict[str, str] = field(default_factory=dict)  # by member, why it isn't compared

    def add_file(self, name: str, path: str) -> None:
        if path not in self.sets.setdefault(name, []):
            self.sets[name].append(path)


def _inside(outer: str, inner: str) -> str:
    return posixpath.join(outer, inner).rstrip("/")


def _add_settings(side: Side, record: LibraryRecord, folder: str, name: str) -> None:
    library = plugins.owner_of(type(record).__module__)
    listing = library and getattr(library.submodule("diffing"), "settings", None)
    for member, values, neutral in listing(record, folder) if listing else ():
        for key, value in values.items():
            side.settings[_inside(name, member), key] = Setting(value, key in neutral)


def _add_library_folder(side: Side, facts: Facts, folder: str, name: str) -> None:
    """`name` leads from the side to the folder."""
    if not isinstance(record := facts.record, LibraryRecord):
        return
    _add_settings(side, record, folder, name)
    for flaw in record.all_flaws():
        if flaw.is_needed:
            side.gaps[_inside(name, flaw.member)] = flaw.what
    for member in record.loaded_weight_files():
        holder = _inside(name, posixpath.dirname(member))
        side.add_file(holder, os.path.join(folder, member))
        side.models.add(holder)
    for member in record.state_files():
        side.add_file(_inside(name, member), os.path.join(folder, member))
    for member, inner in ((part.member or "", part.facts) for part in facts.parts):
        if inner.format == Format.FOLDER:
            place = os.path.join(folder, member) if member else folder
            _add_library_folder(side, inner, place, _inside(name, member))


def _add(side: Side, path: str, name: str) -> None:
    """A file, an index of shards, or a folder whose files belong together."""
    if not urls.is_url(path) and shard_sets.is_list_index(path):
        for number, shard in enumerate(shard_sets.listed_in(path)):
            side.add_file(
                _inside(name, f"shard {number}"), os.path.join(os.path.dirname(path), shard)
            )
    elif os.path.isdir(path) or _is_index(path):
        with inputs.opened(path) as (reading, source):
            if isinstance(reading.facts.record, LibraryRecord):
                folder = os.path.dirname(path) if source else path
                _add_library_folder(side, reading.facts, folder, name)
            else:
                side.add_file(name, path)
    elif not urls.is_url(path) and shard_sets.is_absent_shard(path):
        side.gaps[os.path.basename(path)] = "this shard is missing"
    else:
        side.add_file(name, path)


def _name_of(entry: Entry) -> str:
    """Numbered shards, and their index, go by the name of the file that they were split from."""
    folder, name = posixpath.split(entry.relative.replace(os.sep, "/"))
    if numbered := shard_sets.NUMBERED.fullmatch(name):
        name = numbered[1] + numbered[4]
    return posixpath.join(folder, name.removesuffix(".index.json"))


def _is_index(path: str) -> bool:
    return not urls.is_url(path) and shard_sets.is_index(path)


def _checkpoints_in(path: str) -> dict[str, list[str]]:
    """By name, the paths of what is no part of a folder or an index. MODEL is the path itself."""
    entries = discovery.find([path]).judged if os.path.isdir(path) or urls.is_url(path) else []
    left_out = set()
    for entry in entries:
        if entry.whole and (entry.whole in left_out or layouts.holds_tensors(entry.whole)):
            left_out.add(entry.path)
        elif _is_index(entry.path):
            folder = os.path.dirname(entry.path)
            left_out.update(os.path.join(folder, name) for name in shard_sets.listed_in(entry.path))
        elif layouts.file_reader_for(entry.path):  # a library's file that holds no tensors
            left_out.add(entry.path)
    found: dict[str, list[str]] = {}
    for entry in entries:
        if entry.path not in left_out:
            name = MODEL if entry.path == path else _name_of(entry)
            found.setdefault(name, []).append(entry.path)
    return found or {MODEL: [path]}


def _side(path: str, found: dict[str, list[str]], others: Collection[str]) -> Side:
    side = Side(path, is_folder=os.path.isdir(path) or MODEL not in found)
    if MODEL in found:
        _add(side, path, MODEL)
    names = [] if side.sets else [name for name in found if name != MODEL]
    is_alone = len(names) == 1 and not (names[0] in others and len(others) > 1)
    for name in names:
        for each in found[name]:
            _add(side, each, MODEL if is_alone else name)
    return side


def sides_of(first: str, second: str) -> tuple[Side, Side]:
    """A folder of other things, in which there is one checkpoint, stands for that checkpoint."""
    ours, theirs = _checkpoints_in(first), _checkpoints_in(second)
    return _side(first, ours, theirs.keys() - {MODEL}), _side(second, theirs, ours.keys() - {MODEL})
