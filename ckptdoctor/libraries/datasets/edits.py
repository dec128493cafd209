"""Edits of what datasets wrote. The rows keep their Arrow types and bytes."""

import bisect
import contextlib
import functools
import hashlib
import io
import itertools
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any

from ckptdoctor.formats import small_files
from ckptdoctor.libraries.common.folder_edits import FolderEdits
from ckptdoctor.libraries.datasets import INFO, STATE, arrow_files, features, read
from ckptdoctor.model.assembly import Streamed
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.fixes import LibraryFix
from ckptdoctor.runtime import wording

Respell = Callable[[Any], Any]
Entries = list[tuple[str, dict[str, Any]]]  # a file's path, and its entry in `state.json`
SELECTED = "selected-rows.arrow"
ROWS_IN_BATCH = 1000


class Edit(Enum):
    SPELL_LISTS = "spell lists"  # `List` as `Sequence` or `[...]`, and every length written out
    SPELL_STRUCTS = "spell structs"  # a `Sequence` of a dict as a dict of `Sequence`s
    DROP_INPUT_SHARDS = "drop input shards"  # a count of rows by input file, which no load uses
    RESET_FORMAT = "reset format"
    APPLY_SELECTION = "apply selection"


@dataclass(frozen=True)
class DatasetFix(LibraryFix):
    edit: Edit
    member: str = ""


def _respelling(kinds: Collection[Edit]) -> Respell:
    def respell(root: Any) -> Any:
        root = features.with_plain_structs(root) if Edit.SPELL_STRUCTS in kinds else root
        return features.with_old_lists(root) if Edit.SPELL_LISTS in kinds else root

    return respell


def _respelled(schema: Any, respell: Respell) -> Any:
    described, metadata = arrow_files.features(schema), arrow_files.metadata(schema)
    if not described or respell(described) == described:
        return schema
    metadata["info"]["features"] = respell(described)
    return schema.with_metadata(schema.metadata | {arrow_files.METADATA_KEY: json.dumps(metadata)})


