"""Hugging Face datasets: saved folders, the cache of `load_dataset`, and Arrow files."""

import os
import re
from collections.abc import Collection, Iterator

from ckptdoctor.formats.layouts import FolderLayout, NamedFile
from ckptdoctor.libraries import huggingface_hub
from ckptdoctor.libraries.common import caches
from ckptdoctor.libraries.common.caches import Cache, EntryKind, Location
from ckptdoctor.model.library_records import Flaw
from ckptdoctor.model.plugins import Library

LIBRARY = Library("datasets", __name__)
STATE, INFO, DICT = "state.json", "dataset_info.json", "dataset_dict.json"
SAVED_FILE = re.compile(r"data-\d{5}-of-\d{5}\.arrow|dataset\.arrow")
RAW_DOWNLOAD = re.compile(r"[0-9a-f]{64}.*|extracted")


def _is_dataset(folder: str, names: Collection[str]) -> bool:
    has_arrow = any(name.endswith(".arrow") for name in names)
    if INFO in names:
        is_alone = all(name.startswith(("dataset_info.", "LICENSE")) for name in names)
        return has_arrow or is_alone or STATE in names
    has_data = STATE in names or any(name.startswith("data-00000-of-") for name in names)
    return DICT in names or (has_arrow and has_data)


def is_saved(names: Collection[str]) -> bool:
    """As opposed to a cache, which the library can build again."""
    return STATE in names or DICT in names or any(map(SAVED_FILE.fullmatch, names))


class _Built(EntryKind):
    is_named_when_whole = is_written_as_one = True

    def part_to_set_aside(self, entry: str, path: str, flaw: Flaw | None) -> str | None:
        return entry if flaw is None or flaw.is_needed else None


class _Cache(Cache):
    position = 2

    def locations(self) -> Iterator[Location]:
        default = os.path.join(huggingface_hub.home(), "datasets")
        yield Location("datasets", caches.variable("HF_DATASETS_CACHE") or default)

    def kind_of_folder(self, folder: str, names: Collection[str]) -> EntryKind | None:
        if folder.endswith(".incomplete"):
            has_arrow = any(name.endswith(".arrow") for name in names)
            if has_arrow or any(map(os.path.exists, self.locks_of(folder))):
                return caches.LEFTOVER
        if os.path.basename(folder) == "downloads" and any(map(RAW_DOWNLOAD.fullmatch, names)):
            return caches.UNCHECKED
        if _is_dataset(folder, names):
            return SAVED if is_saved(names) else BUILT
        return None

    def locks_of(self, path: str) -> Iterator[str]:
        for ending in (".lock", "_builder.lock"):
            yield path.removesuffix(".incomplete") + ending

    def why_needed(self, path: str) -> str | None:
        is_named = LIBRARY.submodule("read").holds_saved_data(path)
        return "a state.json names whole data in it" if is_named else None


SAVED, BUILT = EntryKind("saved dataset", is_written_as_one=True), _Built("datasets cache")
CACHE = _Cache()
LAYOUT = FolderLayout(_is_dataset, LIBRARY.lazy("read.read"), holds_tensors=False)
ARROW_FILE = NamedFile(lambda name: name.endswith(".arrow"), LIBRARY.lazy("read.read_file"))
