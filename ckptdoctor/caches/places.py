"""Where this machine's caches are, and the entries in one."""

import glob
import os
import re
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from ckptdoctor.caches import datasets, folders, hub
from ckptdoctor.formats import detect
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.source import File
from ckptdoctor.runtime import atomic

# Sources: torch.hub.download_url_to_file, and joblib's concurrency_safe_write.
UNFINISHED = re.compile(r".+\.([0-9a-f]{32}\.partial|thread-\d+-pid-\d+|[0-9a-f]{32}-\d+-\d+)")
SHARED_BLOBS_MARKER = ".huggingface-shared-blobs"
SKIPPED = ("__pycache__", "node_modules", "site-packages")


class Cache(NamedTuple):
    label: str
    path: str


class Kind(Enum):
    HUB = "hub repository"
    DOWNLOAD = "download"  # one file that torch.hub fetched
    BUILT = "datasets cache"
    RESULTS = "joblib results"
    SAVED = "saved dataset"
    FOLDER = "folder"
    FILE = "file"
    LEFTOVER = "leftover"
    UNCHECKED = "not checked"


class Entry(NamedTuple):
    path: str
    kind: Kind


def _first_set(*variables: str) -> str | None:
    value = next(filter(None, map(os.environ.get, variables)), None)
    return value and os.path.expandvars(os.path.expanduser(value))


def on_this_machine() -> list[Cache]:
    """joblib has no default place, so it is looked for under the current and the cache folder."""
    general = _first_set("XDG_CACHE_HOME") or os.path.expanduser(os.path.join("~", ".cache"))
    face = _first_set("HF_HOME") or os.path.join(general, "huggingface")
    repositories = _first_set("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") or os.path.join(face, "hub")
    found = [
        Cache("Hugging Face hub", repositories),
        Cache("transformers", _first_set("TRANSFORMERS_CACHE") or repositories),
        Cache("datasets", _first_set("HF_DATASETS_CACHE") or os.path.join(face, "datasets")),
        Cache("torch hub", _first_set("TORCH_HOME") or os.path.join(general, "torch")),
    ]
    for top in filter(None, (os.curdir, general, _first_set("JOBLIB_TEMP_FOLDER"))):
        for pattern in ("joblib", "*/joblib", ".*/joblib"):
            for path in sorted(glob.glob(os.path.join(glob.escape(top), pattern))):
                if not os.path.exists(os.path.join(path, "__init__.py")):
                    found.append(Cache("joblib", os.path.normpath(path)))
    distinct: dict[str, Cache] = {}
    for cache in filter(lambda cache: os.path.isdir(cache.path), found):
        distinct.setdefault(os.path.realpath(cache.path), cache)
    return list(distinct.values())


def is_unfinished(name: str) -> bool:
    return bool(UNFINISHED.fullmatch(name)) or atomic.is_temporary(name)


def _of_folder(path: str, names: list[str]) -> Kind | None:
    parent, name = os.path.split(os.path.abspath(path))
    has_arrow = any(each.endswith(".arrow") for each in names)
    if name.endswith(".incomplete") and (has_arrow or any(map(os.path.exists, locks_of(path)))):
        return Kind.LEFTOVER
    calls = (os.path.join(path, n, "output.pkl") for n in names if re.fullmatch("[0-9a-f]{32}", n))
    if "func_code.py" in names or any(map(os.path.isfile, calls)):
        return Kind.RESULTS
    is_code = "hubconf.py" in names and os.path.basename(parent) == "hub"
    is_raw = name == "downloads" and any(
        re.fullmatch(r"[0-9a-f]{64}.*|extracted", n) for n in names
    )
    if is_code or is_raw or SHARED_BLOBS_MARKER in names:
        return Kind.UNCHECKED
    if folders.is_repository(names):
        return Kind.HUB
    if folders.is_dataset(names):
        return Kind.SAVED if datasets.is_saved(names) else Kind.BUILT
    return Kind.FOLDER if folders.reader_for(names) else None


def _of_file(path: str, suffixes: tuple[str, ...]) -> Kind | None:
    parent, name = os.path.split(os.path.abspath(path))
    is_fetched = parent.endswith(os.path.join(os.sep + "hub", "checkpoints"))
    is_in_hub = is_fetched or os.path.isdir(os.path.join(parent, ".locks"))
    if is_unfinished(name) or (is_in_hub and datasets.TEMPORARY.fullmatch(name)):
        return Kind.LEFTOVER
    if name.startswith(".") or name.endswith(".bak"):
        return None
    if not (name.lower().endswith(suffixes) or folders.file_reader_for(name)):
        try:
            with File.open(path) as file:
                if not detect.looks_like_checkpoint(file.read(0, detect.HEAD)):
                    return None
        except Unreadable:
            return None
    return Kind.DOWNLOAD if is_fetched or hub.BLOB.fullmatch(name.split(".")[0]) else Kind.FILE


def entries(top: str, suffixes: tuple[str, ...]) -> Iterator[Entry]:
    """A file with one of the suffixes is an entry whatever it holds."""
    pending, seen = [top], set()
    while pending:
        if not os.path.isdir(path := pending.pop()):
            if kind := _of_file(path, suffixes):
                yield Entry(path, kind)
            continue
        name, real = os.path.basename(path), os.path.realpath(path)
        is_skipped = name.startswith(".") or name.endswith(".bak") or name in SKIPPED
        if real in seen or (is_skipped and path != top):
            continue
        seen.add(real)
        try:
            names = sorted(os.listdir(path))
        except OSError:
            yield Entry(path, Kind.FOLDER)  # reading it gives the reason
            continue
        if kind := _of_folder(path, names):
            yield Entry(path, kind)
            inner = [n for n in names if kind is Kind.UNCHECKED and n.endswith(".incomplete")]
            yield from (Entry(os.path.join(path, name), Kind.LEFTOVER) for name in inner)
        else:
            pending += (os.path.join(path, name) for name in reversed(names))


def locks_of(path: str) -> Iterator[str]:
    """The files that a library locks while it writes this one."""
    folder, name = os.path.split(path := os.path.abspath(path))
    finished = path.removesuffix(".incomplete")
    yield from (f"{finished}{ending}" for ending in (".lock", "_builder.lock"))
    if os.path.basename(folder) == "blobs":
        cache, repository = os.path.split(os.path.dirname(folder))
        yield os.path.join(cache, ".locks", repository, f"{name.partition('.')[0]}.lock")
