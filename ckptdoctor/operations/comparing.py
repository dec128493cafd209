"""How the tensors and settings of two files or folders differ, whatever their formats."""

import contextlib
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ckptdoctor.diagnosis import inputs
from ckptdoctor.model import progress
from ckptdoctor.model.errors import Unreadable, UsageError
from ckptdoctor.operations.arguments import PathLike
from ckptdoctor.operations.comparing_keys import Pairing, pair_keys
from ckptdoctor.operations.comparing_sides import MODEL, Setting, Side, sides_of
from ckptdoctor.operations.comparing_values import Change, Tolerance, ValueComparer
from ckptdoctor.pickles.nodes import pairs
from ckptdoctor.remote import urls
from ckptdoctor.runtime import wording
from ckptdoctor.values import require_numpy
from ckptdoctor.values.arrays import Array, arrays_of, is_listed
from ckptdoctor.values.opening import READ_ERRORS

# Buffers that a library stopped or began saving. A model computes them itself.
RECOMPUTED = ("position_ids", "num_batches_tracked", "masked_bias", "inv_freq")
ONLY = ("only-first", "only-second")
LONGEST_SETTING = 200  # characters that are quoted


class Difference(NamedTuple):
    kind: str  # setting, only-first, only-second, renamed, shape, dtype, values or not-compared
    key: str
    detail: str = ""


@dataclass(frozen=True)
class Comparison:
    prefixes: tuple[str, str]  # that each file has before the keys that they share
    differences: tuple[Difference, ...]
    shared: int  # tensors that are in both
    flags: tuple[str, ...] = ()  # `convert` arguments that give the first file the second's keys
    equal: int | None = None  # tensors whose values agree; None if those were not compared
    changes: Mapping[str, Change] = field(default_factory=dict)  # by key, the largest first
    tied: Mapping[str, str] = field(default_factory=dict)  # keys that one side saves as the other

    @property
    def is_same(self) -> bool:
        return not self.differences and not any(self.prefixes)

    @property
    def changed_under(self) -> str:
        """The longest key path that all changed tensors lie under."""
        steps = [re.split(r"(?=[.\[/])", key)[:-1] for key in self.changes]
        return "".join(os.path.commonprefix(steps))  # noqa: RUF071 (it gets lists of steps)


class _Tensors(NamedTuple):
    """Those of a file, or of its shards."""

    arrays: dict[str, Array]
    is_flat: bool  # all lie at the top of a dict, where `convert` can rename them


def _read(paths: list[str], stack: contextlib.ExitStack) -> _Tensors:
    arrays: dict[str, Array] = {}
    top = set()
    for path in paths:
        reading, _ = stack.enter_context(inputs.opened(path))
        if not is_listed(reading):
            raise Unreadable(
                f"{urls.shown(path)} has no tensors that can be read; `inspect` says why"
            )
        try:
            found = arrays_of(reading, None if urls.is_url(path) else path)
        except READ_ERRORS as error:
            raise Unreadable(f"the tensors of {urls.shown(path)} can't be read: {error}") from None
        arrays |= {key: array for key, array in found.items() if "_flat_weights[" not in key}
        entries = pairs(reading.graph.pickle.root) if reading.graph else None
        top |= {key for key, _ in entries or () if isinstance(key, str)}
    return _Tensors(arrays, top >= arrays.keys())


def _quoted(setting: Setting | None) -> str:
    text = "absent" if setting is None else json.dumps(setting.value, ensure_ascii=False)
    return text if len(text) <= LONGEST_SETTING else text[:LONGEST_SETTING] + "..."


def _is_same_setting(one: Setting | None, other: Setting | None) -> bool:
    if one is None or other is None or one.value is None or other.value is None:
        both_null = one and other and one.value is other.value
        return bool(both_null) or all(each is None or each.is_neutral for each in (one, other))
    return bool(one.value == other.value) or json.dumps(one.value) == json.dumps(other.value)


def _settings(first: Side, second: Side, ignores_dtype: bool) -> Iterator[Difference]:
    for member, name in first.settings | second.settings:
        one, other = first.settings.get((member, name)), second.settings.get((member, name))
        is_ignored = ignores_dtype and name.rpartition(".")[2] == "dtype"
        if not is_ignored and not _is_same_setting(one, other):
            detail = f"{_quoted(one)} against {_quoted(other)}"
            yield Difference("setting", f"{member}: {name}", detail)


def _flags(pairing: Pairing, first: _Tensors) -> tuple[str, ...]:
    if not first.is_flat or pairing.prefixes[1]:
        return ()
    flags = ["--strip-prefix", pairing.prefixes[0]] if pairing.prefixes[0] else []
    for old, new in pairing.renames.items():
        flags += ["--rename-key", f"{old}={new}"]
    for key in first.arrays:
        if key not in pairing.partners and key.endswith(RECOMPUTED):
            flags += ["--drop", key]
    return tuple(flags)


def _form(array: Array) -> str:
    layout = array.tensor.layout
    return f"{list(array.tensor.shape)}{'' if layout == 'strided' else ' ' + layout}"


