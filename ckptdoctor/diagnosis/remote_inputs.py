"""Which of the files under a URL are judged, and how one is opened."""

import os
import posixpath
import re

from ckptdoctor.diagnosis import file_names
from ckptdoctor.diagnosis.entries import Entry, Found, PassedOver
from ckptdoctor.formats import detect, layouts
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.source import Source
from ckptdoctor.model.tree import ATTRIBUTES_PREFIX
from ckptdoctor.remote import access, urls
from ckptdoctor.remote.failures import IsPrefix

# Looking into a file costs a request, so files that these suffixes explain are passed over.
OTHER_SUFFIXES = frozenset((
    ".arrow", ".bak", ".bmp", ".cfg", ".csv", ".flac", ".gif", ".h5", ".html", ".ipynb",
    ".jpeg", ".jpg", ".json", ".jsonl", ".lock", ".log", ".md", ".mp3", ".mp4", ".msgpack", ".npy",
    ".npz", ".ogg", ".parquet", ".pdf", ".png", ".py", ".sh", ".svg", ".tfrecord", ".tif",
    ".tiff", ".toml", ".tsv", ".txt", ".wav", ".webp", ".xml", ".yaml", ".yml",
))  # fmt: skip
LOOKS_AT_ONCE = 16


def _looks_like_checkpoint(url: str) -> bool:
    try:
        return detect.looks_like_checkpoint(access.open_file(url).read(0, detect.HEAD))
    except Unreadable:
        return True  # so that it is reported, and not silently left out


def _entry(url: str, name: str) -> Entry:
    # A key may hold anything. `..` counts as hidden, and no step may name a root or a drive.
    steps = (re.sub(r"[\\:]", "_", step) for step in name.split("/"))
    return Entry(url, os.path.join(*steps))


def _sorted_out(listed: list[tuple[str, str]]) -> Found:
    sure, unsure, reasons = set(), [], {}
    for place, name in listed:
        steps = name.split("/")
        last = steps[-1]
        if any(step in file_names.PACKAGE_FOLDERS for step in steps):
            continue
        if hidden := next(filter(None, map(file_names.why_hidden, steps)), None):
            is_model = file_names.may_be_model(last) and not last.startswith(ATTRIBUTES_PREFIX)
            reasons[place] = hidden if is_model else None
        elif file_names.is_checkpoint(last):
            sure.add(place)
        elif posixpath.splitext(last)[1].lower() not in OTHER_SUFFIXES:
            unsure.append(place)
            reasons[place] = file_names.why_not_read(last)
        elif last.endswith((".npy", ".npz")) or layouts.reader_by_name(last):
            reasons[place] = "under a URL, a file of this kind is passed over"
        else:
            reasons[place] = file_names.why_not_read(last)
    if unsure:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(LOOKS_AT_ONCE) as threads:
            looks = zip(unsure, threads.map(_looks_like_checkpoint, unsure), strict=True)
            sure.update(place for place, is_one in looks if is_one)
    found = Found([_entry(place, name) for place, name in listed if place in sure])
    for place, reason in reasons.items():
        if reason and place not in sure:
            found.passed_over.append(PassedOver(urls.shown(place), reason))
    return found


def under(url: str) -> Found:
    """The file that a URL names, or the checkpoints under it if it is a prefix."""
    try:
        listed = access.listing(url)
    except Unreadable:  # reading it gives the reason
        return Found()
    if listed is None:
        return Found([Entry(url, urls.address(url).rpartition("/")[2])])
    return _sorted_out(listed)


def open_file(url: str) -> Source:
    if layouts.reader_by_name(urls.address(url).rpartition("/")[2]):
        raise Unreadable(f"{urls.shown(url)} is of a kind that is read only from a local disk")
    try:
        return access.open_file(url)
    except IsPrefix:
        if _sorted_out(access.listing(url) or []).entries:
            raise Unreadable(f"{urls.shown(url)} could not be listed; try again") from None
        raise Unreadable(f"there is no checkpoint in {urls.shown(url)}") from None
