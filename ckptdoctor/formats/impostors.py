"""Files that stand where a checkpoint should be, and formats that are only named."""

import html
import re

from ckptdoctor.model.call import JOBLIB_LOAD
from ckptdoctor.model.facts import Facts, Format, ImpostorRecord, OtherRecord
from ckptdoctor.model.source import CHUNK, Source

LOOKED_AT = 1 << 16
OTHER_MAGICS = {
    b"GGUF": OtherRecord("GGUF model", "llama.cpp, or gguf.GGUFReader"),
    b"\x89HDF\r\n\x1a\n": OtherRecord("HDF5 file", "h5py.File, or keras.models.load_model"),
    b"ZF0x": OtherRecord("joblib file in the format of 0.9", JOBLIB_LOAD),
    b"\x04\x22\x4d\x18": OtherRecord("lz4 stream, which joblib can write", JOBLIB_LOAD),
}
ONNX = re.compile(rb"\x08[\x01-\x14](\x12.{1,2}[\w .:-]{3}|[\x3a\x42])", re.DOTALL)
# Wrappers that the standard library can't open.
SEALED = {
    b"7z\xbc\xaf": "7z",
    b"Rar!": "rar",
    b"\x28\xb5\x2f\xfd": "zstd",
}


def _first(pattern: str, text: str) -> str | None:
    found = re.search(pattern, text, re.IGNORECASE | re.DOTALL | re.MULTILINE)
    return " ".join(html.unescape(found[1]).split())[:200] if found else None


def _size(pattern: str, text: str) -> int | None:
    found = _first(pattern, text)
    return int(found) if found else None


def _of_text(text: str) -> ImpostorRecord | None:
    if text.startswith(("version https://git-lfs", "version https://hawser")):
        return ImpostorRecord("lfs", _first(r"^oid (\S+)", text), _size(r"^size (\d{1,20})", text))
    if re.match(r"[./\\\w-]*annex[/\\]objects[/\\]", text):
        return ImpostorRecord("annex", None, _size(r"-s(\d{1,20})-", text))
    if re.search(r"^outs:\s*\n\s*- ", text, re.MULTILINE) and re.search(r"\b(md5|hash): ", text):
        return ImpostorRecord(
            "dvc", _first(r"\bpath: (\S+)", text), _size(r"\bsize: (\d{1,20})", text)
        )
    if re.match(r"<\?xml|<Error>", text) and "<html" not in text.lower():
        return ImpostorRecord(
            "api", _first("<Message>(.*?)<", text) or _first("<Code>(.*?)<", text)
        )
    if re.match(r"<(!doctype|html|head|body|title|!--|\?xml|meta|script|h1)", text, re.IGNORECASE):
        return ImpostorRecord(
            "html", _first("<title[^>]*>(.*?)<", text) or _first("<h1[^>]*>(.*?)<", text)
        )
    if text[:1] == "{" and (
        said := _first(r'"(?:error|message|detail|error_summary)"\s*:\s*"(.*?)"', text)
    ):
        return ImpostorRecord("api", said)
    refusal = (
        r"not found|unauthorized|forbidden|access denied|invalid (username|credentials)"
        r"|restricted|redirecting"
    )
    if (
        len(text) < 400
        and text.isascii()
        and text.strip().isprintable()
        and re.search(refusal, text, re.IGNORECASE)
    ):
        return ImpostorRecord("api", text.strip())
    return None


def zeros_start(source: Source) -> int:
    """The offset from which every byte is zero."""
    end, step = source.size, 4096
    while end > 0:
        start = max(0, end - step)
        if kept := len(source.read(start, end - start).rstrip(b"\0")):
            return start + kept
        end, step = start, min(4 * step, CHUNK)
    return 0


def _text(source: Source) -> str:
    return source.read(0, LOOKED_AT).decode("utf-8-sig", "replace").lstrip()


def other_format(head: bytes) -> OtherRecord | None:
    for magic, other in OTHER_MAGICS.items():
        if head.startswith(magic):
            return other
    return OtherRecord("ONNX model", "onnx.load, or onnxruntime") if ONNX.match(head) else None


def recognise(source: Source, head: bytes) -> Facts | None:
    """The facts of a file that is surely no checkpoint of a format that is read."""
    if other := other_format(head):
        return Facts(Format.OTHER, source.size, other)
    if not head:
        record: ImpostorRecord | None = ImpostorRecord("empty")
    elif not head.strip(b"\0"):
        record = ImpostorRecord("zeros")
    elif head[:4] in SEALED:
        record = ImpostorRecord("bundle", f"a {SEALED[head[:4]]} archive")
    else:
        record = None if head[0] == 0x80 else _of_text(_text(source))
    return Facts(Format.NONE, source.size, record) if record else None


def unrecognised(source: Source, head: bytes) -> Facts:
    line = _text(source)[:60].partition("\n")[0].strip()
    if line.isprintable() and "\ufffd" not in line:
        return Facts(Format.NONE, source.size, ImpostorRecord("text", line))
    return Facts(Format.NONE, source.size, ImpostorRecord("unknown", head[:8].hex(" ")))
