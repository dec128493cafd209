"""Reads every number of one file."""

import re
from collections.abc import Mapping

from ckptdoctor.formats.graph import Reading, Tensor
from ckptdoctor.model.facts import Format
from ckptdoctor.model.progress import Meter
from ckptdoctor.model.values import Counted, Statistics, Unread, Values
from ckptdoctor.values import statistics
from ckptdoctor.values.arrays import Array, arrays_of, is_listed
from ckptdoctor.values.opening import READ_ERRORS, Opener

NO_NUMBERS = re.compile(r"[USaMm]\d*|string|bits\w+")  # text, times and raw bits
Row = tuple[str, Tensor, Statistics | None]


def _in_file_order(reading: Reading, arrays: Mapping[str, Array]) -> list[Array]:
    """So that reads go straight on, and the views of a storage follow one another."""
    places = {name.rpartition("/")[2]: n for n, name in enumerate(reading.members or ())}
    first_uses: dict[int, int] = {}

    def place(array: Array) -> tuple[int, str, int, int]:
        storage = array.numbers.storage
        key = storage.key if storage else ""
        by_key = key if reading.facts.format is Format.LEGACY else ""  # it sorts its storages
        first_use = first_uses.setdefault(id(storage), len(first_uses))
        return places.get(key, 0), by_key, first_use, array.numbers.start

    return sorted(arrays.values(), key=place)


def _measure_all(
    reading: Reading, arrays: Mapping[str, Array], with_sums: bool
) -> dict[object, Statistics | str]:
    """By view, so that a tied tensor is read once: its statistics, or why it has none."""
    storages = {array.numbers.storage for array in arrays.values()}
    meter, opener = Meter(sum(storage.size for storage in storages if storage)), Opener()
    results: dict[object, Statistics | str] = {}
    for array in _in_file_order(reading, arrays):
        view = array.numbers, array.scaling
        if view not in results and not NO_NUMBERS.fullmatch(array.tensor.dtype):
            try:
                results[view] = statistics.measure(opener.views(array), with_sums, meter)
            except READ_ERRORS as error:
                results[view] = str(error)
    return results


def _is_matrix(tensor: Tensor) -> bool:
    return tensor.layout == "strided" and sum(length > 1 for length in tensor.shape) > 1


def _without_listing(reading: Reading) -> Values:
    facts, record = reading.facts, reading.facts.record
    may_hold_some = facts.format in (Format.NONE, Format.EXPORT, Format.TORCHSCRIPT)
    if (
        facts.tensors.count
        or facts.damage
        or may_hold_some
        or (record and record.has_unread_values)
    ):
        return Values(unread=(Unread(None, "the values in this kind of file are not read"),))
    return Values()


def scan(reading: Reading, path: str | None, with_sums: bool) -> tuple[Values, list[Row]]:
    if not is_listed(reading):
        return _without_listing(reading), []
    try:
        arrays = arrays_of(reading, path)
    except READ_ERRORS as error:
        return Values(unread=(Unread(None, str(error)),)), []
    results = _measure_all(reading, arrays, with_sums)
    rows: list[Row] = []
    nan, missing, inf, zero = (list[Counted]() for _ in range(4))
    unread = []
    for key, array in arrays.items():
        found = results.get((array.numbers, array.scaling))
        if not isinstance(found, Statistics):
            rows.append((key, array.tensor, None))
            unread += [Unread(key, found)] if found else []
            continue
        rows.append((key, array.tensor, found))
        if found.nan:
            listed = missing if array.nan_means_missing else nan
            listed.append(Counted(key, found.nan, found.elements))
        if found.inf:
            inf.append(Counted(key, found.inf, found.elements))
        if found.is_zero and _is_matrix(array.tensor):
            zero.append(Counted(key, found.elements, found.elements))
    counts = [found.elements for _, _, found in rows if found]
    lists = tuple(nan), tuple(missing), tuple(inf), tuple(zero), tuple(unread)
    return Values(len(counts), sum(counts), *lists), rows
