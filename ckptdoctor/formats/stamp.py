"""Reads the writer's versions that `ckptdoctor.save` records (see `runtime/stamp.py`)."""

import json
import re

from ckptdoctor.model.source import Source
from ckptdoctor.pickles.nodes import Blob, Node, fields
from ckptdoctor.runtime.stamp import COMMENT_PREFIX, KEY

Versions = tuple[tuple[str, str], ...]

LONGEST = 1 << 14
_WORD = re.compile(r"[\w.+!-]{1,100}", re.ASCII)


def _versions(text: str | bytes) -> Versions:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return ()
    pairs = found.items() if isinstance(found, dict) else ()
    return tuple(p for p in pairs if all(isinstance(w, str) and _WORD.fullmatch(w) for w in p))


def versions_in_comment(source: Source) -> Versions:
    """From the comment at the end of a zip."""
    if source.read(source.size - 1) != b"}":
        return ()
    _, found, text = source.read(max(0, source.size - LONGEST)).rpartition(COMMENT_PREFIX)
    return _versions(text) if found else ()


def versions_in_header(facts: Node) -> Versions:
    """From the third pickle of a legacy file."""
    text = fields(facts).get(KEY)
    if type(text) is Blob:
        text = text.content.read(0, LONGEST)
    return _versions(text) if isinstance(text, str | bytes) else ()
