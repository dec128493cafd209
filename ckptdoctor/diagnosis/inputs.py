"""Opens a path or URL with the reader that suits it."""

import contextlib
import os
from collections.abc import Iterator

from ckptdoctor.formats import detect, layouts, shard_sets
from ckptdoctor.formats.graph import Reading
from ckptdoctor.model import naming, tree
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.library_records import LibraryRecord
from ckptdoctor.model.source import File, Source
from ckptdoctor.pickles import machine
from ckptdoctor.remote import urls


def _read_folder(path: str) -> Reading:
    names = tree.names_in(path)
    if naming.JOURNAL in names:
        raise Unreadable(
            f"a change of {path} is under way or was interrupted; "
            "the next `convert`, `repair` or `cache --fix` of it puts it back first"
        )
    layout = layouts.layout_of(path, names)
    if layout is None:
        raise Unreadable(f"there is no checkpoint in {path}")
    return layout.read(path)


def _read_file(path: str, file: File) -> Reading:
    if read := layouts.file_reader_for(path):
        return read(path)
    reading = detect.read(file)
    if isinstance(record := reading.facts.record, LibraryRecord) and not reading.facts.wrappers:
        return reading.with_facts(record=record.found_at(path))
    return reading


@contextlib.contextmanager
def opened(path: str) -> Iterator[tuple[Reading, Source | None]]:
    """What a path holds, and its bytes unless it is a folder. Raises Unreadable."""
    if urls.is_url(path):
        from ckptdoctor.diagnosis import remote_inputs

        source = remote_inputs.open_file(path)
        yield detect.read(source), source
        machine.forget(source)
    elif os.path.isdir(path):
        reading = _read_folder(path)
        try:
            yield reading, None
        finally:
            if reading.close:
                reading.close()
    elif shard_sets.is_absent_shard(path):
        yield shard_sets.read_absent_shard(path), None
    else:
        with File.open(path) as file:
            yield _read_file(path, file), file
            machine.forget(file)
