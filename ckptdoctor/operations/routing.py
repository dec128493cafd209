"""Says where the output of each subject goes, and refuses a command whose outputs would collide."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ckptdoctor.conversion import indexes, moving, subjects
from ckptdoctor.conversion.subjects import Subject
from ckptdoctor.conversion.watching import identity
from ckptdoctor.diagnosis import discovery, file_names
from ckptdoctor.diagnosis.entries import Entry, Found, PassedOver
from ckptdoctor.formats import layouts, shard_sets
from ckptdoctor.libraries.common.caches import INTERRUPTED
from ckptdoctor.model import tree
from ckptdoctor.model.errors import UsageError
from ckptdoctor.remote import urls


@dataclass(frozen=True)
class Destination:
    output: str | None = None
    out_dir: str | None = None
    in_place: bool = False

    def __post_init__(self) -> None:
        if (self.output is not None) + (self.out_dir is not None) + self.in_place != 1:
            raise UsageError("say where the result goes: one of -o FILE, --out-dir DIR, --in-place")
        if "" in (self.output, self.out_dir):
            raise UsageError("the output's name is empty")


class Route(NamedTuple):
    subject: Subject
    output: str | None  # None: in place


def find_recovered(paths: Sequence[str], is_dry: bool) -> Found:
    """Finds what is under the paths, once every interrupted change there is undone."""
    if url := next(filter(urls.is_url, paths), None):
        raise UsageError(f"only local files are converted; download {urls.shown(url)} first")
    if not is_dry:
        for folder in {os.path.dirname(path) or os.curdir for path in paths}:
            moving.recover(folder)
    while True:
        found = discovery.find(paths)
        interrupted = [entry.path for entry in found.entries if entry.kind is INTERRUPTED]
        if is_dry or not [folder for folder in interrupted if moving.recover(folder)]:
            return found


def settle_loose_folders(found: Found, destination: Destination) -> None:
    """A folder of ranks is joined into the file that -o names. Else each file is on its own."""
    output = destination.output
    names_a_file = output and os.path.basename(output) and not os.path.isdir(output)
    joined: set[str] = set()  # such folders, and all that is in them
    wholes: dict[str, str | None] = {}  # for each other loose folder, the whole that it is in
    entries = []
    for entry in found.entries:
        whole = wholes.get(entry.whole or "", entry.whole)
        if whole in joined:
            joined.add(entry.path)
        elif not layouts.is_loose(entry.path):
            entries.append(entry._replace(whole=whole))
        elif names_a_file and whole is None:
            joined.add(entry.path)
            entries.append(entry)
        else:
            wholes[entry.path] = whole
    found.entries = entries


def _without_earlier_outputs(
    entries: list[Entry], paths: Sequence[str], output: str
) -> list[Entry]:
    """An output may lie inside a folder that was named, and is then no input of the next run."""
    real = os.path.realpath(output)
    named = [os.path.realpath(path) for path in paths]
    if any(tree.is_within(path, real) for path in named):
        return entries
    kept = [entry for entry in entries if not tree.is_within(tree.place_of(entry.path), real)]
    return kept or entries


def _name_for(subject: Subject, name: str, wanted_format: str | None) -> str:
    """The suffix follows the format. A library's folder keeps its name."""
    is_flat = wanted_format == "safetensors"
    if not wanted_format or not subject.holds_tensors or shard_sets.is_list_index(subject.path):
        return name
    if shard_sets.is_index(subject.path):
        folder, last = os.path.split(name)
        return os.path.join(folder, indexes.name_in_format(last, is_flat))
    stem, suffix = os.path.splitext(name)
    if subject.parts or (suffix == indexes.FLAT) == is_flat:
        return name
    return stem + (indexes.FLAT if is_flat else ".pt")


def _check_name_of_index(path: str, usual: str, output: str) -> None:
    """Loaders know an index, and the format of its shards, by its name."""
    usual, name = os.path.basename(usual), os.path.basename(output)
    if shard_sets.is_list_index(path):
        fits = name == usual
    else:
        has_same_format = (indexes.FLAT in name) == (indexes.FLAT in usual)
        fits = shard_sets.is_weights_index(name) and has_same_format
    if not fits:
        raise UsageError(
            f"the shards of {path} are not joined, so its output needs a name like {usual}; "
            "--format changes their format"
        )


def _output_of(
    subject: Subject, destination: Destination, wanted_format: str | None, paths: Sequence[str]
) -> str | None:
    relative = _name_for(subject, subject.entry.relative, wanted_format)
    if destination.in_place:
        if relative != subject.entry.relative:
            raise UsageError("--format changes the file's suffix, so it needs -o or --out-dir")
        return None
    if destination.output is None:
        return os.path.join(destination.out_dir or "", relative)
    if shard_sets.is_index(subject.path) and subject.path not in paths:  # its folder was named
        return os.path.join(destination.output, relative)
    if shard_sets.is_index(subject.path):
        _check_name_of_index(subject.path, relative, destination.output)
    if os.path.isdir(subject.path):
        return tree.without_end_separator(destination.output)
    return destination.output


def _check(routes: list[Route], inputs: set[object]) -> None:
    taken: dict[object, Route] = {}
    for route in routes:
        path, output = route.subject.path, route.output
        if output is None:
            continue
        if (other := taken.setdefault(os.path.normcase(tree.place_of(output)), route)) is not route:
            raise UsageError(f"{other.subject.path} and {path} would both be written to {output}")
        if identity(output) in inputs:
            raise UsageError(f"{output} is an input; --in-place replaces a file and keeps a backup")
        is_folder_name = os.path.isdir(output) or not os.path.basename(output)
        if is_folder_name and not os.path.isdir(path):
            raise UsageError(f"{output} is a folder; --out-dir writes into one")


def _identities(grouped: list[Subject], output: str) -> set[object]:
    """Returns the identities of the subjects and their files, without an output among them."""
    paths = [each.path for subject in grouped for each in subject.with_parts()]
    for subject in grouped:
        for folder in tree.walk(subject.path) if os.path.isdir(subject.path) else ():
            folder.folders = [f for f in folder.folders if identity(f.path) != identity(output)]
            paths += (entry.path for entry in folder.files)
    return set(map(identity, paths))


def left_behind(found: Found, paths: Sequence[str], output: str) -> list[PassedOver]:
    """The files in the named folders that no output will hold, and that nothing else mentions."""
    known = {entry.path for entry in found.entries} | {each.path for each in found.passed_over}
    left = []
    for path in filter(os.path.isdir, paths):
        for folder in tree.walk(path) if path not in known else ():
            folder.folders = [
                entry
                for entry in folder.folders
                if entry.path not in known
                and not file_names.why_hidden(entry.name)
                and identity(entry.path) != identity(output)
            ]
            for entry in folder.files:
                if entry.path not in known and not file_names.why_hidden(entry.name):
                    left.append(PassedOver(entry.path, "it is no checkpoint, and is not copied"))
    return left


def routes_for(
    found: Found, paths: Sequence[str], destination: Destination, wanted_format: str | None
) -> tuple[list[Route], set[object]]:
    """Also returns the identities of the inputs, which no output may replace."""
    entries, output = found.judged, destination.output or destination.out_dir
    if output:
        entries = _without_earlier_outputs(entries, paths, output)
    grouped = subjects.group(entries)
    routes = [Route(each, _output_of(each, destination, wanted_format, paths)) for each in grouped]
    inputs = _identities(grouped, output) if output else set()
    _check(routes, inputs)
    return routes, inputs
