"""Edits of what datasets wrote. The rows keep their Arrow types and bytes."""

import bisect
import contextlib
import functools
import hashlib
import itertools
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from ckptdoctor.caches import arrow_files, datasets, features, parts
from ckptdoctor.conversion.libraries.draft import Draft
from ckptdoctor.model import wording
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.library_records import Edit

Respell = Callable[[Any], Any]
Entries = list[tuple[str, dict[str, Any]]]  # a file's path, and its entry in `state.json`
SELECTED = "selected-rows.arrow"
ROWS_IN_BATCH = 1000


def respelling(edits: Collection[Edit]) -> Respell:
    def respell(root: Any) -> Any:
        root = features.with_plain_structs(root) if Edit.SPELL_STRUCTS in edits else root
        return features.with_old_lists(root) if Edit.SPELL_LISTS in edits else root

    return respell


def _respelled(schema: Any, respell: Respell) -> Any:
    described, metadata = arrow_files.features(schema), arrow_files.metadata(schema)
    if not described or respell(described) == described:
        return schema
    metadata["info"]["features"] = respell(described)
    return schema.with_metadata(schema.metadata | {arrow_files.METADATA_KEY: json.dumps(metadata)})


def _write(output: str, schema: Any, batches: Iterable[Any]) -> None:
    with open(output, "xb") as file, arrow_files.arrow().ipc.new_stream(file, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _copy_with(path: str, schema: Any, output: str) -> None:
    with arrow_files.mapped(path) as source:
        _write(output, schema, arrow_files.arrow().ipc.open_stream(source))


def rewrite_descriptions(draft: Draft, edits: Collection[Edit]) -> None:
    respell, changed = respelling(edits), []
    for member in draft.members:
        path = draft.source(member)
        if os.path.basename(path) == datasets.INFO:
            info = draft.edit_json(member)
            if (described := info.get("features")) and respell(described) != described:
                info["features"] = respell(described)
                changed.append(member)
            splits = info.get("splits") or {} if Edit.DROP_INPUT_SHARDS in edits else {}
            for split in splits.values() if isinstance(splits, dict) else splits:
                if split.pop("original_shard_lengths", None) is not None:
                    what = f"the counts of rows by input file are left out for {split['name']}"
                    draft.changes.append(f"{member}: {what}")
        elif path.endswith(".arrow"):
            stream = arrow_files.scan(path)
            if (schema := _respelled(stream.schema, respell)) is not stream.schema:
                if not stream.is_closed:  # a new end marker would hide that
                    raise Refusal(f"{path} may be cut short, as it has no end marker")
                draft.writers[member] = functools.partial(_copy_with, path, schema)
                changed.append(member or os.path.basename(path))
    if changed:
        draft.changes.append(f"the column types are respelled in {wording.some(changed)}")


def _entries(draft: Draft, state: str, key: str) -> Entries:
    listed = parts.json_object(draft.source(draft.existing(state))).get(key) or ()
    return [(draft.existing(os.path.dirname(state), entry["filename"]), entry) for entry in listed]


def reset_format(draft: Draft, state: str) -> None:
    content = draft.edit_json(state)
    columns = arrow_files.scan(draft.source(_entries(draft, state, datasets.DATA)[0][0])).schema
    named = content["_format_columns"]
    kept = [
        name for name in ([named] if isinstance(named, str) else named) if name in columns.names
    ]
    content["_format_columns"] = kept or None
    draft.changes.append(f"{state}: the format shows {wording.some(kept) or 'all columns'}")


def _batches(entries: Entries, files: contextlib.ExitStack) -> Iterator[Any]:
    for path, entry in entries:
        source = files.enter_context(arrow_files.mapped(path))
        table = arrow_files.arrow().ipc.open_stream(source).read_all()
        rows = datasets.slice_of(entry, table.num_rows)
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


def _write_selection(data: Entries, indices: Entries, schema: Any, output: str) -> None:
    with contextlib.ExitStack() as files:
        batches = list(_batches(data, files))
        _write(output, schema, _taken(batches, _batches(indices, files)) if indices else batches)


def apply_selection(draft: Draft, state: str, respell: Respell) -> None:
    data, indices = (_entries(draft, state, key) for key in (datasets.DATA, datasets.INDICES))
    for member, _ in data + indices:
        draft.writers.pop(member, None)
    data, indices = ([(draft.source(m), entry) for m, entry in each] for each in (data, indices))
    schema = _respelled(arrow_files.scan(data[0][0]).schema, respell)
    writer = functools.partial(_write_selection, data, indices, schema)
    draft.add(os.path.join(os.path.dirname(state), SELECTED), writer)
    content = draft.edit_json(state)
    content |= {datasets.DATA: [{"filename": SELECTED}], datasets.INDICES: []}
    if "_inplace_history" in content:
        content["_inplace_history"] = [{"transforms": []}]
    # A `map` over the wrong rows may have been cached under the old fingerprint.
    fingerprint = hashlib.sha256(f"{content['_fingerprint']} {SELECTED}".encode())
    content["_fingerprint"] = fingerprint.hexdigest()[:16]
    draft.changes.append(f"{state}: only the selected rows are stored, in their order")
