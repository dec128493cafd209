"""Where this machine's caches are, and where their libraries keep locks."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from ckptdoctor.model import tree

# Where huggingface_hub keeps its partial files and locks, in a `local_dir`.
LOCAL_DOWNLOADS = os.path.join(".cache", "huggingface", "download")


class Cache(NamedTuple):
    label: str
    path: str


def _first_set(*variables: str) -> str | None:
    value = next(filter(None, map(os.environ.get, variables)), None)
    return value and os.path.expandvars(os.path.expanduser(value))


def _joblib_folders(top: str) -> Iterator[str]:
    """Those in a folder, or one level further down. The package itself is none."""
    inner = next(tree.walk(top, follow_links=True)).folders
    for parent in (top, *(entry.path for entry in inner)):
        path = os.path.join(parent, "joblib")
        if not os.path.exists(os.path.join(path, "__init__.py")):
            yield tree.without_end_separator(path)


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
        found += (Cache("joblib", path) for path in _joblib_folders(top))
    distinct: dict[str, Cache] = {}
    for cache in filter(lambda cache: os.path.isdir(cache.path), found):
        distinct.setdefault(os.path.realpath(cache.path), cache)
    return list(distinct.values())


def locks_of(path: str) -> Iterator[str]:
    """The files that a library locks while it writes this one."""
    folder, name = os.path.split(path := os.path.abspath(path))
    finished = path.removesuffix(".incomplete")
    yield from (f"{finished}{ending}" for ending in (".lock", "_builder.lock"))
    if os.path.basename(folder) == "blobs":
        cache, repository = os.path.split(os.path.dirname(folder))
        yield os.path.join(cache, ".locks", repository, f"{name.partition('.')[0]}.lock")
    elif LOCAL_DOWNLOADS in path:  # the name of a partial file doesn't show which lock is its own
        locks = next(tree.walk(folder)).files
        yield from (entry.path for entry in locks if entry.name.endswith(".lock"))
