"""ONNX models, which onnxruntime loads."""

import re
from typing import cast

from ckptdoctor.formats.graph import Reading
from ckptdoctor.formats.registry import FileFormat, ReadPart
from ckptdoctor.model.call import Loader
from ckptdoctor.model.plugins import Library
from ckptdoctor.model.source import Source

LIBRARY = Library("onnxruntime", __name__)
LOAD = Loader("onnxruntime.InferenceSession", aliases=("onnxruntime",))
_LENGTH = rb"[\x80-\xff]{0,5}[\x00-\x7f]"
# ONNX has no magic. A model usually starts with its IR version, a few words on its writer, and
# then the graph, its first node, and that node's first input or output.
_USUAL_START = (
    rb"(?s)\x08[\x01-\x7f]([\x12\x1a\x22\x28\x32].{0,400}?)?"
    rb"\x3a" + _LENGTH + rb"\x0a" + _LENGTH + rb"[\x0a\x12]"
)
# The tags of the IR version, the writer's name, the graph and an opset.
_FIRST_BYTES = (b"\x08", b"\x12", b"\x3a", b"\x42")


def _has_usual_start(head: bytes) -> bool:
    return head.startswith(b"\x08") and re.match(_USUAL_START, head) is not None


def _read(source: Source, head: bytes, read_part: ReadPart) -> Reading | None:
    if not head.startswith(_FIRST_BYTES):
        return None
    reader = LIBRARY.submodule("read")
    if _has_usual_start(head) or reader.has_fields_of_a_model(source):
        return cast(Reading, reader.read(source))
    return None


FORMAT = FileFormat(
    "onnx",
    "ONNX model",
    (LOAD.name,),
    is_announced_by=_has_usual_start,
    read_file=_read,
    suffix=".onnx",
)
