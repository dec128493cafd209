"""Remembers which file each recently loaded state_dict came from, without keeping it alive."""

import collections
import itertools
import sys
from typing import Any, Deque, Dict, Mapping, NamedTuple, Optional, Tuple

from ckptdoctor.runtime.seen_file import SeenFile

MOST_SECTIONS = 64  # entries of a checkpoint that are looked into
MOST_KEYS = 100_000


class StateDictSource(NamedTuple):
    file: SeenFile
    section: str  # the key path in the file, with a final dot
    arguments: Dict[str, Any]  # of torch.load


_recent: Deque[Tuple[Tuple[int, int], StateDictSource]] = collections.deque(maxlen=64)


def _fingerprint(state: Dict[Any, Any]) -> Tuple[int, int]:
    """Identifies a dict without calling a subclass's methods, which could have side effects."""
    return hash(tuple(dict.keys(state))), id(next(iter(dict.values(state)), None))


def remember(
    value: object, file: SeenFile, arguments: Dict[str, Any], section: str = "", depth: int = 2
) -> None:
    if not isinstance(value, dict) or not 0 < dict.__len__(value) <= MOST_KEYS:
        return
    if isinstance(next(iter(dict.values(value))), sys.modules["torch"].Tensor):
        _recent.appendleft((_fingerprint(value), StateDictSource(file, section, arguments)))
    for key, inner in itertools.islice(dict.items(value), MOST_SECTIONS if depth else 0):
        if isinstance(inner, dict) and isinstance(key, str):
            remember(inner, file, arguments, f"{section}{key}.", depth - 1)


def look_up(state: Mapping[Any, Any]) -> Optional[StateDictSource]:
    if not isinstance(state, dict):
        return None
    fingerprint = _fingerprint(state)
    return next((source for known, source in list(_recent) if known == fingerprint), None)
