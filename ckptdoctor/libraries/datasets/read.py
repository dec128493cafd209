"""Folders that datasets wrote: by `save_to_disk`, or as the cache of `load_dataset`.

Both kinds also collect the results of `map`, as `cache-<fingerprint>.arrow`.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ckptdoctor.formats import small_files
from ckptdoctor.formats.graph import Reading
from ckptdoctor.formats.small_files import FlawError, Flaws
from ckptdoctor.libraries.common import json_fields
from ckptdoctor.libraries.common.json_fields import Field
from ckptdoctor.libraries.datasets import DICT, INFO, STATE, arrow_files, features, fields, is_saved
from ckptdoctor.libraries.datasets.arrow_files import ArrowStream
from ckptdoctor.libraries.datasets.features import Trait
from ckptdoctor.model import tree
from ckptdoctor.model.facts import Facts, Format, OtherRecord
from ckptdoctor.model.library_records import Flaw, FlawKind, LibraryRecord, TrialLoad
from ckptdoctor.model.naming import TEMPORARY
from ckptdoctor.model.source import File


class RowSelection(NamedTuple):
    """The rows that an early `state.json` picks from its files, where it doesn't take them all."""

    stored: int
    selected: int
    by_indices: bool
    by_slices: bool


class Dataset(NamedTuple):
    member: str  # the split's folder, in a DatasetDict
    columns: tuple[str, ...] = ()
    feature_types: frozenset[str] = frozenset()
    dtypes: frozenset[str] = frozenset()
    traits: frozenset[Trait] = frozenset()
    pickled_columns: tuple[str, ...] = ()
    misdescribed: tuple[str, ...] = ()  # columns on which the JSON and the Arrow files disagree
    split_fields: frozenset[str] = frozenset()
    state_keys: frozenset[str] = frozenset()
    format_type: str | None = None
    format_columns: tuple[str, ...] | None = None
    outputs_all_columns: bool = False
    selection: RowSelection | None = None
    missing_shards: tuple[str, ...] = ()  # of `map` calls with `num_proc`


@dataclass(frozen=True)
class DatasetsRecord(LibraryRecord):
    datasets: tuple[Dataset, ...] = ()

    data_suffixes = (".arrow",)
    has_unread_values = True

    def is_partly_unread(self) -> bool:
        return any(dataset.pickled_columns for dataset in self.datasets)


SAVED = "datasets.load_from_disk"
BUILT = "datasets.load_dataset"
ARROW_FILE = "datasets.Dataset.from_file"
DATA, INDICES = "_data_files", "_indices_data_files"
MAP_SHARD = re.compile(r"(.+)_(\d{5})_of_(\d{5})\.arrow")


def named_files(state: dict[str, Any]) -> list[str]:
    entries = (*state[DATA], *(state.get(INDICES) or ()))
    return [os.fspath(entry["filename"]) for entry in entries]


def slice_of(entry: dict[str, Any], rows: int) -> range:
    """The rows of a file that an entry of `state.json` takes."""
    skip, take = entry.get("skip"), entry.get("take")
    return range(rows) if skip is None or take is None else range(rows)[skip : skip + take]


def _features_in(stream: ArrowStream) -> Any:
    """The copy of the features that an Arrow file holds, if it has one."""
    json_fields.check(arrow_files.metadata(stream.schema), fields.ARROW_METADATA, fields.READER)
    return arrow_files.features(stream.schema)


def _missing_shards(names: list[str]) -> Iterator[str]:
    present: dict[tuple[str, int], set[int]] = {}
    for found in filter(None, map(MAP_SHARD.fullmatch, names)):
        present.setdefault((found[1], int(found[3])), set()).add(int(found[2]))
    for (stem, total), ranks in present.items():
        if len(ranks) < total:
            yield f"{stem} has {len(ranks)} of {total}"


