"""Reads a pickled DTensor or ShardedTensor: which part of which tensor this rank holds.

Source: placement_types.py and _dtensor_spec.py in torch/distributed/tensor, which was `_tensor` up
to torch 2.4, and torch/distributed/_shard/sharded_tensor/api.py.
"""

import math
from typing import NamedTuple

from ckptdoctor.formats.chunks import Box
from ckptdoctor.formats.graph import TYPED, Graph, Tensor, integers, torch_function
from ckptdoctor.formats.joining import AXES
from ckptdoctor.libraries.common.ranks import count_of
from ckptdoctor.libraries.dtensor import MODULES
from ckptdoctor.libraries.dtensor.meshes import (
    Mesh,
    NotUnderstood,
    attributes_of,
    entries_in,
    read_mesh,
)
from ckptdoctor.pickles.nodes import CallNode, Node, class_of, named, sequence

DTENSOR, SHARDED_TENSOR = "DTensor", "ShardedTensor"
OWN_ATTRIBUTES = ("_local_tensor", "_spec", "_is_param")


class PartialSum(NotUnderstood):
    """The ranks hold terms that a reduction has yet to combine."""


class Placement(NamedTuple):
    kind: str
    axis: int | None = None  # of the tensor, which it splits
    split_factor: int = 1  # into how many parts other dimensions of the mesh split that axis first

    def __str__(self) -> str:
        return self.kind if self.axis is None else f"{self.kind}({self.axis})"


class Piece(NamedTuple):
    shape: tuple[int, ...]  # of the whole tensor
    dtype: str
    mesh: Mesh
    arrangement: str  # in words; the ranks of one save agree on it
    chunks: tuple[tuple[Box, Tensor], ...] = ()  # without empty ones
    problem: NotUnderstood | None = None  # why the chunks are not known
    is_parameter: bool = False
    requires_grad: bool = False
    attributes: tuple[str, ...] = ()  # that somebody set on it

    @property
    def description(self) -> str:
        return f"{self.dtype} {list(self.shape)}, {self.arrangement}"


def class_name(node: Node) -> str | None:
    """For a node that builds a tensor of which each rank holds a piece."""
    if torch_function(node) not in TYPED or len(node.arguments) != 4:
        return None
    cls = named(node.arguments[1])
    is_known = cls and cls.module.startswith(MODULES) and cls.name in (DTENSOR, SHARDED_TENSOR)
    return cls.name if cls and is_known else None


def _placement(node: Node, axes: int) -> Placement:
    cls = class_of(node) if type(node) is CallNode else None
    kind = cls.name if cls and cls.module.startswith(MODULES) else str(cls)
    state = attributes_of(node)
    axis, factor = state.get("dim"), count_of(state.get("split_factor", 1))
    if kind in ("Shard", "_StridedShard") and type(axis) is int and -axes <= axis < axes and factor:
        return Placement(kind, axis % axes, factor)
    return Placement(kind)


def _order_by_factors(placements: list[Placement], mesh: Mesh, axis: int) -> list[int]:
    """Under FSDP2 with tensor parallelism, a later dimension of the mesh splits the axis first."""
    order: list[int] = []
    for dimension, placement in reversed(list(enumerate(placements))):
        if placement.axis == axis:
            products = [math.prod(mesh.shape[d] for d in order[:n]) for n in range(len(order) + 1)]
            if placement.split_factor not in products:
                raise NotUnderstood("its strided shards match no order of the mesh's dimensions")
            order.insert(products.index(placement.split_factor), dimension)
    return order


def _order(spec: dict[str, Node], placements: list[Placement], mesh: Mesh, axis: int) -> list[int]:
    """The dimensions of the mesh that split an axis, in the order in which they do."""
    order = _order_by_factors(placements, mesh, axis)
    if any(placement.split_factor > 1 for placement in placements):
        return order
    for entry in sequence(spec.get("shard_order")) or ():  # from torch 2.10 on
        match getattr(entry, "arguments", None):
            case (int(own), stored) if own == axis:
                if sorted(stated := integers(stored) or ()) != sorted(order):
                    raise NotUnderstood("its shard order contradicts its placements")
                return list(stated)
    return order


