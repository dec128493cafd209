"""How the tensors of two files differ, whatever their formats."""

import os
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ckptdoctor.conversion.edits.tensors import from_device, resolved_bits
from ckptdoctor.conversion.graph_editor import GraphEditor
from ckptdoctor.diagnosis import discovery, inputs
from ckptdoctor.formats import elements, layouts
from ckptdoctor.formats.graph import Graph, Reading, Tensor
from ckptdoctor.formats.zip_archive import BadZip
from ckptdoctor.model.errors import Refusal, Unreadable, UsageError
from ckptdoctor.operations.arguments import PathLike
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import Node, pairs
from ckptdoctor.runtime import key_matching, wording

PREFIXES_TRIED = 12
PREFIX_STEPS = 4
# Buffers that a library stopped or began saving. A model computes them itself.
RECOMPUTED = ("position_ids", "num_batches_tracked", "masked_bias", "inv_freq")


class Difference(NamedTuple):
    kind: str  # only-first, only-second, renamed, shape, dtype, values or not-compared
    key: str
    detail: str = ""


@dataclass(frozen=True)
class Comparison:
    prefixes: tuple[str, str]  # that each file has before the keys that they share
    differences: tuple[Difference, ...]
    shared: int  # tensors that are in both
    flags: tuple[str, ...] = ()  # `convert` arguments that give the first file the second's keys

    @property
    def is_same(self) -> bool:
        return not self.differences and not any(self.prefixes)


class _Side:
    def __init__(self, path: str, reading: Reading) -> None:
        if reading.graph is None:
            raise Unreadable(f"{path} has no tensors that can be read; `inspect` says why")
        self.graph: Graph = reading.graph
        self.nodes: dict[str, Node] = {}
        self.tensors: dict[str, Tensor] = {}
        for steps, node in walk.walk(self.graph.pickle.root, lambda n: not self.graph.tensor(n)):
            key = walk.spell(steps)
            if (tensor := self.graph.tensor(node)) and "_flat_weights[" not in key:
                self.nodes[key], self.tensors[key] = node, tensor
        self.editor = GraphEditor(self.graph)
        self.resolve = resolved_bits(self.editor)

    def contents(self, key: str) -> Iterator[bytes]:
        node = self.resolve(from_device(self.editor, self.nodes[key]))
        tensor = self.graph.tensor(node) or self.tensors[key]
        if tensor.bits or tensor.dtype.startswith("q"):
            raise Refusal("its stored numbers are not its values")
        for part in (
            filter(None, map(self.graph.tensor, tensor.parts)) if tensor.parts else [tensor]
        ):
            yield from elements.in_order(part).chunks()


def _candidates(keys: Collection[str]) -> list[str]:
    steps = [key.split(".")[:-1][:PREFIX_STEPS] for key in keys]
    counts = Counter(".".join(s[:n]) + "." for s in steps for n in range(1, len(s) + 1))
    return ["", *(prefix for prefix, _ in counts.most_common(PREFIXES_TRIED))]


def _without(prefix: str, keys: Collection[str]) -> dict[str, str]:
    return {key[len(prefix) :]: key for key in keys if key.startswith(prefix)}


def _prefixes(first: Collection[str], second: Collection[str]) -> tuple[str, str]:
    """The shortest pair under which the most keys agree."""
    stripped = [
        {p: _without(p, keys).keys() for p in _candidates(keys)} for keys in (first, second)
    ]
    choices = ((a, b) for a in stripped[0] for b in stripped[1])
    return max(
        choices, key=lambda c: (len(stripped[0][c[0]] & stripped[1][c[1]]), -len("".join(c)))
    )


def _compare_tensors(
    first: _Side, a: str, second: _Side, b: str, deep: bool
) -> Iterator[Difference]:
    one, other = first.tensors[a], second.tensors[b]
    if (one.shape, one.layout) != (other.shape, other.layout):
        said = (
            f"{list(t.shape)}{'' if t.layout == 'strided' else ' ' + t.layout}"
            for t in (one, other)
        )
        yield Difference("shape", a, " against ".join(said))
    elif one.dtype != other.dtype:
        yield Difference("dtype", a, f"{one.dtype} against {other.dtype}")
    elif deep:
        try:
            if any(x != y for x, y in zip(first.contents(a), second.contents(b), strict=False)):
                yield Difference("values", a)
        except (Refusal, BadZip) as error:
            yield Difference("not-compared", a, str(error))


def _compare(first: _Side, second: _Side, deep: bool) -> Comparison:
    prefixes = _prefixes(first.tensors, second.tensors)
    ours, theirs = _without(prefixes[0], first.tensors), _without(prefixes[1], second.tensors)
    match = key_matching.match(
        {key: first.tensors[full].shape for key, full in ours.items()},
        {key: second.tensors[full].shape for key, full in theirs.items()},
        [key for key in theirs if key not in ours],
        [key for key in ours if key not in theirs],
    )
    renames = {} if match.prefix else match.renames
    partners = {
        ours[key]: theirs[renames.get(key, key)] for key in ours if renames.get(key, key) in theirs
    }
    found = [Difference("renamed", ours[old], theirs[new]) for old, new in renames.items()]
    for kind, side, paired in (
        ("only-first", first, partners),
        ("only-second", second, {*partners.values()}),
    ):
        for key in (key for key in side.tensors if key not in paired):
            is_recomputed = key.endswith(RECOMPUTED)
            found.append(Difference(kind, key, "a buffer that the model computes" * is_recomputed))
    for a, b in partners.items():
        found += _compare_tensors(first, a, second, b, deep)

    flags = ["--strip-prefix", prefixes[0]] if prefixes[0] else []
    flags += [word for old, new in renames.items() for word in ("--rename-key", f"{old}={new}")]
    flags += [w for d in found if d.kind == "only-first" and d.detail for w in ("--drop", d.key)]
    top = {key for key, _ in pairs(first.graph.pickle.root) or () if isinstance(key, str)}
    is_flat = top >= first.tensors.keys() and not prefixes[1]
    return Comparison(prefixes, tuple(found), len(partners), tuple(flags) if is_flat else ())


def _checkpoint_at(path: str) -> str:
    """The path itself or, for a folder of other things, the one checkpoint that is found in it."""
    if not os.path.isdir(path):
        return path
    entries = discovery.find([path]).judged
    wholes = {entry.whole for entry in entries}
    found = [e.path for e in entries if e.path not in wholes and layouts.holds_tensors(e.path)]
    if len(found) > 1:
        raise UsageError(f"{path} holds several checkpoints; name one of {wording.some(found)}")
    return found[0] if found else path


def diff(first: PathLike, second: PathLike, *, deep: bool = False) -> Comparison:
    """Compares keys, shapes and dtypes; with `deep`, the values too, bit for bit."""
    a, b = _checkpoint_at(os.fspath(first)), _checkpoint_at(os.fspath(second))
    with inputs.opened(a) as (one, _), inputs.opened(b) as (other, _):
        return _compare(_Side(a, one), _Side(b, other), deep)
