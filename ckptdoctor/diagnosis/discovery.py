"""Finds the checkpoints under the user's paths. Every command finds them here."""

import os
import re
from collections.abc import Iterable

from ckptdoctor.caches import folders, hub, places, shard_sets
from ckptdoctor.diagnosis import file_names
from ckptdoctor.diagnosis.entries import Entry, Found, Kind, PassedOver
from ckptdoctor.formats import detect, impostors
from ckptdoctor.model import naming, tree
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.source import File
from ckptdoctor.remote import urls

SHARED_BLOBS_MARKER = ".huggingface-shared-blobs"
TORCH_DOWNLOADS = os.path.join(os.sep + "hub", "checkpoints")
# These hidden folders hold no model of the user's, so they are not even mentioned.
TOOL_FOLDERS = (".git", ".hg", ".svn", ".locks", ".no_exist", naming.QUARANTINE)
MOST_LOOKED_INTO = 200  # folders inside a hidden one, in search of a reason to mention it


def _is_unchecked(path: str, names: set[str]) -> bool:
    parent, name = os.path.split(path)
    is_code = "hubconf.py" in names and os.path.basename(parent) == "hub"
    is_raw = name == "downloads" and any(
        re.fullmatch(r"[0-9a-f]{64}.*|extracted", each) for each in names
    )
    return is_code or is_raw or SHARED_BLOBS_MARKER in names


def _holds_results(path: str, names: set[str]) -> bool:
    calls = (name for name in names if re.fullmatch("[0-9a-f]{32}", name))
    outputs = (os.path.join(path, call, "output.pkl") for call in calls)
    return "func_code.py" in names or any(map(os.path.isfile, outputs))


def _kind_of_folder(folder: tree.Folder, names: set[str]) -> Kind | None:
    path = tree.place_of(folder.path)
    if folder.error:
        return Kind.FOLDER  # reading it gives the reason
    if naming.JOURNAL in names:
        return Kind.INTERRUPTED
    if path.endswith(".incomplete"):
        has_arrow = any(name.endswith(".arrow") for name in names)
        if has_arrow or any(map(os.path.exists, places.locks_of(path))):
            return Kind.LEFTOVER
    if _holds_results(path, names):
        return Kind.RESULTS
    if folder.relative and _is_unchecked(path, names):
        return Kind.UNCHECKED
    if folders.is_repository(path, names):
        return Kind.HUB
    if folders.is_dataset(path, names):
        return Kind.SAVED if folders.is_saved_dataset(names) else Kind.BUILT
    return Kind.FOLDER if folders.reader_for(path, names) else None


def _holds_model(top: str) -> bool:
    for count, folder in enumerate(tree.walk(top)):
        folder.folders = [f for f in folder.folders if f.name not in file_names.PACKAGE_FOLDERS]
        names = folder.names
        if folders.reader_for(folder.path, names) or any(map(file_names.is_checkpoint, names)):
            return True
        if count == MOST_LOOKED_INTO:
            break
    return False


class _Search:
    """The walk through one folder that was named."""

    def __init__(self, top: str, found: Found) -> None:
        self.top, self.found = top, found
        self.wholes: dict[str, str | None] = {top: None}  # for each folder that is still to come

    def _add(self, path: str, relative: str, kind: Kind, whole: str | None) -> None:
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
        if file_names.is_checkpoint(name) or folders.file_reader_for(path):
            return True
        try:
            with File.open(path) as file:
                head = file.read(0, detect.HEAD)
        except Unreadable:
            self._pass_over(path, "it can't be opened")
            return False
        if detect.looks_like_checkpoint(head):
            return True
        if other := impostors.other_format(head):
            self._pass_over(path, f"its format is not read: {other.name}")
        else:
            self._pass_over(path, file_names.why_not_read(name))
        return False

    def _files(self, folder: tree.Folder, names: set[str], whole: str | None) -> None:
        is_fetched = tree.place_of(folder.path).endswith(TORCH_DOWNLOADS)
        is_in_hub = is_fetched or ".locks" in names
        for entry in folder.files:
            name = entry.name
            relative = os.path.join(folder.relative, name)
            if file_names.is_unfinished(name) or (is_in_hub and naming.TEMPORARY.fullmatch(name)):
                self._add(entry.path, relative, Kind.LEFTOVER, whole)
            elif self._is_checkpoint(entry):
                is_download = is_fetched or hub.BLOB.fullmatch(name.split(".")[0])
                self._add(entry.path, relative, Kind.DOWNLOAD if is_download else Kind.FILE, whole)

    def _partial_downloads(self, folder: tree.Folder, whole: str | None) -> None:
        for path in tree.files_under(os.path.join(folder.path, places.LOCAL_DOWNLOADS)):
            if path.endswith(".incomplete"):
                self._add(path, os.path.relpath(path, self.top), Kind.LEFTOVER, whole)

    def _enters(self, folder: tree.Folder, entry: os.DirEntry[str], whole: str | None) -> bool:
        name = entry.name
        if name in TOOL_FOLDERS or name in file_names.PACKAGE_FOLDERS:
            return False
        if file_names.is_unfinished(name):
            self._add(entry.path, os.path.join(folder.relative, name), Kind.LEFTOVER, whole)
            return False
        if name == ".cache":
            self._partial_downloads(folder, whole)
        if reason := file_names.why_hidden(name):
            self._pass_over(entry.path, reason if _holds_model(entry.path) else None)
            return False
        self.wholes[entry.path] = whole
        return True

    def _visit(self, folder: tree.Folder) -> None:
        whole, names = self.wholes.pop(folder.path), folder.names
        kind = _kind_of_folder(folder, names)
        if kind:
            relative = folder.relative or os.path.basename(tree.place_of(self.top))
            self._add(folder.path, relative, kind, whole)
            whole = folder.path
        if kind is Kind.UNCHECKED:
            for name in sorted(name for name in names if name.endswith(".incomplete")):
                path = os.path.join(folder.path, name)
                self._add(path, os.path.join(folder.relative, name), Kind.LEFTOVER, None)
        if kind in (Kind.INTERRUPTED, Kind.LEFTOVER, Kind.UNCHECKED):
            folder.folders = []
            return
        is_separate = folders.separate_in(folder.path, names)
        folder.files = [entry for entry in folder.files if is_separate(entry.name)]
        self._files(folder, names, whole)
        for name in shard_sets.first_absent(names) if kind is None else ():
            path = os.path.join(folder.path, name)
            self._add(path, os.path.join(folder.relative, name), Kind.FILE, whole)
        inner = (entry for entry in folder.folders if is_separate(entry.name))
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