def _stream(schema: Any, batches: Iterable[Any]) -> Iterator[bytes]:
    """The bytes of an Arrow stream, batch by batch."""
    sink = io.BytesIO()
    with arrow_files.arrow().ipc.new_stream(sink, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
            yield sink.getvalue()
            sink.seek(0)
            sink.truncate()
    yield sink.getvalue()


def _copy_with(path: str, schema: Any) -> Iterator[bytes]:
    with arrow_files.mapped(path) as source:
        yield from _stream(schema, arrow_files.arrow().ipc.open_stream(source))


def _checked(path: str, chunks: Callable[[], Iterator[bytes]]) -> Streamed:
    """A fault that shows only when the rows are read refuses the conversion."""

    def guarded() -> Iterator[bytes]:
        try:
            yield from chunks()
        except (small_files.FlawError, arrow_files.arrow().ArrowException) as error:
            raise Refusal(f"{path} can't be converted: {error}") from None

    return Streamed(os.path.getsize(path), guarded)


def _rewrite_descriptions(edits: FolderEdits, kinds: Collection[Edit]) -> None:
    respell, changed = _respelling(kinds), []
    for member in edits.members:
        path = edits.source(member)
        if os.path.basename(path) == INFO:
            info = edits.edit_json(member)
            if (described := info.get("features")) and respell(described) != described:
                info["features"] = respell(described)
                changed.append(member)
            splits = info.get("splits") or {} if Edit.DROP_INPUT_SHARDS in kinds else {}
            for split in splits.values() if isinstance(splits, dict) else splits:
                if split.pop("original_shard_lengths", None) is not None:
                    what = f"the counts of rows by input file are left out for {split['name']}"
                    edits.changes.append(f"{member}: {what}")
        elif path.endswith(".arrow"):
            stream = arrow_files.scan(path)
            if (schema := _respelled(stream.schema, respell)) is not stream.schema:
                if not stream.is_closed:  # a new end marker would hide that
                    raise Refusal(f"{path} may be cut short, as it has no end marker")
                chunks = functools.partial(_copy_with, path, schema)
                edits.contents[member] = _checked(path, chunks)
                changed.append(member or os.path.basename(path))
    if changed:
        edits.changes.append(f"the column types are respelled in {wording.some(changed)}")


def _entries(edits: FolderEdits, state: str, key: str) -> Entries:
    listed = small_files.json_object(edits.source(edits.existing(state))).get(key) or ()
    return [(edits.existing(os.path.dirname(state), entry["filename"]), entry) for entry in listed]


def _reset_format(edits: FolderEdits, state: str) -> None:
    content = edits.edit_json(state)
    columns = arrow_files.scan(edits.source(_entries(edits, state, read.DATA)[0][0])).schema
    named = content["_format_columns"]
    kept = [
        name for name in ([named] if isinstance(named, str) else named) if name in columns.names
    ]
    content["_format_columns"] = kept or None
    edits.changes.append(f"{state}: the format shows {wording.some(kept) or 'all columns'}")


def _batches(entries: Entries, files: contextlib.ExitStack) -> Iterator[Any]:
    for path, entry in entries:
        source = files.enter_context(arrow_files.mapped(path))
        table = arrow_files.arrow().ipc.open_stream(source).read_all()
        rows = read.slice_of(entry, table.num_rows)
        yield from (b for b in table.slice(rows.start, len(rows)).to_batches() if b.num_rows)


def _taken(batches: list[Any], indices: Iterable[Any]) -> Iterator[Any]:
    """Row by row, because pyarrow's `take` would first join all batches in memory."""
    starts = list(itertools.accumulate((batch.num_rows for batch in batches), initial=0))
    for listed in indices:
        for offset in range(0, listed.num_rows, ROWS_IN_BATCH):
            rows = []
            for index in listed.column(0).slice(offset, ROWS_IN_BATCH).to_pylist():
                if type(index) is not int or not 0 <= index < starts[-1]:
                    raise Refusal(f"the index {index} is none of the {starts[-1]:,} stored rows")
                number = bisect.bisect_right(starts, index) - 1
                rows.append(batches[number].slice(index - starts[number], 1))
            yield from arrow_files.arrow().Table.from_batches(rows).combine_chunks().to_batches()


def _selection(data: Entries, indices: Entries, schema: Any) -> Iterator[bytes]:
    with contextlib.ExitStack() as files:
        batches = list(_batches(data, files))
        selected = _taken(batches, _batches(indices, files)) if indices else batches
        yield from _stream(schema, selected)


def _apply_selection(edits: FolderEdits, state: str, respell: Respell) -> None:
    data, indices = (_entries(edits, state, key) for key in (read.DATA, read.INDICES))
    for member, _ in data + indices:
        edits.contents.pop(
            member, None
        )  # they stay as they are, with the rows that are not selected
    data, indices = ([(edits.source(m), entry) for m, entry in each] for each in (data, indices))
    schema = _respelled(arrow_files.scan(data[0][0]).schema, respell)
    rows = _checked(data[0][0], functools.partial(_selection, data, indices, schema))
    edits.add(os.path.join(os.path.dirname(state), SELECTED), rows)
    content = edits.edit_json(state)
    content |= {read.DATA: [{"filename": SELECTED}], read.INDICES: []}
    if "_inplace_history" in content:
        content["_inplace_history"] = [{"transforms": []}]
    # A `map` over the wrong rows may have been cached under the old fingerprint.
    fingerprint = hashlib.sha256(f"{content['_fingerprint']} {SELECTED}".encode())
    content["_fingerprint"] = fingerprint.hexdigest()[:16]
    edits.changes.append(f"{state}: it now names {SELECTED}, which holds the selected rows")


def apply(edits: FolderEdits, fixes: Collection[DatasetFix]) -> None:
    kinds = {fix.edit for fix in fixes}
    if kinds & {Edit.SPELL_LISTS, Edit.SPELL_STRUCTS, Edit.DROP_INPUT_SHARDS}:
        _rewrite_descriptions(edits, kinds)
    for fix in fixes:
        state = os.path.join(fix.member, STATE)
        if fix.edit is Edit.RESET_FORMAT:
            _reset_format(edits, state)
        elif fix.edit is Edit.APPLY_SELECTION:
            _apply_selection(edits, state, _respelling(kinds))
