"""Reads which rank saved a file, and a folder of such files as the one value that they hold."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ckptdoctor.formats import detect, joining, small_files
from ckptdoctor.formats.extras import Extra
from ckptdoctor.formats.graph import Graph, Join, Reading
from ckptdoctor.formats.joining import Joiner, Unjoined
from ckptdoctor.formats.zip_archive import BadZip
from ckptdoctor.libraries.common.ranks import RANK_FOREIGN, RANK_MISSING
from ckptdoctor.libraries.dtensor import holds_pieces, name_groups, pieces, rank_sets
from ckptdoctor.libraries.dtensor.merging import Merger
from ckptdoctor.libraries.dtensor.meshes import Mesh, NotUnderstood
from ckptdoctor.libraries.dtensor.rank_sets import RankFile, RankSet
from ckptdoctor.model import tree
from ckptdoctor.model.call import RANK_LOAD
from ckptdoctor.model.errors import LimitExceeded, Refusal
from ckptdoctor.model.facts import Global, Part, TensorSummary
from ckptdoctor.model.library_records import LibraryRecord, TrialLoad
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import Dict, Name, Node, Pickle
from ckptdoctor.runtime import wording

MISSING, TWICE, FOREIGN = RANK_MISSING.code, "rank-twice", RANK_FOREIGN.code


class RankOf(NamedTuple):
    """A trait of a file: it holds one rank's pieces of tensors."""

    cls: str
    rank: int | None
    world_size: int


class Fault(NamedTuple):
    code: str
    message: str
    member: str | None = None


@dataclass(frozen=True)
class RanksRecord(LibraryRecord):
    faults: tuple[Fault, ...] = ()
    unjoined: tuple[tuple[str, Unjoined], ...] = ()  # by key path
    sets: tuple[str, ...] = ()  # in words
    keys: tuple[str, ...] = ()  # of the sets in the joined value, if there are several
    names: frozenset[Global] = frozenset()  # that the joined value imports
    join: Join = Join()  # noqa: RUF009 (it is immutable)
    is_whole: bool = True  # no tensor lacks a piece
    has_extras: bool = False  # tensors have attributes, which only a flag leaves out

    def is_read_by(self, loader: str) -> bool:
        return True  # `--loader` speaks of the files in it, or of the joined one


def _meshes(graph: Graph) -> Iterator[tuple[Node, Mesh | None]]:
    reader = pieces.PieceReader(graph)
    for node in filter(pieces.class_name, graph.pickle.calls):
        try:
            yield node, reader.mesh(node)
        except (NotUnderstood, LimitExceeded, BadZip, Refusal):
            yield node, None


def _rank_and_world(graph: Graph) -> tuple[int | None, frozenset[int]]:
    meshes = {mesh: None for _, mesh in _meshes(graph) if mesh and mesh.rank is not None}
    rank = next((mesh.rank for mesh in meshes), None)
    return rank, frozenset[int]().union(*(mesh.world for mesh in meshes))


def pickle_traits(pickle: Pickle) -> Iterator[tuple[RankOf, int]]:
    if first := next(filter(pieces.class_name, pickle.calls), None):
        graph = Graph(pickle)
        graph.resolve_storages()
        rank, world = _rank_and_world(graph)
        yield RankOf(pieces.class_name(first) or "", rank, max(world, default=0) + 1), first.offset


def _ranks_in_words(ranks: list[int], world: frozenset[int]) -> str:
    noun, verb = ("rank", "is") if len(ranks) == 1 else ("ranks", "are")
    return f"{noun} {wording.some(ranks, 8)} of {max(world) + 1} {verb}"