class _Comparer:
    def __init__(self, sides: tuple[Side, Side], deep: bool, tolerance: Tolerance | None) -> None:
        self.sides, self.deep, self.tolerance = sides, deep, tolerance
        self.found: list[Difference] = []
        self.changes: dict[str, Change] = {}
        self.tied: dict[str, str] = {}
        self.shared = self.equal = 0
        self.prefixes, self.flags = ("", ""), tuple[str, ...]()

    def _unpaired(self, kind: str, name: str, arrays: dict[str, Array], paired: set[str]) -> None:
        """A library ties weights when it loads, so safetensors holds one of two tied keys."""
        is_model = any(name in side.models for side in self.sides)
        twins = {arrays[key].numbers: key for key in paired if arrays[key].numbers.storage}
        for key in (key for key in arrays if key not in paired):
            twin = twins.get(arrays[key].numbers)
            if twin is not None and is_model:
                self.tied[_key(name, key)] = _key(name, twin)
            elif key.endswith(RECOMPUTED):
                self.found.append(
                    Difference(kind, _key(name, key), "a buffer that the model computes")
                )
            else:
                detail = "" if twin is None else f"it is tied to {twin}"
                self.found.append(Difference(kind, _key(name, key), detail))

    def _pair(self, key: str, one: Array, other: Array, comparer: ValueComparer | None) -> None:
        self.shared += 1
        if _form(one) != _form(other):
            self.found.append(Difference("shape", key, f"{_form(one)} against {_form(other)}"))
            return
        dtypes = one.tensor.dtype, other.tensor.dtype
        if is_other_dtype := dtypes[0] != dtypes[1] and self.tolerance is None:
            self.found.append(Difference("dtype", key, " against ".join(dtypes)))
        if comparer is None or is_other_dtype:
            return
        try:
            if change := comparer.compare(one, other):
                self.changes[key] = change
            else:
                self.equal += 1
        except READ_ERRORS as error:
            self.found.append(Difference("not-compared", key, str(error)))

    def _tensors(self, name: str, first: _Tensors, second: _Tensors) -> None:
        ours, theirs = first.arrays, second.arrays
        shapes = [{key: array.tensor.shape for key, array in s.items()} for s in (ours, theirs)]
        pairing = pair_keys(shapes[0], shapes[1], finds_prefixes=name == MODEL)
        if name == MODEL:
            self.prefixes, self.flags = pairing.prefixes, _flags(pairing, first)
        for old, new in pairing.renames.items():
            old, new = pairing.prefixes[0] + old, pairing.prefixes[1] + new
            self.found.append(Difference("renamed", _key(name, old), _key(name, new)))
        self._unpaired(ONLY[0], name, ours, set(pairing.partners))
        self._unpaired(ONLY[1], name, theirs, set(pairing.partners.values()))
        size = sum(each.size for each in {a.numbers.storage for a in ours.values()} if each)
        comparer = ValueComparer(self.tolerance, size) if self.deep else None
        for key, partner in pairing.partners.items():
            self._pair(_key(name, key), ours[key], theirs[partner], comparer)

    def compare_set(self, name: str) -> None:
        lacking = [name not in side.sets for side in self.sides]
        if any(lacking):
            self.found.append(Difference(ONLY[lacking[0]], name or "(the weights)"))
            return
        with contextlib.ExitStack() as stack:
            try:
                first, second = (_read(side.sets[name], stack) for side in self.sides)
            except Unreadable as error:
                if name == MODEL:
                    raise
                self.found.append(Difference("not-compared", name, str(error)))
            else:
                self._tensors(name, first, second)

    def result(self) -> Comparison:
        def size(key: str) -> tuple[bool, float]:
            return self.changes[key].not_finite > 0, self.changes[key].largest or 0.0

        changes = {key: self.changes[key] for key in sorted(self.changes, key=size, reverse=True)}
        found = (*self.found, *(Difference("values", key, c.detail) for key, c in changes.items()))
        equal = self.equal if self.deep else None
        return Comparison(self.prefixes, found, self.shared, self.flags, equal, changes, self.tied)


def _key(name: str, key: str) -> str:
    return f"{name}/{key}" if name else key


def _tolerance(atol: float | None, rtol: float | None) -> Tolerance | None:
    for flag, given in (("--atol", atol), ("--rtol", rtol)):
        if given is not None:
            if not 0 <= given < math.inf:
                raise UsageError(f"{flag} is {given}, and must be a finite number from 0 up")
            require_numpy(flag)
    return None if atol is None and rtol is None else Tolerance(atol or 0.0, rtol or 0.0)


def _set_names(first: Side, second: Side) -> list[str]:
    """A file is compared with a folder's model alone."""
    for side, other in ((first, second), (second, first)):
        shown = urls.shown(side.path)
        if not side.sets and (not side.settings or not other.is_folder):
            raise Unreadable(f"{shown} has no tensors that can be read; `inspect` says why")
        if MODEL not in side.sets and not other.is_folder and side.is_folder:
            paths = wording.some(urls.shown(paths[0]) for paths in side.sets.values())
            raise UsageError(f"{shown} holds several checkpoints; name one of {paths}")
    if first.is_folder != second.is_folder:
        return list((second if first.is_folder else first).sets)
    return list(first.sets | second.sets)


def diff(
    first: PathLike,
    second: PathLike,
    *,
    deep: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
) -> Comparison:
    """Compares settings, keys, shapes and dtypes; with `deep`, the values too, bit for bit.

    With `atol` or `rtol`, values of any two dtypes agree if `|a - b| <= atol + rtol * |b|`.
    """
    tolerance = _tolerance(atol, rtol)
    sides = sides_of(os.fspath(first), os.fspath(second))
    names = _set_names(*sides)
    comparer = _Comparer(sides, deep or tolerance is not None, tolerance)
    if all(side.settings for side in sides):
        comparer.found += _settings(*sides, ignores_dtype=tolerance is not None)
    for side in sides:
        for member, what in side.gaps.items():
            comparer.found.append(Difference("not-compared", member, f"in {side.path}, {what}"))
    progress.expect(len(names))
    for name in names:
        comparer.compare_set(name)
        progress.finish_file()
    return comparer.result()
