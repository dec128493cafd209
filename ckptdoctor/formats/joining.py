"""Builds one graph from several that `torch.save` wrote, such as the shards of a checkpoint."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from ckptdoctor.formats.graph import Graph, Storage, dense_node, row_major
from ckptdoctor.model import dtypes, limits
from ckptdoctor.model.facts import Global
from ckptdoctor.model.source import File, Memory, OpenFiles, Source
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import CallNode, List, Name, Node, Pickle, callee_of, elements

OPEN_FILES = 8
AXES = limits.Limit("axes of a tensor", 64)
_PLACEHOLDER = Global("ckptdoctor", "unjoined")


class _Reopened(Source):
    """A checkpoint can have more files than a process may have open."""

    def __init__(self, path: str, opener: Callable[[str], File]) -> None:
        super().__init__(opener(path).size)
        self.path, self.opener = path, opener

    def fetch(self, offset: int, size: int) -> bytes:
        return self.opener(self.path).fetch(offset, size)


class Joiner:
    def __init__(self) -> None:
        self.graph = Graph(Pickle(Memory(b"")))
        self.files = OpenFiles()
        self._opener = functools.lru_cache(OPEN_FILES)(self.files.open)

    def open(self, path: str) -> Source:
        return _Reopened(path, self._opener)

    def adopt(self, part: Graph) -> Node:
        """Makes the nodes of a part valid in the joined graph, and returns its root."""
        graph, pickle = self.graph, self.graph.pickle
        part.pickle.unfold_near()
        for _, node in walk.walk(part.pickle.root):
            if type(node) is List:  # a Span lies in the part's own bytes
                node.items = list(elements(node.items))
        for storage in part.storages.values():
            storage.key = str(len(graph.storages))
            graph.storages[storage.key] = storage
        graph.references |= part.references
        pickle.shared |= part.pickle.shared
        pickle.shared[id(part)] = part  # keeps the ids of its nodes taken
        pickle.names |= part.pickle.names
        pickle.calls += part.pickle.calls
        pickle.irregular = pickle.irregular or part.pickle.irregular
        return part.pickle.root

    def add(self, storage: Storage) -> Node:
        """A node for a storage like this one, on the CPU."""
        return self.graph.add(replace(storage, key=str(len(self.graph.storages)), device="cpu"))

    def dense(
        self, dtype: dtypes.Dtype, shape: tuple[int, ...], content: Callable[[], Source] | None
    ) -> CallNode:
        stored = dtype if dtype.storage else dtypes.UNTYPED
        count = math.prod(shape) * dtype.size // stored.size
        storage = self.add(Storage("", stored, "cpu", count, content=content))
        return dense_node(storage, dtype, 0, shape, row_major(shape))


class Unjoined(NamedTuple):
    """Why a key has no single value. A placeholder stands there, and no output may hold one."""

    code: str  # of the rule that explains it
    why: str

    def placeholder(self) -> Node:
        return CallNode(Name(_PLACEHOLDER), tuple(self))


def unjoined(node: Node) -> Unjoined | None:
    if callee_of(node) == _PLACEHOLDER:
        match node.arguments:
            case (str(code), str(why)):
                return Unjoined(code, why)
    return None


def unjoined_keys(root: Node) -> Iterator[tuple[str, Unjoined]]:
    for path, node in walk.walk(root):
        if found := unjoined(node):
            yield walk.spell(path), found
