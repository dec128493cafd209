"""Files that stand where a checkpoint should be, and formats that are only named."""

import html
import re
from dataclasses import dataclass
from typing import NamedTuple

from ckptdoctor.model import plugins
from ckptdoctor.model.facts import Facts, Format, OtherRecord, Record
from ckptdoctor.model.source import CHUNK, Source

LOOKED_AT = 1 << 16


@dataclass(frozen=True)
class NotCheckpointRecord(Record):
    """Something that stands where a checkpoint should be."""

    kind: str  # lfs, annex, dvc, html, api, empty, zeros, bundle, text or unknown
    detail: str | None = None
    expected_size: int | None = None


class UnreadFormat(NamedTuple):
    """A format that is known by its first bytes, and is not read."""

    magic: bytes
    record: OtherRecord


HDF5 = UnreadFormat(
    b"\x89HDF\r\n\x1a\n", OtherRecord("HDF5 file", "h5py.File, or keras.models.load_model")
)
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


def _recognise_text(text: str) -> NotCheckpointRecord | None:
    if text.startswith(("version https://git-lfs", "version https://hawser")):
        return NotCheckpointRecord(
            "lfs", _first(r"^oid (\S+)", text), _size(r"^size (\d{1,20})", text)
        )
    if re.match(r"[./\\\w-]*annex[/\\]objects[/\\]", text):
        return NotCheckpointRecord("annex", None, _size(r"-s(\d{1,20})-", text))
    if re.search(r"^outs:\s*\n\s*- ", text, re.MULTILINE) and re.search(r"\b(md5|hash): ", text):
        return NotCheckpointRecord(
            "dvc", _first(r"\bpath: (\S+)", text), _size(r"\bsize: (\d{1,20})", text)
        )
    if re.match(r"<\?xml|<Error>", text) and "<html" not in text.lower():
        return NotCheckpointRecord(
            "api", _first("<Message>(.*?)<", text) or _first("<Code>(.*?)<", text)
        )
    if re.match(r"<(!doctype|html|head|body|title|!--|\?xml|meta|script|h1)", text, re.IGNORECASE):
        return NotCheckpointRecord(
            "html", _first("<title[^>]*>(.*?)<", text) or _first("<h1[^>]*>(.*?)<", text)
        )
    if text[:1] == "{" and (
        said := _first(r'"(?:error|message|detail|error_summary)"\s*:\s*"(.*?)"', text)
    ):
        return NotCheckpointRecord("api", said)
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
        return NotCheckpointRecord("api", text.strip())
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
    for magic, other in plugins.declared(UnreadFormat):
        if head.startswith(magic):
            return other
    return None


def recognise(source: Source, head: bytes) -> Facts | None:
    """The facts of a file that is surely no checkpoint of a format that is read."""
    if other := other_format(head):
        return Facts(Format.OTHER, source.size, other)
    if not head:
        record: NotCheckpointRecord | None = NotCheckpointRecord("empty")
    elif not head.strip(b"\0"):
        record = NotCheckpointRecord("zeros")
    elif head[:4] in SEALED:
        record = NotCheckpointRecord("bundle", f"a {SEALED[head[:4]]} archive")
    else:
        record = None if head[0] == 0x80 else _recognise_text(_text(source))
    return Facts(Format.NONE, source.size, record) if record else None


def unrecognised(source: Source, head: bytes) -> Facts:
    line = _text(source)[:60].partition("\n")[0].strip()
    if line.isprintable() and "\ufffd" not in line:
        return Facts(Format.NONE, source.size, NotCheckpointRecord("text", line))
    return Facts(Format.NONE, source.size, NotCheckpointRecord("unknown", head[:8].hex(" ")))
