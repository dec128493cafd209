"""Finds the checkpoints under the user's paths. Every command finds them here."""

import os
from collections.abc import Iterable

from ckptdoctor.diagnosis import file_names
from ckptdoctor.diagnosis.entries import Entry, Found, PassedOver
from ckptdoctor.formats import detect, layouts, not_checkpoints, shard_sets
from ckptdoctor.libraries.common.caches import (
    FILE,
    FOLDER,
    INTERRUPTED,
    LEFTOVER,
    UNCHECKED,
    EntryKind,
    all_caches,
)
from ckptdoctor.model import naming, tree
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.source import File
from ckptdoctor.remote import urls

# These hidden folders hold no model of the user's, so they are not even mentioned.
TOOL_FOLDERS = (".git", ".hg", ".svn", naming.QUARANTINE)
MOST_LOOKED_INTO = 200  # folders inside a hidden one, in search of a reason to mention it


def _kind_of_folder(folder: tree.Folder, place: str, names: set[str]) -> EntryKind | None:
    if folder.error:
        return FOLDER  # reading it gives the reason
    if naming.JOURNAL in names:
        return INTERRUPTED
    for cache in all_caches():
        kind = cache.kind_of_folder(place, names)
        is_named_anyway = kind is UNCHECKED and not folder.relative
        if kind and not is_named_anyway:
            return kind
    return FOLDER if layouts.layout_of(place, names) else None


def _kind_of_file(place: str, name: str) -> EntryKind:
    for cache in all_caches():
        if kind := cache.kind_of_file(place, name):
            return kind
    return FILE


def _holds_model(top: str) -> bool:
    for count, folder in enumerate(tree.walk(top)):
        folder.folders = [f for f in folder.folders if f.name not in file_names.PACKAGE_FOLDERS]
        names = folder.names
        if layouts.layout_of(folder.path, names) or any(map(file_names.is_checkpoint, names)):
            return True
        if count == MOST_LOOKED_INTO:
            break
    return False


class _Search:
    """The walk through one folder that was named."""

    def __init__(self, top: str, found: Found) -> None:
        self.top, self.found = top, found
        self.wholes: dict[str, str | None] = {top: None}  # for each folder that is still to come

    def _add(self, path: str, relative: str, kind: EntryKind, whole: str | None) -> None:
        self.found.entries.append(Entry(path, relative, kind, whole))

    def _pass_over(self, path: str, reason: str | None) -> None:
        if reason:
            self.found.passed_over.append(PassedOver(path, reason))

    def _is_checkpoint(self, entry: os.DirEntry[str]) -> bool:
        """Notes the reason if the file is none, and yet may be a model."""
        name, path = entry.name, entry.path
        if reason := file_names.why_hidden(name):
            is_model = file_names.may_be_model(name)
            if is_model and not name.startswith(tree.ATTRIBUTES_PREFIX):
                self._pass_over(path, reason)
            return False
        if entry.is_symlink() and not os.path.exists(path):
            return True
        if not entry.is_file():
            self._pass_over(
                path, "it is no regular file" if file_names.may_be_model(name) else None
            )
            return False
        if file_names.is_checkpoint(name) or layouts.file_reader_for(path):
            return True
        try:
            with File.open(path) as file:
                head = file.read(0, detect.HEAD)
        except Unreadable:
            self._pass_over(path, "it can't be opened")
            return False
        if detect.looks_like_checkpoint(head):
            return True
        if other := not_checkpoints.other_format(head):
            self._pass_over(path, f"its format is not read: {other.name}")
        else:
            self._pass_over(path, file_names.why_not_read(name))
        return False

    def _files(self, folder: tree.Folder, place: str, names: set[str], whole: str | None) -> None:
        has_tempfiles = any(cache.uses_tempfile_in(place, names) for cache in all_caches())
        for entry in folder.files:
            name = entry.name
            relative = os.path.join(folder.relative, name)
            if file_names.is_unfinished(name) or (
                has_tempfiles and naming.TEMPORARY.fullmatch(name)
            ):
                self._add(entry.path, relative, LEFTOVER, whole)
            elif self._is_checkpoint(entry):
                self._add(entry.path, relative, _kind_of_file(place, name), whole)

    def _enters(self, folder: tree.Folder, entry: os.DirEntry[str], whole: str | None) -> bool:
        name = entry.name
        is_a_caches_own = any(name in cache.own_folders for cache in all_caches())
        if is_a_caches_own or name in TOOL_FOLDERS or name in file_names.PACKAGE_FOLDERS:
            return False
        if file_names.is_unfinished(name):
            self._add(entry.path, os.path.join(folder.relative, name), LEFTOVER, whole)
            return False
        if reason := file_names.why_hidden(name):
            self._pass_over(entry.path, reason if _holds_model(entry.path) else None)
            return False
        self.wholes[entry.path] = whole
        return True

    def _visit(self, folder: tree.Folder) -> None:
        whole, names = self.wholes.pop(folder.path), folder.names
        place = tree.place_of(folder.path)
        kind = _kind_of_folder(folder, place, names)
        if kind:
            relative = folder.relative or os.path.basename(tree.place_of(self.top))
            self._add(folder.path, relative, kind, whole)
            whole = folder.path
        if kind is UNCHECKED:
            for name in sorted(name for name in names if name.endswith(".incomplete")):
                path = os.path.join(folder.path, name)
                self._add(path, os.path.join(folder.relative, name), LEFTOVER, None)
        if kind in (INTERRUPTED, LEFTOVER, UNCHECKED):
            folder.folders = []
            return
        gets_own_verdict = layouts.own_verdicts_in(folder.path, names)
        folder.files = [entry for entry in folder.files if gets_own_verdict(entry.name)]
        self._files(folder, place, names, whole)
        for name in shard_sets.first_absent(names) if kind is None else ():
            path = os.path.join(folder.path, name)
            self._add(path, os.path.join(folder.relative, name), FILE, whole)
        for cache in all_caches():
            for path in cache.hidden_leftovers(folder.path, names):
                self._add(path, os.path.relpath(path, self.top), LEFTOVER, whole)
        inner = (entry for entry in folder.folders if gets_own_verdict(entry.name))
        folder.folders = [entry for entry in inner if self._enters(folder, entry, whole)]

    def run(self) -> None:
        """Links to folders are followed, but no folder is visited twice."""
        for folder in tree.walk(self.top, follow_links=True):
            if not folder.is_repeated:
                self._visit(folder)


def under(folder: str) -> Found:
    found = Found()
    _Search(folder, found).run()
    return found


def _named(path: str) -> Found:
    if urls.is_url(path):
        from ckptdoctor.diagnosis import remote_inputs

        return remote_inputs.under(path)
    return under(path) if os.path.isdir(path) else Found([Entry(path, os.path.basename(path))])


def find(paths: Iterable[str]) -> Found:
    """A path under which there is nothing to judge is an entry itself; reading it says so."""
    found = Found()
    for path in paths:
        own = _named(path)
        found.entries += own.entries if own.judged else [*own.entries, Entry(path, "")]
        found.passed_over += own.passed_over
    return found
