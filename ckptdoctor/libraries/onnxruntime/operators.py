"""An operator as the measured table has it. tools/experiments/onnxruntime.py describes the rows."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ckptdoctor.knowledge import intervals
from ckptdoctor.knowledge.versions import Version
from ckptdoctor.libraries.onnxruntime import LIBRARY

MEASURED_TYPES = frozenset((*range(1, 14), 16))


class Operator(NamedTuple):
    """A letter stands for an element type. With `?` it may be left out, and with `*` repeated."""

    inputs: list[str]
    outputs: list[str]
    allowed: dict[str, list[int]]  # by letter
    attributes: dict[str, bool]  # whether each is required
    kernels: str
    no_kernels: str
    is_standard: bool  # the others change without a new opset

    def has_kernel(self, chosen: Mapping[str, int]) -> bool | None:
        """For the element type of each letter in use. None if that choice was not measured."""
        letters = dict.fromkeys(each.rstrip("?*") for each in self.inputs)
        choice = [chosen.get(letter) for letter in letters]
        if _includes(self.kernels, choice):
            return True
        # With an input left out, a kernel for any type of it would do.
        is_whole = None not in choice or not self.kernels
        return False if is_whole and _includes(self.no_kernels, choice) else None


def _includes(choices: str, choice: Sequence[int | None]) -> bool:
    for row in choices.split(" | ") if choices else ():
        places = zip(row.split(), choice, strict=False)
        if all(kind is None or str(kind) in listed.split(",") for listed, kind in places):
            return True
    return False


def letter_at(letters: Sequence[str], position: int) -> str | None:
    if position < len(letters):
        return letters[position].rstrip("?*")
    return letters[-1][:-1] if letters and letters[-1].endswith("*") else None


@functools.cache
def measured(release: Version, section: str) -> Mapping[str, str]:
    """Empty for a release that was not measured."""
    found = intervals.library_table(LIBRARY).sections_at(release, section)
    return found[0] if len(found) == 1 else {}


@functools.lru_cache(4096)
def find(release: Version, domain: str, name: str, opset: int) -> Operator | None:
    """The newest version of an operator that an opset has."""
    signatures = measured(release, "operators")
    highest = min(opset, int(measured(release, "highest").get(domain, 0)))
    keys = (f"{domain} {name} {since}" for since in range(highest, 0, -1))
    key = next((key for key in keys if key in signatures), None)
    if key is None:
        return None
    ends, types, attributes = signatures[key].split(";")
    inputs, outputs = ends.split(">")
    allowed = {}
    for letter, listed in re.findall(r"(\w+)=(\S*)", types):
        allowed[letter] = [int(each) for each in listed.split(",") if each]
    return Operator(
        inputs.split(),
        outputs.split(),
        allowed,
        {each.partition(":")[0]: each.endswith("!") for each in attributes.split()},
        measured(release, "kernels").get(key, ""),
        measured(release, "no kernels").get(key, ""),
        domain.startswith("ai.onnx"),
    )
