"""GGUF models, as llama.cpp reads them. Only damage and missing splits are looked for."""

from typing import cast

from ckptdoctor.formats.graph import Reading
from ckptdoctor.formats.registry import FileFormat, ReadPart
from ckptdoctor.model.plugins import Library
from ckptdoctor.model.source import Source

LIBRARY = Library("gguf", __name__)
MAGIC, LOADER = b"GGUF", "llama.cpp"


def _read(source: Source, head: bytes, read_part: ReadPart) -> Reading | None:
    if not head.startswith(MAGIC):
        return None
    return cast(Reading, LIBRARY.submodule("read").read(source))


FORMAT = FileFormat(
    "gguf",
    "GGUF model",
    (LOADER,),
    is_announced_by=lambda head: head.startswith(MAGIC),
    read_file=_read,
    suffix=".gguf",
)
