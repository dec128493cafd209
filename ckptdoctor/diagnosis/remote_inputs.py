"""Which of the files under a URL are judged, and how one is opened."""

import posixpath
from collections.abc import Callable

from ckptdoctor.caches import folders
from ckptdoctor.formats import detect
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.source import Source
from ckptdoctor.remote import access, urls

# Looking into a file costs a request, so files that these suffixes explain are passed over.
OTHER_SUFFIXES = frozenset((
    ".arrow", ".bak", ".bmp", ".cfg", ".csv", ".flac", ".gguf", ".gif", ".h5", ".html", ".ipynb",
    ".jpeg", ".jpg", ".json", ".jsonl", ".lock", ".log", ".md", ".mp3", ".mp4", ".msgpack", ".npy",
    ".npz", ".ogg", ".onnx", ".parquet", ".pdf", ".png", ".py", ".sh", ".svg", ".tfrecord", ".tif",
    ".tiff", ".toml", ".tsv", ".txt", ".wav", ".webp", ".xml", ".yaml", ".yml",
))  # fmt: skip
LOOKS_AT_ONCE = 16


def _looks_like_checkpoint(url: str) -> bool:
    try:
        return detect.looks_like_checkpoint(access.open_file(url).read(0, detect.HEAD))
    except Unreadable:
        return True  # so that it is reported, and not silently left out


def candidates(
    url: str, is_skipped: Callable[[str], bool], has_telling_name: Callable[[str], bool]
) -> list[tuple[str, str]] | None:
    """The URL and relative name of each checkpoint under a prefix; None if the URL names a file."""
    listed = access.listing(url)
    if listed is None:
        return None
    sure, unsure = set(), []
    for place, name in listed:
        if any(map(is_skipped, name.split("/"))):
            continue
        if has_telling_name(posixpath.basename(name)):
            sure.add(place)
        elif posixpath.splitext(name)[1].lower() not in OTHER_SUFFIXES:
            unsure.append(place)
    if unsure:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(LOOKS_AT_ONCE) as threads:
            looks = zip(unsure, threads.map(_looks_like_checkpoint, unsure), strict=True)
            sure.update(place for place, is_one in looks if is_one)
    return [(place, name) for place, name in listed if place in sure]


def open_file(url: str) -> Source:
    if folders.file_reader_for(urls.address(url)):
        raise Unreadable(f"{urls.shown(url)} is of a kind that is read only from a local disk")
    return access.open_file(url)