class _Folder:
    """One dataset's folder."""

    def __init__(self, top: str, member: str, flaws: Flaws) -> None:
        self.path, self.member, self.flaws = os.path.join(top, member), member, flaws
        self.names = tree.names_in(self.path)
        self.streams: dict[str, ArrowStream] = {}
        self.descriptions: list[Any] = []  # each copy of the features
        self.needed: set[str] = set()

    def _noting(self, name: str, is_needed: bool = True) -> Any:
        return self.flaws.noting(f"{self.member}/{name}" if self.member else name, is_needed)

    def _file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def _describe(self, description: Any) -> None:
        if description is not None:
            self.descriptions.append(description)

    def data(self, name: str, rows: int | None = None, is_index: bool = False) -> None:
        self.needed.add(name)
        with self._noting(name):
            stream = arrow_files.whole(self._file(name), rows)
            if not is_index:
                self._describe(_features_in(stream))
            self.streams[name] = stream

    def info(self, expected: Field) -> tuple[Any, list[dict[str, Any]]]:
        """The features and the splits."""
        with self._noting(INFO):
            info = json_fields.read(self._file(INFO), expected, fields.READER)
            self._describe(info.get("features"))
            splits = info.get("splits") or []
            listed = splits.values() if isinstance(splits, dict) else splits
            return info.get("features"), [dict(split) for split in listed]
        return None, []

    def _misdescribed(self, described: Any, names: list[str]) -> tuple[str, ...]:
        differing: set[str] = set()
        with self._noting(INFO):
            for name in (name for name in names if described and name in self.streams):
                types = {field.name: field.type for field in self.streams[name].schema}
                differing |= types.keys() ^ described.keys()
                shared = types.keys() & described.keys()
                differing |= {k for k in shared if not features.fits(described[k], types[k])}
        return tuple(sorted(differing))

    def _selection(self, state: dict[str, Any]) -> RowSelection | None:
        if not self.streams.keys() >= set(named_files(state)):
            return None
        stored = [self.streams[entry["filename"]].rows for entry in state[DATA]]
        sliced = sum(len(slice_of(*pair)) for pair in zip(state[DATA], stored, strict=True))
        indices = [self.streams[entry["filename"]].rows for entry in state.get(INDICES) or ()]
        if not indices and sliced == sum(stored):
            return None
        selected = sum(indices) if indices else sliced
        return RowSelection(sum(stored), selected, bool(indices), sliced != sum(stored))

    def saved(self) -> Dataset:
        described, splits = self.info(fields.SAVED_INFO)
        stated = Dataset(self.member)
        with self._noting(STATE):
            state = json_fields.read(self._file(STATE), fields.STATE, fields.READER)
            names, count = named_files(state), len(state[DATA])
            for number, name in enumerate(names):
                self.data(name, is_index=number >= count)
            columns = state["_format_columns"]
            columns = [columns] if isinstance(columns, str) else columns
            stated = stated._replace(
                state_keys=frozenset(state),
                format_type=state["_format_type"],
                format_columns=None if columns is None else tuple(columns),
                outputs_all_columns=state["_output_all_columns"],
                selection=self._selection(state),
                misdescribed=self._misdescribed(described, names[:count]),
            )
        return self._completed(stated, splits)

    def _files_of(self, split: dict[str, Any]) -> Iterator[tuple[str, int | None]]:
        """They start with the dataset's name, which `dataset_info.json` doesn't always hold."""
        name, lengths = split["name"], split.get("shard_lengths") or ()
        endings = [(f"-{name}.arrow", split.get("num_examples") or None)]
        if len(lengths) > 1:
            total = len(lengths)
            endings = [(f"-{name}-{n:05}-of-{total:05}.arrow", lengths[n]) for n in range(total)]
        for ending, rows in endings:
            found = (n for n in self.names if n.endswith(ending) and not n.startswith("cache-"))
            yield next(found, f"{split.get('dataset_name')}{ending}"), rows

    def built(self) -> Dataset:
        described, splits = self.info(fields.BUILT_INFO)
        with self._noting(INFO):
            for name, rows in [file for split in splits for file in self._files_of(split)]:
                self.data(name, rows)
        differing = self._misdescribed(described, list(self.streams))
        return self._completed(Dataset(self.member, misdescribed=differing), splits)

    def _completed(self, dataset: Dataset, splits: list[dict[str, Any]]) -> Dataset:
        for name in (name for name in self.names if name not in self.needed):
            # Where the description could not be read, any file but a `map`'s may be the data.
            may_be_data = not self.needed and name.endswith(".arrow")
            with self._noting(name, is_needed=may_be_data and not name.startswith("cache-")):
                if TEMPORARY.fullmatch(name) and os.path.isfile(self._file(name)):
                    raise FlawError(FlawKind.LEFTOVER, "a `map` that has not ended")
                if name.endswith(".arrow"):
                    arrow_files.whole(self._file(name))
        return _described(dataset, self.descriptions, list(self.streams.values()))._replace(
            split_fields=frozenset(key for split in splits for key in split),
            missing_shards=tuple(_missing_shards(self.names)),
        )


