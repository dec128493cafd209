"""Shards that belong together: those that an index lists, or that are numbered `1-of-3`."""

import os
import re
from collections.abc import Collection, Iterator

from ckptdoctor.formats import small_files
from ckptdoctor.formats.graph import Reading
from ckptdoctor.model import tree
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.library_records import Flaw, FlawKind, LibraryRecord, TrialLoad
from ckptdoctor.model.source import File
from ckptdoctor.runtime import shard_index, wording
from ckptdoctor.runtime.errors import CheckpointError

LOADER = "ckptdoctor.load_shards"
NUMBERED = re.compile(r"(.+)-(\d{5})-of-(\d{5})(\.bin|\.safetensors)")
WEIGHTS_INDEX = re.compile(r".*\.(safetensors|bin)(\.[^.]+)?\.index(\.[^.]+)?\.json")
MARK_WITHIN = 256  # bytes from the start of an index of a list


def is_list_index(path: str) -> bool:
    """Whether `shard` or `save_shards` wrote this file. Many programs use its name."""
    if os.path.basename(path) != shard_index.NAME:
        return False
    try:
        with File.open(path) as file:
            return shard_index.FORMAT.encode() in file.read(0, MARK_WITHIN)
    except Unreadable:
        return False


def is_weights_index(name: str) -> bool:
    """Whether a file of this name says which shard holds each tensor."""
    return bool(WEIGHTS_INDEX.fullmatch(name))


def is_index(path: str) -> bool:
    return is_weights_index(os.path.basename(path)) or is_list_index(path)


def listed_in(index: str) -> list[str]:
    """The names of the shards that lie beside an index; none if the index is damaged."""
    names = []
    with small_files.Flaws().noting(index):
        content = small_files.json_object(index)
        if is_list_index(index):
            names = [os.fspath(shard["file"]) for shard in content["shards"]]
        else:
            names = sorted({os.fspath(name) for name in content["weight_map"].values()})
    return [name for name in names if name == os.path.basename(name)]


def indexes_of(shard: str) -> Iterator[str]:
    """The indexes beside a file that list it."""
    folder, name = os.path.split(shard)
    if not shard_index.is_shard(name) and not NUMBERED.fullmatch(name):
        return
    for other in tree.names_in(folder or os.curdir):
        index = os.path.join(folder, other)
        if is_index(index) and name in listed_in(index):
            yield index


def _flaws_of_list(path: str) -> Iterator[Flaw]:
    folder = os.path.dirname(path)
    try:
        index = shard_index.read(folder or os.curdir)
    except CheckpointError:
        yield Flaw(FlawKind.CORRUPT, "", "this release of ckptdoctor can't read it")
        return
    if index is None:
        raise Unreadable(f"can't read {path}: it is gone")
    if not index.complete:
        so_far = wording.count(len(index.shards), "shard")
        what = f"the save was interrupted, or is still running; it has listed {so_far}"
        yield Flaw(FlawKind.MISSING, "", what)
    for shard in index.shards:
        place = os.path.join(folder, shard.file)
        if not os.path.isfile(place):
            yield Flaw(FlawKind.MISSING, shard.file, "the index names this shard")
        elif (size := os.path.getsize(place)) != shard.bytes:
            what = f"it has {size:,} bytes, and the index says {shard.bytes:,}"
            yield Flaw(FlawKind.CORRUPT, shard.file, what)


def read_list_index(path: str) -> Reading:
    flaws = tuple(_flaws_of_list(path))
    record = LibraryRecord("index of a list's shards", LOADER, flaws, trial=TrialLoad())
    return small_files.reading(path, record)


def first_absent(names: Collection[str]) -> list[str]:
    """Among a folder's names: for each numbered set that has no index, its first absent shard."""
    if any(is_weights_index(name) for name in names):
        return []
    present: dict[tuple[str, str, str], set[int]] = {}
    for found in filter(None, map(NUMBERED.fullmatch, names)):
        present.setdefault((found[1], found[3], found[4]), set()).add(int(found[2]))
    absent = []
    for (stem, total, suffix), numbers in sorted(present.items()):
        if len(numbers) < int(total):
            first = min(set(range(1, int(total) + 1)) - numbers)
            absent.append(f"{stem}-{first:05}-of-{total}{suffix}")
    return absent


def is_absent_shard(path: str) -> bool:
    folder, name = os.path.split(path)
    if not NUMBERED.fullmatch(name) or os.path.lexists(path):
        return False
    return name in first_absent(next(tree.walk(folder or os.curdir)).names)


def read_absent_shard(path: str) -> Reading:
    flaw = Flaw(
        FlawKind.MISSING, "", "other shards of its set are here, but not this one or an index"
    )
    return small_files.reading(path, LibraryRecord("shard", "from_pretrained", (flaw,)))
