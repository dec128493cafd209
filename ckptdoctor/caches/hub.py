"""A repository in the Hugging Face hub cache: `snapshots/` of links into `blobs/`."""

import functools
import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.caches import parts
from ckptdoctor.formats.graph import Reading
from ckptdoctor.model.library_records import Fault, Flaw, LibraryRecord
from ckptdoctor.model.source import File

LOADER = "huggingface_hub.hf_hub_download"
BLOB = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def _blobs(repository: str) -> Iterator[str]:
    return parts.files_under(os.path.join(repository, "blobs"))


def _files(repository: str) -> Iterator[str]:
    return parts.files_under(os.path.join(repository, "snapshots"))


def _matches_its_name(blob: str) -> bool:
    """A large file is named after its SHA-256, and a small one after its hash in git."""
    name = os.path.basename(blob)
    with File.open(blob) as file:
        digest = hashlib.sha256()
        if len(name) != 2 * digest.digest_size:
            digest = hashlib.sha1(b"blob %d\0" % file.size, usedforsecurity=False)
        for chunk in file.chunks():
            digest.update(chunk)
    return digest.hexdigest() == name


def is_as_published(path: str) -> bool:
    """Whether a snapshot's file links to a blob that matches its hash."""
    link = os.readlink(path) if os.path.islink(path) else ""
    blob = os.path.join(os.path.dirname(path), link)
    is_hashed = BLOB.fullmatch(os.path.basename(blob)) and os.path.isfile(blob)
    return bool(is_hashed) and _matches_its_name(blob)


def changed(repository: str) -> Iterator[str]:
    """Reads every blob. One that differs from its hash is named by a link to it, if it has one."""
    links = {os.path.realpath(path): path for path in _files(repository)}
    for blob in _blobs(repository):
        is_hashed = BLOB.fullmatch(os.path.basename(blob)) and os.path.isfile(blob)
        if is_hashed and not _matches_its_name(blob):
            yield parts.member_of(links.get(os.path.realpath(blob), blob), repository)


def _flaws(repository: str) -> Iterator[Flaw]:
    for path in (*_files(repository), *_blobs(repository)):
        member = parts.member_of(path, repository)
        if os.path.islink(path) and not os.path.exists(path):
            yield Flaw(Fault.LINK, member, f"it links to {os.readlink(path)}, which is gone")
        elif member.startswith("blobs/") and member.endswith(".incomplete"):
            yield Flaw(Fault.LEFTOVER, member, "a download that has not ended", is_needed=False)


def read(repository: str) -> Reading:
    record = LibraryRecord("repository in the hub cache", LOADER, tuple(_flaws(repository)))
    reading = parts.reading(repository, record, follow_links=False)
    return replace(reading, bad_checksums=functools.partial(changed, repository))
