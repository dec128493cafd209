"""Splits a file that is too large to load into shards and an index."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ckptdoctor.conversion import accounting, disk, splitting, storing
from ckptdoctor.conversion.draft import Draft, Listing
from ckptdoctor.conversion.publishing import Publication
from ckptdoctor.conversion.splitting import PlannedShard
from ckptdoctor.conversion.watching import Watch, identity
from ckptdoctor.diagnosis import inputs
from ckptdoctor.formats import safetensors, shard_sets
from ckptdoctor.formats.graph import Graph, Reading
from ckptdoctor.formats.safetensors import SafetensorsRecord
from ckptdoctor.formats.zip_archive import BadZip
from ckptdoctor.model import assembly, tree
from ckptdoctor.model.errors import LimitExceeded, Refusal, UsageError
from ckptdoctor.model.facts import Facts, Format
from ckptdoctor.model.fixes import Container
from ckptdoctor.model.source import Memory, Source
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import List, Node, fields, pairs
from ckptdoctor.pickles.window import BrokenPickle
from ckptdoctor.runtime import shard_index, wording

SPLITTABLE = (Format.ZIP, Format.LEGACY, Format.TAR, Format.PICKLE, Format.SAFETENSORS)


class WrittenShard(NamedTuple):
    path: str
    items: int
    peak: int  # bytes of memory that loading it is estimated to take


@dataclass(frozen=True)
class Split:
    kind: str  # `list` or `state_dict`
    index: str
    shards: tuple[WrittenShard, ...]
    left_out: tuple[str, ...] = ()  # what the file holds, and the shards don't
    is_written: bool = True  # False: the folder had this very set already


def _graph_of(reading: Reading, path: str) -> Graph:
    facts, graph = reading.facts, reading.graph
    if facts.damage:
        raise Refusal(f"{path} is damaged: {facts.damage[0].what}; see `ckptdoctor inspect`")
    if graph is None or facts.format not in SPLITTABLE:
        raise Refusal(f"{path} holds no list and no state_dict; see `ckptdoctor inspect`")
    if graph.pickle.irregular:
        raise Refusal(f"the pickle can't be rewritten safely: {graph.pickle.irregular}")
    accounting.refuse_bad_checksums(reading.bad_checksums() if reading.bad_checksums else ())
    return graph


def _is_state_dict(graph: Graph, node: Node) -> bool:
    """Mostly tensors: a training checkpoint with a tensor or two among its sections is none."""
    tensors = sum(graph.tensor(value) is not None for _, value in pairs(node, True) or ())
    entries = (pairs(node) or []) if tensors else []
    return all(isinstance(key, str) for key, _ in entries) and 2 * tensors > len(entries)


def _whole(graph: Graph, key: str | None) -> Node:
    """The value to split."""
    node, sections = graph.pickle.root, fields(graph.pickle.root)
    fitting = [k for k, v in sections.items() if type(v) is List or _is_state_dict(graph, v)]
    hint = f"; --key can choose {wording.some(fitting)}" if fitting else ""
    if key is not None:
        if key not in sections:
            raise Refusal(f"the file has no top-level key {key}{hint}")
        node = sections[key]
    if type(node) is not List and not _is_state_dict(graph, node):
        raise Refusal(f"{key or 'the value'} is neither a list nor a state_dict{hint}")
    if graph.pickle.folding:
        graph.pickle.folding.link()
    if node is graph.pickle.root and id(node) in graph.pickle.shared:
        raise Refusal("the value contains itself, so every shard would hold all of it")
    return node


def _container(facts: Facts) -> Container:
    """Shards get the file's own container, so that they load wherever it would."""
    own = storing.container_of(facts)
    return own if own in storing.ZIPS else Container.LEGACY


def _left_out(reading: Reading, graph: Graph, key: str | None, drop_extras: bool) -> list[str]:
    """Every shard of a safetensors file gets its metadata, and no shard gets any other extra."""
    extras = [extra for extra in accounting.extras_of(reading) if not extra.is_key]
    if not drop_extras:
        accounting.refuse_loss(extras)
    sections = [] if key is None else [name for name, _ in pairs(graph.pickle.root) or ()]
    others = [walk.step_for(name).removeprefix(".") for name in sections if name != key]
    return [*others, *(extra.name for extra in extras)]


