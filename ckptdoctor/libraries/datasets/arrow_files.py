"""Arrow IPC streams, as datasets writes them: a schema, batches of rows, and an end marker."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from ckptdoctor.formats import small_files
from ckptdoctor.formats.small_files import FlawError
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.library_records import FlawKind
from ckptdoctor.model.source import File

CONTINUATION = b"\xff\xff\xff\xff"
END_MARKER = CONTINUATION + bytes(4)
RANDOM_ACCESS_MAGIC = b"ARROW1"
METADATA_KEY = b"huggingface"
PICKLED_TYPE = b"arrow.py_extension_type"


class ArrowStream(NamedTuple):
    schema: Any
    rows: int
    is_closed: bool  # the end marker follows the last batch


def arrow() -> Any:
    pyarrow = small_files.extra("pyarrow", "arrow")
    # Without this switch, reading a schema can unpickle a column's type (CVE-2023-47248).
    pickled = getattr(pyarrow, "PyExtensionType", None)
    if pickled is not None and not hasattr(pickled, "set_auto_load"):
        raise FlawError(FlawKind.EXTRA, "pyarrow>=14.0.1, from ckptdoctor[arrow]")
    return pyarrow


@contextlib.contextmanager
def mapped(path: str) -> Iterator[Any]:
    """Batches of a mapped file cost no memory, and no time until their values are used."""
    try:
        file = arrow().memory_map(path)
    except (OSError, UnicodeError) as error:
        raise Unreadable(f"can't map {path}: {error}") from error
    with file:
        yield file


def scan(path: str) -> ArrowStream:
    small_files.require(path)
    pyarrow = arrow()
    with File.open(path) as file, mapped(path) as source:
        if not CONTINUATION.startswith(file.read(0, len(CONTINUATION))):
            raise FlawError(FlawKind.CORRUPT, "it doesn't start as an Arrow stream does")
        rows = 0
        try:
            reader = pyarrow.ipc.open_stream(source)
            end = source.tell()
            for batch in reader:
                batch.validate()
                rows, end = rows + batch.num_rows, source.tell()
        except (pyarrow.ArrowException, OSError) as error:
            has_end = file.read(file.size - len(END_MARKER)) == END_MARKER
            what = f"after {rows:,} rows, {error}"
            raise FlawError(FlawKind.CORRUPT if has_end else FlawKind.CUT, what) from None
        return ArrowStream(reader.schema, rows, file.read(end, len(END_MARKER)) == END_MARKER)


def whole(path: str, expected_rows: int | None = None) -> ArrowStream:
    """Where the count of rows is on record, it decides; elsewhere the end marker does."""
    stream = scan(path)
    if expected_rows is not None and stream.rows < expected_rows:
        what = f"it holds {stream.rows:,} of {expected_rows:,} rows"
        raise FlawError(FlawKind.CUT_SILENTLY, what)
    if expected_rows is None and not stream.is_closed:
        what = f"it stops after {stream.rows:,} rows, without an end marker"
        raise FlawError(FlawKind.CUT_SILENTLY, what)
    return stream


def metadata(schema: Any) -> Any:
    """What datasets keeps in the schema: `info.features`, and perhaps a fingerprint."""
    return json.loads((schema.metadata or {}).get(METADATA_KEY, b"{}"))


def features(schema: Any) -> Any:
    return (metadata(schema).get("info") or {}).get("features")


def has_pickled_type(field: Any) -> bool:
    kind = field.type
    name = (field.metadata or {}).get(b"ARROW:extension:name")
    if PICKLED_TYPE in (name, getattr(kind, "extension_name", "").encode()):
        return True
    return any(has_pickled_type(kind.field(n)) for n in range(kind.num_fields))