def _described(dataset: Dataset, descriptions: list[Any], streams: list[ArrowStream]) -> Dataset:
    nodes = [node for root in descriptions for node in features.nodes(root)]
    fields = list(streams[0].schema) if streams else []
    return dataset._replace(
        columns=tuple(field.name for field in fields),
        feature_types=frozenset(filter(None, map(features.type_of, nodes))),
        dtypes=frozenset(str(n.get("dtype")) for n in nodes if features.type_of(n) == "Value"),
        traits=frozenset(trait for root in descriptions for trait in features.traits(root)),
        pickled_columns=tuple(f.name for f in fields if arrow_files.has_pickled_type(f)),
    )


def _splits(folder: str, flaws: Flaws) -> Iterator[Dataset]:
    splits: list[str] = []
    with flaws.noting(DICT):
        content = json_fields.read(os.path.join(folder, DICT), fields.DICT, fields.READER)
        splits = content["splits"]
    for split in splits:
        if os.path.isdir(os.path.join(folder, split)):
            yield _Folder(folder, split, flaws).saved()
        else:
            flaws.append(Flaw(FlawKind.MISSING, split, "this split is not in the folder"))


def read(folder: str) -> Reading:
    names, flaws = tree.names_in(folder), Flaws()
    if DICT in names and not (STATE in names and INFO in names):
        label, loader, found = "saved DatasetDict", SAVED, tuple(_splits(folder, flaws))
    elif is_saved(names):
        label, loader, found = "saved dataset", SAVED, (_Folder(folder, "", flaws).saved(),)
    else:
        label, loader, found = "datasets cache", BUILT, (_Folder(folder, "", flaws).built(),)
    trial = TrialLoad((SAVED,)) if loader == SAVED else None
    record = DatasetsRecord(
        label, loader, tuple(flaws), found, wrong_fields=flaws.wrong_fields, trial=trial
    )
    return small_files.reading(folder, record)


def read_file(path: str) -> Reading:
    with File.open(path) as file:
        if file.read(0, len(arrow_files.RANDOM_ACCESS_MAGIC)) == arrow_files.RANDOM_ACCESS_MAGIC:
            other = OtherRecord("Arrow file with a footer (Feather)", "pyarrow.ipc.open_file")
            return Reading(Facts(Format.OTHER, file.size, other))
    flaws, found = Flaws(), []
    with flaws.noting(""):
        stream = arrow_files.whole(path)
        found.append(_described(Dataset(""), [_features_in(stream) or {}], [stream]))
    record = DatasetsRecord(
        "Arrow stream",
        ARROW_FILE,
        tuple(flaws),
        tuple(found),
        wrong_fields=flaws.wrong_fields,
        trial=TrialLoad((ARROW_FILE,)),
    )
    return small_files.reading(path, record)


def holds_saved_data(path: str) -> bool:
    """Whether it is, or holds, a whole file that a `state.json` names."""
    for file in tree.files_under(path) if os.path.isdir(path) else [path]:
        folder, name = os.path.split(file)
        with small_files.Flaws().noting(name):
            state = small_files.json_object(os.path.join(folder, STATE))
            if name in named_files(state):
                arrow_files.whole(file)
                return True
    return False
