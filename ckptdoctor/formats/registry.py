"""What a format's module declares, and the lookup of those declarations."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ckptdoctor.formats.graph import Reading, Storage
from ckptdoctor.formats.zip_archive import Directory
from ckptdoctor.model import plugins
from ckptdoctor.model.facts import Facts
from ckptdoctor.model.fixes import Container
from ckptdoctor.model.source import Source
from ckptdoctor.pickles.nodes import Pickle
from ckptdoctor.pickles.window import BrokenPickle

ReadPart = Callable[[Source], Facts]  # reads a file that lies inside the one at hand


class Writer(NamedTuple):
    container: Container
    description: str  # as in "the container becomes ..."
    # Puts a file together from a pickle and its storages. None: the format holds no pickle.
    write: Callable[[Source, Mapping[str, Storage]], Source] | None


@dataclass(frozen=True)
class FileFormat:
    """Set at most one of the `read_*` functions. It returns None for a file of another format."""

    name: str  # as in `Facts.format`
    title: str  # in a report
    loaders: tuple[str, ...]  # the calls that take it, its own first
    # As in "this is ...". With a phrase, any other call gets the finding `wrong-loader`.
    phrase: str | None = None
    # Whether a file in a folder is worth a reading by its first bytes, whatever its name.
    is_announced_by: Callable[[bytes], bool] = lambda head: False
    # It gets the file, its first bytes, and a reader for nested files.
    read_file: Callable[[Source, bytes, ReadPart], Reading | None] | None = None
    read_zip: Callable[[Source, Directory, ReadPart], Reading | None] | None = None
    # It gets the members, the file's size, and whether the tar is cut short.
    read_tar: Callable[[Mapping[str, Source], int, bool], Reading | None] | None = None
    read_pickle: Callable[[Source, Pickle | BrokenPickle], Reading | None] | None = None
    is_general: bool = False  # others are special cases of it, so it is tried last
    is_bundle: bool = False  # it is meant for its own loader, whatever its suffix
    writers: tuple[Writer, ...] = ()
    # For a format that isn't torch's: a file so named is meant for its loader, whatever it holds.
    suffix: str | None = None


@functools.cache
def formats() -> dict[str, FileFormat]:
    """By name, in the order in which they are tried."""
    found = sorted(plugins.declared(FileFormat), key=lambda known: known.is_general)
    return {known.name: known for known in found}


def format_named_by(name: str) -> FileFormat | None:
    """The format whose own suffix a file's name has."""
    name = name.lower()
    return next((f for f in formats().values() if f.suffix and name.endswith(f.suffix)), None)


def writer_for(container: Container) -> Writer:
    writers = (writer for known in formats().values() for writer in known.writers)
    return next(writer for writer in writers if writer.container is container)
