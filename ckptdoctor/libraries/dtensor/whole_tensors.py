"""Makes a whole tensor from the pieces that the ranks of one set hold under a key."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ckptdoctor.formats import chunks, elements
from ckptdoctor.formats.chunks import Box
from ckptdoctor.formats.extras import Extra
from ckptdoctor.formats.graph import Tensor, row_major
from ckptdoctor.formats.joining import Joiner, Unjoined, unjoined
from ckptdoctor.libraries.common.ranks import RANK_FOREIGN
from ckptdoctor.libraries.dtensor import pieces
from ckptdoctor.libraries.dtensor.meshes import NotUnderstood
from ckptdoctor.libraries.dtensor.pieces import PartialSum, Piece, PieceReader
from ckptdoctor.libraries.dtensor.rank_sets import RankFile
from ckptdoctor.libraries.dtensor.replicas import Agreed, Copy, by_majority, compare
from ckptdoctor.model import dtypes, limits
from ckptdoctor.pickles.nodes import CallNode, Node, call

DIFFERS, PARTIAL, NOT_JOINED = "rank-values-differ", "partial-sums", "rank-layout-unknown"
Held = Sequence[tuple[RankFile, Node]]


class Foreign(NamedTuple):
    """Evidence that files are from another save than the rest of their set."""

    files: tuple[str, ...]
    usual: str  # one of the rest
    why: str


def differing(usual: str, other: str) -> Node:
    return Unjoined(DIFFERS, f"it differs between {usual} and {other}").placeholder()


def _copy(file: RankFile, tensor: Tensor) -> Copy:
    content, storage = elements.in_order(tensor), tensor.storage
    is_stored_so = storage and storage.size == content.size and not storage.big_endian
    is_stored_so = is_stored_so and tensor.strides == row_major(tensor.shape)
    return Copy(file.name, content, storage.crc if storage and is_stored_so else None)


class TensorJoiner:
    def __init__(self, joiner: Joiner, files: Sequence[RankFile]) -> None:
        """`files` has one intact file for each rank that is there."""
        self.joiner, self.reader = joiner, PieceReader(joiner.graph)
        self.names = {file.rank: file.name for file in files}
        self.most_bytes = limits.expansion(sum(file.reading.facts.size for file in files))
        self.foreign: list[Foreign] = []
        self.extras: list[Extra] = []
        self.tensors: dict[object, CallNode] = {}  # by their chunks, so that tied tensors stay so
        self.size = 0

    def _foreign(self, files: Sequence[str], usual: str, why: str) -> Node:
        self.foreign.append(Foreign(tuple(files), usual, why))
        return Unjoined(RANK_FOREIGN.code, why).placeholder()

    def _disagreement(self, key: str, held: list[tuple[RankFile, Piece | None]]) -> Node:
        """A placeholder if the ranks don't describe one tensor, and else None."""
        described = {f.name: piece.description if piece else "not sharded" for f, piece in held}
        usual, odd = by_majority(held, list(described.values()))
        meshes = [piece.mesh.ranks for _, piece in (usual, *odd) if piece]
        if odd and len(meshes) > len(odd) and meshes[0].isdisjoint(meshes[1]):
            return differing(usual[0].name, odd[0][0].name)  # as between the stages of a pipeline
        if odd:
            why = f"{key} is {described[odd[0][0].name]}, and not {described[usual[0].name]}"
            return self._foreign([file.name for file, _ in odd], usual[0].name, why)
        holders = [file.name for file, _ in held]
        due = frozenset[int]().union(*{piece.mesh.ranks for _, piece in held if piece})
        lacking = sorted({self.names[rank] for rank in due if rank in self.names} - set(holders))
        if len(lacking) > len(holders):
            return self._foreign(holders, lacking[0], f"it has {key}, which the others lack")
        return self._foreign(lacking, holders[0], f"it lacks {key}") if lacking else None

    def _whole(self, key: str, held: list[tuple[RankFile, Piece]]) -> Node:
        first = held[0][1]
        dtype, shape = dtypes.named(first.dtype), first.shape
        copies: dict[Box, list[Copy]] = {}
        identity: list[object] = [first.dtype, shape]
        for file, piece in held:
            for box, tensor in piece.chunks:
                copies.setdefault(box, []).append(_copy(file, tensor))
                identity.append((box, id(tensor.storage), tensor.start, tensor.strides))
        if tied := self.tensors.get(tuple(identity)):
            return tied
        meshes = {file.name: piece.mesh.ranks for file, piece in held}
        for replicas in copies.values():
            usual, odd = compare(replicas)
            if odd and meshes[usual].isdisjoint(meshes[odd[0]]):
                return differing(usual, odd[0])
            if odd:
                why = f"its copy of the replicated {key} differs"
                return self._foreign(odd, usual, why)
        if not chunks.tile(list(copies), shape):
            if all(rank in self.names for rank in first.mesh.world):
                raise NotUnderstood("its shards don't cover it exactly")
            return self.joiner.dense(dtype, shape, None)
        self.size += math.prod(shape) * dtype.size
        self.most_bytes.check(self.size)
        agreed = [(box, Agreed(key, replicas)) for box, replicas in copies.items()]
        node = self.joiner.dense(dtype, shape, lambda: chunks.assembled(agreed, shape, dtype.size))
        self.tensors[tuple(identity)] = node
        return node

    def _joined(self, key: str, held: Held) -> Node:
        read = [
            (f, self.reader.piece(node) if pieces.class_name(node) else None) for f, node in held
        ]
        if placeholder := self._disagreement(key, read):
            return placeholder
        present = [(file, piece) for file, piece in read if piece]
        for _, piece in present:
            if piece.problem:
                raise piece.problem
        node, first = self._whole(key, present), present[0][1]
        if unjoined(node):
            return node
        self.extras += (Extra(f"the attribute {name} of {key}") for name in first.attributes)
        if first.is_parameter:
            hooks = call("collections.OrderedDict")
            return call("torch._utils._rebuild_parameter", node, first.requires_grad, hooks)
        arguments = *node.arguments[:4], first.requires_grad, *node.arguments[5:]
        return CallNode(node.callee, arguments)

    def join(self, key: str, held: Held) -> Node:
        try:
            return self._joined(key or "the tensor", held)
        except NotUnderstood as problem:
            code = PARTIAL if isinstance(problem, PartialSum) else NOT_JOINED
            return Unjoined(code, str(problem)).placeholder()