def _box(
    spec: dict[str, Node], placements: list[Placement], mesh: Mesh, shape: tuple[int, ...]
) -> Box:
    """Each split is that of `torch.chunk`, so the last ranks may get less, or nothing."""
    for placement in placements:
        if placement.kind.endswith("Partial"):
            raise PartialSum("each rank holds only a partial sum or other pending reduction")
        if placement.axis is None and placement.kind != "Replicate":
            raise NotUnderstood(f"its placement {placement.kind} is not known")
    if len(placements) != len(mesh.shape) or mesh.coordinate is None:
        raise NotUnderstood("its placements don't fit its mesh")
    offsets, sizes = [0] * len(shape), list(shape)
    for axis in {placement.axis for placement in placements if placement.axis is not None}:
        for dimension in _order(spec, placements, mesh, axis):
            full = -(-sizes[axis] // mesh.shape[dimension])
            start = min(full * mesh.coordinate[dimension], sizes[axis])
            offsets[axis] += start
            sizes[axis] = min(full, sizes[axis] - start)
    return Box(tuple(offsets), tuple(sizes))


class PieceReader:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.meshes: dict[int, Mesh] = {}  # by id of a node, as the tensors of a file share a few

    def mesh(self, node: Node) -> Mesh:
        """A ShardedTensor has no mesh, and the group of its processes stands for one."""
        state = node.arguments[3]
        if class_name(node) == DTENSOR:
            stored = attributes_of(entries_in(state).get("_spec")).get("mesh")
        else:
            stored = state[2] if type(state) is tuple and len(state) > 2 else None
        if id(stored) not in self.meshes:
            is_mesh = class_name(node) == DTENSOR
            self.meshes[id(stored)] = (
                read_mesh(self.graph, stored) if is_mesh else self._group(stored)
            )
        return self.meshes[id(stored)]

    def _group(self, node: Node) -> Mesh:
        state = attributes_of(node)
        rank, size = state.get("global_rank"), count_of(state.get("global_world_size"))
        own_size = count_of(state.get("local_world_size"))
        if size is None or own_size is None or type(rank) is not int or not 0 <= rank < size:
            raise NotUnderstood("its process group is stored in a way that is not known")
        known = (mesh.world for mesh in self.meshes.values() if len(mesh.world) == size)
        world = next(known, None) or frozenset(range(size))
        ranks = world if own_size == size else frozenset({rank})
        return Mesh((own_size,), (rank,), rank, ranks, world)

    def _chunk(self, box: Box, local: Node, dtype: str) -> list[tuple[Box, Tensor]]:
        tensor = self.graph.tensor(local)
        if tensor and math.prod(box.sizes) == 0 == math.prod(tensor.shape):
            return []
        if tensor is None or tensor.storage is None or tensor.bits or tensor.dtype != dtype:
            raise NotUnderstood(f"its shards are no plain {dtype} tensors")
        if tensor.shape != box.sizes:
            due = f"where its placements give {list(box.sizes)}"
            raise NotUnderstood(f"a shard has the shape {list(tensor.shape)}, {due}")
        return [(box, tensor)]

    def _dtensor(self, piece: Piece, state: dict[str, Node]) -> Piece:
        spec, mesh = attributes_of(state.get("_spec")), piece.mesh
        stored = sequence(spec.get("placements")) or ()
        AXES.check(len(stored))
        placements = [_placement(each, len(piece.shape)) for each in stored]
        sizes = " x ".join(map(str, mesh.shape))
        piece = piece._replace(
            arrangement=f"{' and '.join(map(str, placements))} on a mesh of {sizes}",
            is_parameter=state.get("_is_param") is True,
            attributes=tuple(name for name in state if name not in OWN_ATTRIBUTES),
        )
        if mesh.coordinate is None:
            return piece
        try:
            box = _box(spec, placements, mesh, piece.shape)
            chunks = self._chunk(box, state.get("_local_tensor"), piece.dtype)
        except NotUnderstood as problem:
            return piece._replace(problem=problem)
        return piece._replace(chunks=tuple(chunks))

    def _sharded_tensor(self, piece: Piece, shards: Node) -> Piece:
        chunks = []
        for shard in map(attributes_of, sequence(shards) or ()):
            place = attributes_of(shard.get("metadata"))
            offsets, sizes = (
                integers(place.get("shard_offsets")),
                integers(place.get("shard_sizes")),
            )
            if offsets is None or sizes is None:
                raise NotUnderstood("a shard doesn't say where it belongs")
            chunks += self._chunk(Box(offsets, sizes), shard.get("tensor"), piece.dtype)
        return piece._replace(chunks=tuple(chunks))

    def piece(self, node: Node) -> Piece:
        """For a node that has a `class_name`. Raises NotUnderstood."""
        _, _, arguments, state = node.arguments
        if type(arguments) is not tuple or len(arguments) < 8:
            raise NotUnderstood("it is stored in a way that is not known")
        dtype, shape, mesh = named(arguments[1]), integers(arguments[2]), self.mesh(node)
        if dtype is None or shape is None:
            raise NotUnderstood("its dtype or shape is not known")
        AXES.check(len(shape))
        arrangement = f"sharded over {mesh.shape[0] if mesh.shape else 1} ranks"
        piece = Piece(shape, dtype.name, mesh, arrangement, requires_grad=arguments[7] is True)
        if class_name(node) == DTENSOR:
            return self._dtensor(piece, entries_in(state))
        return self._sharded_tensor(piece, state[0])
