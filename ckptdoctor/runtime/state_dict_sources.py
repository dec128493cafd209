"""Remembers which file each recently loaded state_dict came from, without keeping it alive."""

import collections
import itertools
import sys
from typing import Any, Deque, Dict, Mapping, NamedTuple, Optional, Tuple

from ckptdoctor.runtime.load_source import LoadSource
from ckptdoctor.runtime.seen_file import SeenFile

MOST_SECTIONS = 64  # entries of a checkpoint that are looked into
MOST_KEYS = 100_000

Sections = Dict[Tuple[int, int], str]  # the key path of each state_dict, by its fingerprint


class StateDictSource(NamedTuple):
    file: SeenFile
    section: str  # the key path in the file, with a final dot
    arguments: Dict[str, Any]  # of torch.load


_recent: Deque[Tuple[Sections, SeenFile, Dict[str, Any]]] = collections.deque(maxlen=64)


def _fingerprint(state: Dict[Any, Any]) -> Tuple[int, int]:
    """Identifies a dict without calling a subclass's methods, which could have side effects."""
    return hash(tuple(dict.keys(state))), id(next(iter(dict.values(state)), None))


def _sections(value: Dict[Any, Any], section: str = "", depth: int = 2) -> Sections:
    found: Sections = {}
    if not 0 < dict.__len__(value) <= MOST_KEYS:
        return found
    if isinstance(next(iter(dict.values(value))), sys.modules["torch"].Tensor):
        found[_fingerprint(value)] = section
    for key, inner in itertools.islice(dict.items(value), MOST_SECTIONS if depth else 0):
        if isinstance(inner, dict) and isinstance(key, str):
            found.update(_sections(inner, f"{section}{key}.", depth - 1))
    return found


def remember(value: Dict[Any, Any], origin: LoadSource, arguments: Dict[str, Any]) -> None:
    sections = _sections(value)
    file = origin.file() if sections else None
    if file is not None:
        _recent.appendleft((sections, file, arguments))


def look_up(state: Mapping[Any, Any]) -> Optional[StateDictSource]:
    if not isinstance(state, dict):
        return None
    fingerprint = _fingerprint(state)
    for sections, file, arguments in list(_recent):
        if fingerprint in sections:
            return StateDictSource(file, sections[fingerprint], arguments)
    return None
