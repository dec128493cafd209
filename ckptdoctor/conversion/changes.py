"""The changes that only the user can ask for, and the record of what was changed."""

from dataclasses import dataclass
from typing import NamedTuple

from ckptdoctor.model import dtypes
from ckptdoctor.model.errors import UsageError

FORMATS = ("safetensors", "torch", "zip", "legacy")
Pairs = tuple[tuple[str, str], ...]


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

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise UsageError(f"the format {self.format} is none of {', '.join(FORMATS)}")
        for name in (name for pair in self.casts for name in pair):
            if name not in dtypes.DTYPES:
                raise UsageError(f"{name} is no dtype; write it like bfloat16=float32")
        for name in (name for pair in self.renames for name in pair):
            if not all(step.isidentifier() for step in name.split(".")):
                raise UsageError(f"{name!r} is no module and no dotted name")
        if "" in (*self.select, *self.drop, *self.strip_prefixes):
            raise UsageError("a key, glob or prefix can't be empty")

    @property
    def touches_keys(self) -> bool:
        return bool(self.select or self.drop or self.strip_prefixes or self.rename_keys)


class Change(NamedTuple):
    what: str
    key_path: str | None = None  # None: it concerns the whole file
