"""joblib: its files of arrays, and the results that `joblib.Memory` keeps."""

import os
import re
from collections.abc import Collection, Iterator
from typing import Any

from ckptdoctor.formats.graph import Reading
from ckptdoctor.formats.not_checkpoints import UnreadFormat
from ckptdoctor.formats.registry import FileFormat
from ckptdoctor.libraries.common import caches
from ckptdoctor.libraries.common.caches import Cache, EntryKind, Location
from ckptdoctor.model import tree
from ckptdoctor.model.call import PICKLE_LOAD, Loader
from ckptdoctor.model.facts import Global, OtherRecord
from ckptdoctor.model.library_records import Flaw
from ckptdoctor.model.plugins import Library
from ckptdoctor.model.source import CHUNK, Source
from ckptdoctor.pickles.nodes import Pickle
from ckptdoctor.pickles.window import BrokenPickle

LIBRARY = Library("joblib", __name__, imports=("joblib",))
WRAPPER = "NumpyArrayWrapper"
COMPRESSIONS = ("zlib", "gzip", "bzip2", "xz", "lzma")  # it goes by the content


def is_wrapper(path: Global | None) -> bool:
    """scikit-learn once carried a copy of joblib, under its own name."""
    return bool(path and path.name == WRAPPER and "joblib.numpy_pickle" in path.module)


def _is_named_in(source: Source) -> bool:
    """Far quicker than a second parse of a damaged pickle."""
    mark = WRAPPER.encode()
    return any(mark in source.read(at, CHUNK + len(mark)) for at in range(0, source.size, CHUNK))


def _read(source: Source, first: Pickle | BrokenPickle) -> Reading | None:
    if isinstance(first, BrokenPickle):
        has_arrays = _is_named_in(source.slice(0, first.offset))
    else:
        has_arrays = any(map(is_wrapper, first.names))
    return LIBRARY.submodule("read").read(source) if has_arrays else None


class _Results(EntryKind):
    has_verdict = False  # though each file in it has one
    is_named_when_whole = True

    def call_options(self, loader: str | None, weights_only: bool | None) -> dict[str, Any]:
        return {"loader": LOAD.name}

    def part_to_set_aside(self, entry: str, path: str, flaw: Flaw | None) -> str:
        return os.path.dirname(path)


class _Cache(Cache):
    position = 4
    # Source: `concurrency_safe_write`.
    unfinished = re.compile(r".+\.(thread-\d+-pid-\d+|[0-9a-f]{32}-\d+-\d+)")

    def locations(self) -> Iterator[Location]:
        """It has no default place, so it is looked for in a few folders, and one level down."""
        tops = os.curdir, caches.general_folder(), caches.variable("JOBLIB_TEMP_FOLDER")
        for top in filter(None, tops):
            inner = next(tree.walk(top, follow_links=True)).folders
            for parent in (top, *(entry.path for entry in inner)):
                path = os.path.join(parent, "joblib")
                if not os.path.exists(os.path.join(path, "__init__.py")):  # the package itself
                    yield Location("joblib", tree.without_end_separator(path))

    def kind_of_folder(self, folder: str, names: Collection[str]) -> EntryKind | None:
        calls = (name for name in names if re.fullmatch("[0-9a-f]{32}", name))
        outputs = (os.path.join(folder, call, "output.pkl") for call in calls)
        return RESULTS if "func_code.py" in names or any(map(os.path.isfile, outputs)) else None


LOAD = Loader(
    "joblib.load",
    reads_pickles=True,
    suffix=".joblib",
    unpacks=lambda wrapper, suffix: wrapper in COMPRESSIONS,
    is_meant_by=lambda facts: bool(facts.wrappers) and facts.wrappers[0].kind == "zlib",
    flags_without_it=("--loader", PICKLE_LOAD),
)
FORMAT = FileFormat("joblib", "joblib pickle", (LOAD.name,), read_pickle=_read)
EARLY_FORMAT = UnreadFormat(b"ZF0x", OtherRecord("joblib file in the format of 0.9", LOAD.name))
LZ4 = UnreadFormat(
    b"\x04\x22\x4d\x18", OtherRecord("lz4 stream, which joblib can write", LOAD.name)
)
RESULTS, CACHE = _Results("joblib results"), _Cache()
