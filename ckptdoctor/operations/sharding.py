"""Splits a file that is too large to load into shards and an index."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ckptdoctor.conversion import publishing, splitting
from ckptdoctor.conversion.splitting import Part
from ckptdoctor.diagnosis import inputs
from ckptdoctor.formats import detect, writers
from ckptdoctor.formats.graph import Graph, Reading
from ckptdoctor.formats.zip_archive import BadZip
from ckptdoctor.model import wording
from ckptdoctor.model.errors import LimitExceeded, Refusal, UsageError
from ckptdoctor.model.facts import Facts, Format, SafetensorsRecord, ZipRecord
from ckptdoctor.model.fixes import Container
from ckptdoctor.model.source import Memory, Source
from ckptdoctor.pickles.nodes import List, Node, fields, pairs
from ckptdoctor.pickles.window import Broken
from ckptdoctor.runtime import shard_index
from ckptdoctor.runtime.errors import CheckpointError

SPLITTABLE = (Format.ZIP, Format.LEGACY, Format.TAR, Format.PICKLE, Format.SAFETENSORS)


class Shard(NamedTuple):
    path: str | None  # None: in a dry run, for a list, whose shards get their names when written
    items: int
    peak: int  # bytes of memory that loading it is estimated to take


@dataclass(frozen=True)
class Split:
    kind: str  # `list` or `state_dict`
    index: str
    shards: tuple[Shard, ...]


def _graph_of(reading: Reading, path: str) -> Graph:
    facts, graph = reading.facts, reading.graph
    if facts.damage:
        raise Refusal(f"{path} is damaged: {facts.damage[0].what}; see `ckptdoctor inspect`")
    if graph is None or facts.format not in SPLITTABLE:
        raise Refusal(f"{path} holds no list and no state_dict; see `ckptdoctor inspect`")
    if facts.trailing_bytes and facts.format is not Format.ZIP:
        raise Refusal(f"more follows the first value in {path}, and the shards would lack it")
    if graph.pickle.irregular:
        raise Refusal(f"the pickle can't be rewritten safely: {graph.pickle.irregular}")
    if reading.bad_checksums and (bad := next(reading.bad_checksums(), None)):
        raise Refusal(f"the checksum of {bad} differs, so its values have changed")
    return graph


def _is_state_dict(graph: Graph, node: Node) -> bool:
    """Mostly tensors: a training checkpoint with a tensor or two among its sections is none."""
    entries = pairs(node) or []
    tensors = sum(graph.tensor(value) is not None for _, value in entries)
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
    if node is graph.pickle.root and id(node) in graph.pickle.shared:
        raise Refusal("the value contains itself, so every shard would hold all of it")
    return node


def _container(facts: Facts) -> Container:
    """The file's own, so that the shards load where it would have."""
    if not isinstance(facts.record, ZipRecord):
        return Container.LEGACY
    return Container.EARLY_ZIP if facts.record.storage_folder == "tensors" else Container.ZIP


def _write(content: Source, path: str) -> None:
    def approve(written: Source, _: str) -> None:
        if damage := detect.read(written).facts.damage:
            raise Refusal(f"{path} came out damaged: {damage[0].what}")

    publishing.check_space(path, content.size)
    publishing.write(content, path, approve)


@dataclass(frozen=True)
class _Job:
    facts: Facts
    graph: Graph
    whole: Node
    folder: str
    budget: int
    force: bool
    dry_run: bool

    def claim(self, paths: list[str]) -> None:
        if not self.force and (taken := next(filter(os.path.lexists, paths), None)):
            raise Refusal(f"{taken} exists; --force replaces it")

    def file_of(self, part: Part) -> Source:
        if not isinstance(record := self.facts.record, SafetensorsRecord):
            return splitting.file_of(self.graph, self.whole, part, _container(self.facts))
        entries = ((key, self.graph.tensor(value)) for key, value in splitting.entries_of(part))
        return writers.safetensors_file([(k, t) for k, t in entries if t], record.metadata)

    def written(self, parts: Iterator[Part]) -> Iterator[Shard]:
        with shard_index.writing(self.folder) as writer:
            for part in parts:
                _write(self.file_of(part), path := writer.next_path())
                writer.written(part.count)
                yield Shard(path, part.count, part.peak)

    def of_list(self) -> Split:
        self.claim([index := os.path.join(self.folder, shard_index.NAME)])
        parts = splitting.of_list(self.graph, self.whole, self.budget)
        planned = (Shard(None, part.count, part.peak) for part in parts)
        return Split("list", index, tuple(planned if self.dry_run else self.written(parts)))

    def of_state_dict(self, name: str) -> Split:
        """Named as transformers names them, and like it with the index last."""
        parts = list(splitting.of_entries(self.graph, pairs(self.whole) or [], self.budget))
        is_safetensors = self.facts.format is Format.SAFETENSORS
        stem, suffix = os.path.splitext(name)[0], ".safetensors" if is_safetensors else ".bin"
        names = [f"{stem}-{n + 1:05}-of-{len(parts):05}{suffix}" for n in range(len(parts))]
        paths = [os.path.join(self.folder, name) for name in names]
        index = os.path.join(self.folder, f"{stem}{suffix}.index.json")
        self.claim([index, *paths])
        if not self.dry_run:
            publishing.check_space(index, total := sum(part.stored_bytes for part in parts))
            if os.path.lexists(index):  # it must never list a mixture of old and new shards
                os.unlink(index)
            for part, path in zip(parts, paths, strict=True):
                _write(self.file_of(part), path)
            homes = {k: n for p, n in zip(parts, names, strict=True) for k in p.nodes[::2]}
            text = json.dumps({"metadata": {"total_size": total}, "weight_map": homes}, indent=2)
            publishing.write(Memory(text.encode() + b"\n"), index, lambda *_: None)
        shards = (Shard(path, p.count, p.peak) for path, p in zip(paths, parts, strict=True))
        return Split("state_dict", index, tuple(shards))


def shard(
    path: str,
    memory: int,
    folder: str | None = None,
    key: str | None = None,
    force: bool = False,
    dry_run: bool = False,
) -> Split:
    """Each shard loads within `memory` bytes, unless one item alone takes more."""
    if memory <= 0:
        raise UsageError("--memory must be more than 0")
    if os.path.isdir(path):
        raise UsageError(f"{path} is a folder; name the file to split")
    folder = folder or f"{path}.shards"
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise UsageError(f"{folder} is no folder")
    with inputs.opened(path) as (reading, _):
        graph = _graph_of(reading, path)
        job = _Job(reading.facts, graph, _whole(graph, key), folder, memory, force, dry_run)
        try:
            is_list = type(job.whole) is List
            return job.of_list() if is_list else job.of_state_dict(os.path.basename(path))
        except Broken as error:  # in a part that the first reading only skimmed
            raise Refusal(f"{path} is damaged: {error.what}") from None
        except (BadZip, LimitExceeded, CheckpointError) as error:
            raise Refusal(str(error)) from None
