"""What is read from a `tokenizer.json`, and the fix for it."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from ckptdoctor.model.fixes import LibraryFix
from ckptdoctor.model.library_records import LibraryRecord


class Trait(Enum):
    """Something in a tokenizer that not every release reads alike."""

    PAIRS = "merges that are stored as pairs"
    UNJOINABLE = "a merge that one string can't spell, as when a token holds a space"
    IGNORES_MERGES = "the setting ignore_merges"
    UNIGRAM_BYTES = "byte_fallback in a Unigram model"
    NEW_METASPACE = "a Metaspace without add_prefix_space"
    FIRST_WORD_ONLY = "a Metaspace's prepend_scheme"
    UNSPLIT = "a Metaspace's split=false"


class Tokenizer(NamedTuple):
    member: str
    steps: frozenset[tuple[str, str]]  # the section, such as `normalizer`, and the type
    traits: frozenset[Trait]


@dataclass(frozen=True)
class TokenizerRecord(LibraryRecord):
    tokenizer: Tokenizer | None = None


@dataclass(frozen=True)
class Respell(LibraryFix):
    """Write a trait as the releases before it did."""

    trait: Trait
    member: str