class _Folder(Joiner):
    def __init__(self, folder: str) -> None:
        super().__init__()
        self.folder = folder
        self.faults: list[Fault] = []
        self.gaps: list[str] = []
        self.sets: list[str] = []  # in words
        self.extras: list[Extra] = []
        self.used: list[RankFile] = []

    def read_group(self, names: list[str]) -> list[RankFile]:
        paths = {name: os.path.join(self.folder, name) for name in names}
        files = []
        for name, path in paths.items() if any(map(holds_pieces, paths.values())) else ():
            if os.path.isfile(path):
                reading = detect.read(self.open(path))
                place = (
                    _rank_and_world(reading.graph) if reading.graph else (None, frozenset[int]())
                )
                files.append(RankFile(name, reading, *place))
        return files

    def _intact_files(self, ranks: RankSet) -> tuple[list[RankFile], list[Fault]]:
        """One for each rank, in their order, and the faults of the others."""
        by_rank: dict[int, RankFile] = {}
        faults = []
        for file in ranks.files:
            if file.is_damaged:  # its own verdict says how
                self.gaps.append(f"{file.name} is damaged")
            elif file.rank is None:
                continue
            elif (first := by_rank.setdefault(file.rank, file)) is not file:
                message = f"rank {file.rank} is here twice: in {first.name} and in {file.name}"
                faults.append(Fault(TWICE, message, file.name))
        return [by_rank[rank] for rank in sorted(by_rank)], faults

    def join_set(self, ranks: RankSet, path: walk.Path) -> Node:
        files, faults = self._intact_files(ranks)
        if not files:
            return None
        self.used += files
        merger = Merger(self, files)
        held = [(file, self.adopt(file.reading.graph)) for file in files if file.reading.graph]
        value = merger.merge(held, path)
        self.extras += merger.tensors.extras
        odd: tuple[str, ...] = ()
        for odd, usual, why in merger.tensors.foreign[:1]:  # the rest has the same cause
            verb = "is" if len(odd) == 1 else "are"
            message = f"{wording.some(odd)} {verb} from another run or save than {usual}: {why}"
            faults.insert(0, Fault(FOREIGN, message, odd[0]))
        world = frozenset[int]().union(*(file.world for file in files if file.name not in odd))
        absent = sorted(world - {file.rank for file in ranks.files if file.rank is not None})
        unknown = [file for file in ranks.files if file.rank is None]  # they may be the absent ones
        if absent and (stranger := next((f.name for f in unknown if not f.is_damaged), None)):
            message = f"{stranger} is named like a rank's file, but holds no rank's shards"
            faults.append(Fault(FOREIGN, message, stranger))
        if len(absent) > sum(file.is_damaged for file in unknown):
            lack = f"{_ranks_in_words(absent, world)} missing from {ranks.pattern}"
            if faults:
                faults[0] = faults[0]._replace(message=f"{faults[0].message}; {lack}")
            else:
                faults.append(Fault(MISSING, lack))
                self.gaps.append(lack)
        self.faults += faults[:1]
        count = wording.count(len(files), "rank")
        self.sets.append(f"{count} in {ranks.pattern}")
        return value

    def join_sets(self, sets: list[RankSet], keys: list[str]) -> Join:
        try:
            if len(sets) == 1:
                self.graph.pickle.root = self.join_set(sets[0], None)
            else:
                self.graph.pickle.root = root = Dict([])
                for key, each in zip(keys, sets, strict=True):
                    root.items += key, self.join_set(each, (None, walk.step_for(key)))
        except (LimitExceeded, BadZip, Refusal) as error:
            self.graph.pickle.root = None
            return Join(refusal=f"the ranks can't be joined: {error}")
        refusal = next((fault.message for fault in self.faults if fault.code != MISSING), "")
        if not sets:
            refusal = "no file says which rank saved it in a way that can be read"
        changes = [f"the tensors of {each} are joined, on the CPU" for each in self.sets]
        changes += (f"joined although {gap}" for gap in self.gaps)
        return Join(tuple(changes), next(iter(self.gaps), ""), refusal)

    def bad_checksums(self) -> Iterator[str]:
        for file in self.used:
            if file.reading.bad_checksums and next(file.reading.bad_checksums(), None):
                yield file.name

    def all_extras(self) -> Iterator[Extra]:
        """The folder is never replaced by the file, so its other files stay where they are."""
        yield from self.extras
        for file in self.used:
            for listing in filter(None, (file.reading.extras, *file.reading.beside)):
                yield from (each._replace(name=f"{file.name}/{each.name}") for each in listing())
        used = {file.name for file in self.used}
        folders = {name.partition("/")[0] for name in used if "/" in name}
        for name in tree.names_in(self.folder):
            inside = tree.names_in(os.path.join(self.folder, name)) if name in folders else None
            members = [name] if inside is None else [f"{name}/{each}" for each in inside]
            yield from (Extra(each, is_minor=True) for each in members if each not in used)


def _summary(graph: Graph) -> TensorSummary:
    tensors = [tensor for _, tensor in graph.keyed_tensors()]
    kinds = Counter(tensor.dtype for tensor in tensors)
    size = sum(storage.size for storage in {tensor.storage for tensor in tensors} if storage)
    return TensorSummary(len(tensors), size, tuple(kinds.most_common()))


def _imports(root: Node) -> frozenset[Global]:
    nodes = walk.walk(root, enter=lambda node: not joining.unjoined(node))
    return frozenset(node.path for _, node in nodes if type(node) is Name)


def read(folder: str) -> Reading:
    joined = _Folder(folder)
    groups = map(joined.read_group, name_groups(folder, tree.names_in(folder)))
    sets = rank_sets.sort_into_sets(groups)
    keys = rank_sets.keys_for(sets)
    join, graph = joined.join_sets(sets, keys), joined.graph
    record = RanksRecord(
        "per-rank files",
        RANK_LOAD,
        trial=TrialLoad(),
        faults=tuple(joined.faults),
        unjoined=tuple(joining.unjoined_keys(graph.pickle.root)),
        sets=tuple(joined.sets),
        keys=tuple(keys) if len(keys) > 1 else (),
        names=_imports(graph.pickle.root),
        join=join,
        has_extras=bool(joined.extras),
        is_whole=all(graph.is_whole(tensor) for _, tensor in graph.keyed_tensors()),
    )
    parts = tuple(Part(file.name, file.reading.facts) for each in sets for file in each.files)
    facts = replace(small_files.reading(folder, record, parts).facts, tensors=_summary(graph))
    return Reading(
        facts,
        None if join.refusal else graph,
        joined.bad_checksums,
        extras=joined.all_extras,
        close=joined.files.close,
        join=join,
    )
