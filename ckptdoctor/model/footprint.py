"""What a file's values take in memory once they are loaded."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Footprint:
    objects: int = 0  # bytes of Python objects, with those that the unpickler keeps until it ends
    memoized: int = 0  # entries in the unpickler's memo
