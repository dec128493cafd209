"""The one edit of an ONNX model: the number that says its IR version."""

from collections.abc import Collection
from dataclasses import dataclass

from ckptdoctor.libraries.common.folder_edits import FolderEdits
from ckptdoctor.libraries.onnxruntime import protobuf
from ckptdoctor.libraries.onnxruntime.read import IR_VERSION_FIELD
from ckptdoctor.libraries.onnxruntime.schema import SCHEMA
from ckptdoctor.model.assembly import Joined
from ckptdoctor.model.fixes import LibraryFix
from ckptdoctor.model.source import File


@dataclass(frozen=True)
class LowerIrVersion(LibraryFix):
    version: int  # below 128, so it takes one byte


def apply(edits: FolderEdits, fixes: Collection[LowerIrVersion]) -> None:
    """The output is the input's bytes before the number, the new number, and those after it."""
    new = min(fix.version for fix in fixes)
    file = File.open(edits.path)
    reader = protobuf.Reader(file, SCHEMA)
    for number, wire_type, offset, value in reader.fields():
        if (number, wire_type) == (IR_VERSION_FIELD, protobuf.VARINT):  # the last one counts
            start, end, old = offset, reader.position, value
    edits.contents[""] = Joined([file.slice(0, start), bytes([new]), file.slice(end)])
    edits.changes.append(f"the IR version {old} becomes {new}; every other byte stays")
