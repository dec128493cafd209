"""Reads a pickled DeviceMesh. Source: torch/distributed/device_mesh.py and _mesh_layout.py.

Up to torch 2.9 a mesh is a tensor of ranks. From 2.10 on it is a layout, which gives indexes into
the ranks of its root mesh.
"""

import itertools
import math
from typing import NamedTuple

from ckptdoctor.formats import elements
from ckptdoctor.formats.graph import Graph, integers, row_major
from ckptdoctor.formats.joining import AXES
from ckptdoctor.libraries.common.ranks import RANKS
from ckptdoctor.pickles.nodes import Node, fields, sequence


class NotUnderstood(Exception):
    """The text completes the sentence "it can't be joined, as ..."."""


class Mesh(NamedTuple):
    shape: tuple[int, ...]
    coordinate: tuple[int, ...] | None  # None: the rank that saved it is no part of it
    rank: int | None
    ranks: frozenset[int]
    world: frozenset[int]  # the ranks of the whole run, as far as the mesh knows them


def attributes_of(node: Node) -> dict[str, Node]:
    """Those in an object's dict, and those in its slots."""
    return entries_in(getattr(node, "state", None))


def entries_in(state: Node) -> dict[str, Node]:
    if type(state) is tuple and len(state) == 2:
        return fields(state[0]) | fields(state[1])
    return fields(state)


def _unknown() -> NotUnderstood:
    return NotUnderstood("its mesh is stored in a way that is not known")


def _ranks(graph: Graph, node: Node, listed: Node) -> tuple[int, ...]:
    """Torch 2.1 has only the tensor. Where its bytes are not at hand, the ranks count from 0."""
    tensor = graph.tensor(node)
    if tensor is None or tensor.dtype not in ("int32", "int64"):
        raise _unknown()
    RANKS.check(count := math.prod(tensor.shape))
    ranks = integers(listed)
    if ranks is None and graph.is_whole(tensor):
        ranks = integers(tuple(elements.decode(elements.in_order(tensor).read(), tensor.dtype)))
    elif ranks is None:
        ranks = tuple(range(count))
    if ranks is None or len(ranks) != count or not ranks:
        raise _unknown()
    RANKS.check(max(ranks))
    return ranks


def _numbers(node: Node) -> tuple[int, ...]:
    found = integers((node,) if type(node) is int else node)
    if found is None:
        raise _unknown()
    return found


def _offsets(layout: Node) -> list[list[int]]:
    """For each dimension of the mesh, what each of its coordinates adds to the index of a rank."""
    state = attributes_of(layout)
    if "axes" in state:  # from torch 2.13 on
        stored = map(attributes_of, sequence(state["axes"]) or ())
        axes = [(axis.get("shape"), axis.get("stride")) for axis in stored]
    else:
        both = (sequence(state.get(key)) or [state.get(key)] for key in ("shape", "stride"))
        axes = list(zip(*both, strict=False))
    AXES.check(len(axes))
    offsets, total = [], 1
    for shape, strides in axes:
        RANKS.check(total := total * math.prod(max(1, size) for size in _numbers(shape)))
        steps = zip(_numbers(shape), _numbers(strides), strict=False)
        parts = [[index * stride for index in range(size)] for size, stride in steps]
        offsets.append([sum(each) for each in itertools.product(*parts)])
    return offsets


def _coordinate(state: dict[str, Node], shape: tuple[int, ...]) -> tuple[int, ...] | None:
    if state.get("_coordinate_on_dim") is None:
        return None
    found = _numbers(state["_coordinate_on_dim"])
    if len(found) != len(shape) or any(map(int.__ge__, found, shape)):
        raise _unknown()
    return found


def _own_offset(state: dict[str, Node], offsets: list[list[int]]) -> int | None:
    coordinate = _coordinate(state, tuple(map(len, offsets)))
    if coordinate is None:
        return None
    return sum(axis[index] for axis, index in zip(offsets, coordinate, strict=True))


def _from_layout(graph: Graph, state: dict[str, Node]) -> Mesh:
    world = _ranks(graph, state.get("_rank_map"), state.get("_flatten_rank_map"))
    offsets, root = _offsets(state["_layout"]), attributes_of(state.get("_root_mesh")) or state
    shape = tuple(map(len, offsets))
    own, index = _own_offset(state, offsets), _own_offset(root, _offsets(root.get("_layout")))
    if own is None or index is None:
        return Mesh(shape, None, None, frozenset(), frozenset())
    indexes = [index - own + sum(each) for each in itertools.product(*offsets)]
    if not all(0 <= each < len(world) for each in indexes):
        raise _unknown()
    ranks = frozenset(world[each] for each in indexes)
    return Mesh(shape, _coordinate(state, shape), world[index], ranks, frozenset(world))


def read_mesh(graph: Graph, node: Node) -> Mesh:
    state = attributes_of(node)
    if "_rank_map" in state and "_layout" in state:
        return _from_layout(graph, state)
    stored = state.get("mesh", state.get("_mesh"))
    ranks, tensor = _ranks(graph, stored, state.get("_flatten_mesh_list")), graph.tensor(stored)
    shape = tensor.shape if tensor else ()
    AXES.check(len(shape))
    if (coordinate := _coordinate(state, shape)) is None:
        return Mesh(shape, None, None, frozenset(), frozenset())
    rank = ranks[sum(map(int.__mul__, coordinate, row_major(shape)))]
    return Mesh(shape, coordinate, rank, frozenset(ranks), frozenset(ranks))
