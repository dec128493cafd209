"""A repository in the Hugging Face hub cache: `snapshots/` of links into `blobs/`.

Where links can't be made, as on Windows, a snapshot holds the files themselves.
"""

import functools
import hashlib
import os
from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.formats import small_files
from ckptdoctor.formats.graph import Reading
from ckptdoctor.libraries.huggingface_hub import BLOB
from ckptdoctor.model import tree
from ckptdoctor.model.library_records import Flaw, FlawKind, LibraryRecord, TrialLoad
from ckptdoctor.model.source import File

LOADER = "huggingface_hub.hf_hub_download"
_listing = functools.lru_cache(maxsize=1)(small_files.json_object)


def _files_in(repository: str, folder: str) -> Iterator[str]:
    files = tree.files_under(os.path.join(repository, folder))
    return (f for f in files if not os.path.basename(f).startswith(tree.ATTRIBUTES_PREFIX))


def _blobs(repository: str) -> Iterator[str]:
    return _files_in(repository, "blobs")


def _files(repository: str) -> Iterator[str]:
    return _files_in(repository, "snapshots")


def _has_hash(path: str, expected: str) -> bool:
    """A large file is known by its SHA-256, and a small one by its hash in git."""
    with File.open(path) as file:
        digest = hashlib.sha256()
        if len(expected) != 2 * digest.digest_size:
            digest = hashlib.sha1(b"blob %d\0" % file.size, usedforsecurity=False)
        for chunk in file.chunks():
            digest.update(chunk)
    return digest.hexdigest() == expected


def _listed_hash(repository: str, commit: str, name: str, size: int) -> str | None:
    """From the listing that newer releases keep. Source: `_tree_cache.py` of huggingface_hub.

    A file of another size is cut, which shows without a hash, or was converted.
    """
    with small_files.Flaws().noting(commit):
        row = _listing(os.path.join(repository, "trees", f"{commit}.json"))["files"][name]
        digest: str = row.get("lfs_sha256") or row["blob_id"]
        if row["size"] == size and BLOB.fullmatch(digest):
            return digest
    return None


def published_hash(repository: str, path: str) -> str | None:
    """Of a blob or a snapshot's file: from the name of the blob, or from the commit's listing."""
    folder, _, rest = small_files.member_of(path, repository).partition("/")
    if os.path.islink(path) or folder == "blobs":
        blob = os.path.basename(path if folder == "blobs" else os.readlink(path))
        return blob if BLOB.fullmatch(blob) else None
    commit, _, name = rest.partition("/")
    return _listed_hash(repository, commit, name, os.path.getsize(path))


def is_as_published(repository: str, path: str) -> bool | None:
    """None if the cache has no hash for the file."""
    expected = published_hash(repository, path) if os.path.isfile(path) else None
    return None if expected is None else _has_hash(path, expected)


def changed(repository: str) -> Iterator[str]:
    """Reads every file that has a hash. A blob is named by a link to it, if it has one."""
    files = list(_files(repository))
    links = {os.path.realpath(path): path for path in files if os.path.islink(path)}
    for path in (*_blobs(repository), *(path for path in files if not os.path.islink(path))):
        if is_as_published(repository, path) is False:
            yield small_files.member_of(links.get(os.path.realpath(path), path), repository)


def _flaws(repository: str) -> Iterator[Flaw]:
    for path in (*_files(repository), *_blobs(repository)):
        member = small_files.member_of(path, repository)
        if os.path.islink(path) and not os.path.exists(path):
            yield Flaw(FlawKind.LINK, member, f"it links to {os.readlink(path)}, which is gone")
        elif member.startswith("blobs/") and member.endswith(".incomplete"):
            yield Flaw(FlawKind.LEFTOVER, member, "a download that has not ended", is_needed=False)


def read(repository: str) -> Reading:
    record = LibraryRecord(
        "repository in the hub cache", LOADER, tuple(_flaws(repository)), trial=TrialLoad()
    )
    reading = small_files.reading(repository, record, follow_links=False)
    return replace(reading, bad_checksums=functools.partial(changed, repository))


def with_blob(repository: str, path: str) -> list[str]:
    """A damaged file of a snapshot, its blob, the shared store's copy, and the other links."""
    real = os.path.realpath(path)
    if not os.path.exists(path):
        return [path]
    found = [each for each in tree.files_under(repository) if os.path.realpath(each) == real]
    store = os.path.join(os.path.dirname(os.path.abspath(repository)), "blobs")
    if tree.is_within(real, os.path.realpath(store)):
        found.append(os.path.join(store, os.path.relpath(real, os.path.realpath(store))))
    return found
