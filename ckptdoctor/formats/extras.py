"""What a file holds besides its value. A conversion has to account for each of these."""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ckptdoctor.formats.zip_archive import Member
from ckptdoctor.model import tree
from ckptdoctor.model.source import Source
from ckptdoctor.runtime import wording

PADDING = b"\0\t\n\r "
LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")


class Extra(NamedTuple):
    name: str  # a member's path, a key path, or words
    size: int = 0
    member: Member | None = None  # its content, if an archive can take it along
    is_key: bool = False
    is_minor: bool = False  # it is no data of the user's, so it may go without a flag


Extras = Callable[[], Iterable[Extra]]
STAMP = Extra("the record of the versions that saved the file", is_minor=True)


def is_litter(name: str) -> bool:
    """Whether a file manager made a member of this name, for its own use."""
    last = posixpath.basename(name)
    is_attributes = last.startswith(tree.ATTRIBUTES_PREFIX)
    return is_attributes or last in LITTER


def from_member(name: str, member: Member) -> Extra:
    if is_litter(name):
        return Extra(name, member.size, is_minor=True)
    return Extra(name, member.size, member)


def from_bytes(content: Source, where: str) -> Iterator[Extra]:
    """Bytes that belong to nothing, unless they are only padding."""
    if any(chunk.strip(PADDING) for chunk in content.chunks()):
        yield Extra(f"{wording.count(content.size, 'byte')} {where}", content.size)


def after_value(source: Source, end: int) -> Extras:
    return lambda: from_bytes(source.slice(end), "after the first value")
