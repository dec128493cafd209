"""The cache of the Hugging Face hub, and its downloads into a `local_dir`."""

import os
import re
from collections.abc import Collection, Iterator
from typing import cast

from ckptdoctor.formats.layouts import FolderLayout
from ckptdoctor.libraries.common import caches
from ckptdoctor.libraries.common.caches import Cache, Download, EntryKind, Location
from ckptdoctor.model import tree
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.findings import Finding
from ckptdoctor.model.fixes import AddPickledWeights, AddSafetensors
from ckptdoctor.model.plugins import Library

LIBRARY = Library("huggingface-hub", __name__)
BLOB = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
REPOSITORY_PREFIXES = ("models--", "datasets--", "spaces--")
SHARED_BLOBS_MARKER = ".huggingface-shared-blobs"
# Where it keeps its partial files and locks, in a `local_dir`.
LOCAL_DOWNLOADS = os.path.join(".cache", "huggingface", "download")


def home() -> str:
    return caches.variable("HF_HOME") or os.path.join(caches.general_folder(), "huggingface")


def _is_repository(folder: str, names: Collection[str]) -> bool:
    """Where there are no links, `blobs` stays empty, and a copy of the cache may lack it."""
    if "snapshots" not in names:
        return False
    name = os.path.basename(tree.place_of(folder))
    return "blobs" in names or "refs" in names or name.startswith(REPOSITORY_PREFIXES)


class _Repository(EntryKind):
    is_named_when_whole = has_published_hashes = True

    def is_as_published(self, entry: str, path: str) -> bool | None:
        return cast("bool | None", LIBRARY.submodule("read").is_as_published(entry, path))

    def changed_members(self, entry: str) -> Iterator[str]:
        yield from LIBRARY.submodule("read").changed(entry)

    def files_behind(self, entry: str, path: str) -> list[str]:
        return list(LIBRARY.submodule("read").with_blob(entry, path))

    def part_to_convert(self, path: str, errors: list[Finding]) -> str:
        if not os.path.isdir(path):
            return path
        # A load by name asks the hub which files there are, and would not see an added one.
        if any({AddSafetensors(), AddPickledWeights()} & set(each.fixes) for each in errors):
            raise Refusal("the hub cache takes no new files; `convert -o` makes a copy")
        return os.path.normpath(os.path.join(path, errors[0].member or ""))


class _Cache(Cache):
    position = 1
    own_folders = (".locks", ".no_exist")

    def locations(self) -> Iterator[Location]:
        default = os.path.join(home(), "hub")
        repositories = caches.variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") or default
        yield Location("Hugging Face hub", repositories)
        yield Location("transformers", caches.variable("TRANSFORMERS_CACHE") or repositories)

    def kind_of_folder(self, folder: str, names: Collection[str]) -> EntryKind | None:
        if SHARED_BLOBS_MARKER in names:
            return caches.UNCHECKED
        return REPOSITORY if _is_repository(folder, names) else None

    def kind_of_file(self, folder: str, name: str) -> EntryKind | None:
        return DOWNLOAD if BLOB.fullmatch(name.partition(".")[0]) else None

    def uses_tempfile_in(self, folder: str, names: Collection[str]) -> bool:
        return ".locks" in names

    def hidden_leftovers(self, folder: str, names: Collection[str]) -> Iterator[str]:
        if ".cache" in names:
            files = tree.files_under(os.path.join(folder, LOCAL_DOWNLOADS))
            yield from (path for path in files if path.endswith(".incomplete"))

    def locks_of(self, path: str) -> Iterator[str]:
        folder, name = os.path.split(path)
        if os.path.basename(folder) == "blobs":
            cache, repository = os.path.split(os.path.dirname(folder))
            yield os.path.join(cache, ".locks", repository, f"{name.partition('.')[0]}.lock")
        elif LOCAL_DOWNLOADS in path:  # the name of a partial file doesn't show its lock
            files = next(tree.walk(folder)).files
            yield from (entry.path for entry in files if entry.name.endswith(".lock"))


REPOSITORY, DOWNLOAD, CACHE = _Repository("hub repository"), Download("download"), _Cache()
LAYOUT = FolderLayout(
    _is_repository, LIBRARY.lazy("read.read"), gets_own_verdict=lambda name: name == "snapshots"
)