@dataclass(frozen=True)
class _Splitter:
    facts: Facts
    graph: Graph
    whole: Node
    budget: int
    draft: Draft

    def _file_of(self, part: PlannedShard) -> Source:
        if not isinstance(record := self.facts.record, SafetensorsRecord):
            return splitting.shard_file(self.graph, self.whole, part, _container(self.facts))
        entries = ((key, self.graph.tensor(value)) for key, value in part.entries)
        return safetensors.write([(k, t) for k, t in entries if t], record.metadata)

    def _put(self, name: str, part: PlannedShard) -> tuple[WrittenShard, int]:
        content = self._file_of(part)
        if self.draft.put(name, content):
            self.draft.check_written(name, content)
        return WrittenShard(self.draft.output_of(name), part.count, part.peak), content.size

    def _retire(self, names: Iterator[str]) -> None:
        """Takes away the shards of an earlier set that the new one has no use for."""
        draft = self.draft
        for name in sorted(set(names) - draft.ready.keys()):
            if not draft.force:
                raise Refusal(f"{draft.output_of(name)} exists; --force replaces its set")
            draft.publication.retire(draft.place_of(name))

    def _existing(self) -> set[str]:
        return next(tree.walk(self.draft.place)).names

    def _mark(self) -> str:
        """Hashes the file and the budget, so that a second run finds the shards of the first."""
        pickle = self.graph.pickle
        crcs = [storage.crc for storage in self.graph.storages.values()]
        digest = hashlib.sha256(repr((self.budget, self.facts.size, crcs)).encode())
        for chunk in pickle.source.slice(0, pickle.size).chunks():
            digest.update(chunk)
        return digest.hexdigest()[:8]

    def put_list(self) -> tuple[str, list[WrittenShard]]:
        index = self.draft.place_of(shard_index.NAME)
        if os.path.lexists(index) and not shard_sets.is_list_index(index):
            raise Refusal(f"{self.draft.output_of(shard_index.NAME)} is no index of shards")
        mark, shards, rows = self._mark(), [], []
        for number, part in enumerate(splitting.split_list(self.graph, self.whole, self.budget)):
            name = shard_index.shard_name(number, mark)
            if number == 0 and name not in self._existing():  # before the long work
                self._retire(filter(shard_index.is_shard, self._existing()))
            shard, size = self._put(name, part)
            shards.append(shard)
            rows.append(shard_index.Shard(name, part.count, size))
        self._retire(filter(shard_index.is_shard, self._existing()))
        self.draft.put(shard_index.NAME, Memory(shard_index.encode(shard_index.Index(True, rows))))
        return shard_index.NAME, shards

    def put_state_dict(self, file_name: str) -> tuple[str, list[WrittenShard]]:
        """The shards are named as transformers names them."""
        parts = list(splitting.split_entries(self.graph, pairs(self.whole) or [], self.budget))
        is_safetensors = self.facts.format is Format.SAFETENSORS
        stem, suffix = os.path.splitext(file_name)[0], ".safetensors" if is_safetensors else ".bin"
        names = [f"{stem}-{n + 1:05}-of-{len(parts):05}{suffix}" for n in range(len(parts))]
        total = sum(part.stored_bytes for part in parts)
        index = f"{stem}{suffix}.index.json"
        homes = {k: name for p, name in zip(parts, names, strict=True) for k in p.nodes[::2]}
        described = {"metadata": {"total_size": total}, "weight_map": homes}
        if self.draft.put(index, assembly.json_file(described)):
            disk.check_space(self.draft.place_of(index), total)
        shards = [self._put(name, part)[0] for name, part in zip(names, parts, strict=True)]
        numbered = filter(None, map(shard_sets.NUMBERED.fullmatch, self._existing()))
        self._retire(found[0] for found in numbered if (found[1], found[4]) == (stem, suffix))
        return index, shards


def shard(
    path: str,
    memory: int,
    folder: str | None = None,
    key: str | None = None,
    force: bool = False,
    dry_run: bool = False,
    drop_extras: bool = False,
) -> Split:
    """Each shard loads within `memory` bytes, unless one item alone takes more."""
    if memory <= 0:
        raise UsageError("--memory must be more than 0")
    if os.path.isdir(path):
        raise UsageError(f"{path} is a folder; name the file to split")
    folder = folder or f"{path}.shards"
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise UsageError(f"{folder} is no folder")
    place, watch = os.path.realpath(folder), Watch()
    watch.add(path)
    with Publication(place, watch, {identity(path)}, dry_run) as publication:
        with inputs.opened(path) as (reading, _):
            graph = _graph_of(reading, path)
            whole, left_out = _whole(graph, key), _left_out(reading, graph, key, drop_extras)
            if not os.path.isdir(place):
                publication.add_new_folder(place)
            draft = Draft("", folder, place, Listing(), publication, force=force)
            splitter = _Splitter(reading.facts, graph, whole, memory, draft)
            kind = "list" if type(whole) is List else "state_dict"
            try:
                if kind == "list":
                    index, shards = splitter.put_list()
                else:
                    index, shards = splitter.put_state_dict(os.path.basename(path))
            except BrokenPickle as error:  # in a part that the first reading only skimmed
                raise Refusal(f"{path} is damaged: {error.what}") from None
            except (BadZip, LimitExceeded) as error:
                raise Refusal(str(error)) from None
        publication.commit()
    is_written = bool(draft.written or publication.obsolete)
    return Split(kind, draft.output_of(index), tuple(shards), tuple(left_out), is_written)
