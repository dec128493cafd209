"""A torch archive that was unpacked into a folder."""

import functools
import os
from collections.abc import Collection

from ckptdoctor.formats import detect
from ckptdoctor.formats.graph import Reading
from ckptdoctor.formats.zip_archive import Member
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.source import File


def matches(names: Collection[str]) -> bool:
    return "data.pkl" in names and any(name in names for name in ("version", ".data", "byteorder"))


def read(folder: str) -> Reading:
    members = {}
    for parent, folders, names in os.walk(folder):
        folders.sort()
        for path in (os.path.join(parent, name) for name in sorted(names)):
            try:
                member = Member(os.path.getsize(path), functools.partial(File.open, path))
            except OSError as error:
                raise Unreadable(f"can't read {path}: {error.strerror}") from error
            members[os.path.relpath(path, folder).replace(os.sep, "/")] = member
    return detect.read_unpacked(members)
