"""A torch archive that was unpacked into a folder."""

import functools
import os
from collections.abc import Collection
from dataclasses import replace

from ckptdoctor.formats import detect
from ckptdoctor.formats.graph import Reading
from ckptdoctor.formats.layouts import FolderLayout
from ckptdoctor.formats.zip_archive import Member
from ckptdoctor.model import tree
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.source import OpenFiles


def _matches(folder: str, names: Collection[str]) -> bool:
    return "data.pkl" in names and any(name in names for name in ("version", ".data", "byteorder"))


def read(folder: str) -> Reading:
    members, files = {}, OpenFiles()
    for inner in tree.walk(folder, follow_links=True):
        if inner.error:
            raise inner.unreadable()
        for entry in inner.files:
            try:
                size = entry.stat().st_size
            except OSError as error:
                raise Unreadable(f"can't read {entry.path}: {error.strerror}") from error
            name = os.path.join(inner.relative, entry.name).replace(os.sep, "/")
            members[name] = Member(size, functools.partial(files.open, entry.path))
    return replace(detect.read_unpacked(members), close=files.close)


LAYOUT = FolderLayout(_matches, read)
