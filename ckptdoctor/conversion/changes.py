"""The changes that only the user can ask for, and the record of what was changed."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from ckptdoctor.model import dtypes
from ckptdoctor.model.errors import Refusal, UsageError
from ckptdoctor.runtime import wording

FORMATS = ("safetensors", "torch", "zip", "legacy")
Pairs = tuple[tuple[str, str], ...]
SELECT, DROP, STRIP_PREFIX, RENAME_KEY = "--select", "--drop", "--strip-prefix", "--rename-key"


class KeyPattern(NamedTuple):
    flag: str
    text: str  # a key path, a glob, a prefix, or the OLD of a rename


@dataclass(frozen=True)
class Requests:
    plain: bool = False
    state_dict: bool = False
    salvage: bool = False
    select: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    strip_prefixes: tuple[str, ...] = ()
    rename_keys: Pairs = ()
    renames: Pairs = ()
    casts: Pairs = ()
    format: str | None = None
    repack: bool = False  # no flag: a folder's library asks for safetensors with its usual header

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise UsageError(f"the format {self.format} is none of {', '.join(FORMATS)}")
        for name in (name for pair in self.casts for name in pair):
            if name not in dtypes.DTYPES:
                raise UsageError(f"{name} is no dtype; write it like bfloat16=float32")
        for name in (name for pair in self.renames for name in pair):
            if not all(step.isidentifier() for step in name.split(".")):
                raise UsageError(f"{name!r} is no module and no dotted name")
        if any(not pattern.text for pattern in self.key_patterns):
            raise UsageError("a key, glob or prefix can't be empty")
        for flag, given in ((RENAME_KEY, self.rename_keys), ("--cast", self.casts)):
            results: dict[str, str] = {}
            for old, new in given:
                if results.setdefault(old, new) != new:
                    raise UsageError(f"{flag} can't turn {old} into both {results[old]} and {new}")

    @property
    def key_patterns(self) -> list[KeyPattern]:
        return [
            *(KeyPattern(SELECT, text) for text in self.select),
            *(KeyPattern(DROP, text) for text in self.drop),
            *(KeyPattern(STRIP_PREFIX, text) for text in self.strip_prefixes),
            *(KeyPattern(RENAME_KEY, old) for old, _ in self.rename_keys),
        ]

    @property
    def touches_keys(self) -> bool:
        return bool(self.key_patterns)

    def check_matched(self, matched: Collection[KeyPattern]) -> None:
        """Refuses unless every key pattern is among those that matched a key."""
        if unmatched := [pattern for pattern in self.key_patterns if pattern not in matched]:
            texts = wording.some(pattern.text for pattern in dict.fromkeys(unmatched))
            raise Refusal(f"no key matches {texts}; `inspect --tensors` lists the keys")


class Change(NamedTuple):
    what: str
    key_path: str | None = None  # None: it concerns the whole file
