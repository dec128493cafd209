"""What is read from a model's folder, and the fix for it."""

from dataclasses import dataclass
from typing import NamedTuple

from ckptdoctor.model.fixes import LibraryFix
from ckptdoctor.model.library_records import Flaw, LibraryRecord, WrongField


class Weights(NamedTuple):
    """One weight file, or an index with its shards. Its faults matter only to who reads it."""

    name: str
    files: tuple[str, ...] = ()  # each is a part of the folder's facts
    flaws: tuple[Flaw, ...] = ()
    wrong_fields: tuple[WrongField, ...] = ()
    is_sharded: bool = False
    with_empty_metadata: frozenset[str] = frozenset()  # `{}`, which differs from having none
    variant: str | None = None  # such as `fp16`
    is_outside: bool = False  # the name leads out of the folder, so the file was not read


@dataclass(frozen=True)
class ModelRecord(LibraryRecord):
    """A model's folder, or its index of shards alone."""

    model_type: str | None = None
    has_own_code: bool = False
    usual_weights: Weights | None = None  # what transformers finds by their file names
    named_weights: Weights | None = None  # what `transformers_weights` in the config names
    has_pickled_weights: bool = False  # whether or not transformers prefers them

    names_files_beside_it = True

    def all_flaws(self) -> tuple[Flaw, ...]:
        flaws = self.flaws
        for weights in (self.named_weights, self.usual_weights):
            flaws += weights.flaws if weights else ()
        return flaws

    def weights_read(self) -> tuple[str, ...]:
        chosen = self.named_weights or self.usual_weights
        return chosen.files if chosen else ()

    def fixes_after_cast(self, casts: tuple[tuple[str, str], ...]) -> tuple[LibraryFix, ...]:
        return (FollowCasts(casts),)


@dataclass(frozen=True)
class FollowCasts(LibraryFix):
    """Name the new dtype in the config. From 5.0 on, a load turns the weights into that one."""

    casts: tuple[tuple[str, str], ...]
