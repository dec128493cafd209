"""Outlines a pickle's estimators as JSON, for a rehearsal: their layout, without what was learned.

Each value becomes a dict with a `kind`. Of the content only single words and small settings stay.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ckptdoctor.formats.graph import integers
from ckptdoctor.model.facts import Global
from ckptdoctor.pickles.nodes import (
    ABSENT,
    CallNode,
    Dict,
    List,
    Node,
    Pickle,
    callee_of,
    elements,
    fields,
    named,
    pairs,
    sequence,
)

PACKAGES = ("sklearn", "_loss", "scipy")  # whose objects are outlined
LARGEST_COUNT = 3  # larger settings and axes are cut to this, so that a rehearsal is quick
LONGEST_TUPLE, MOST_LEVELS, MOST_VALUES = 32, 40, 1_000_000
WORD = re.compile(r"(\w[\w.+-]{0,40})?", re.ASCII)  # no path, pattern or expression is one
Value = dict[str, Any]


class Outline(NamedTuple):
    """An estimator that lies in no other."""

    text: str  # JSON; empty if it is too large to be outlined


class _TooLarge(Exception):
    pass


def array_parts(node: Node) -> tuple[tuple[int, ...], Node, Node]:
    """The shape, dtype and data of a numpy array, in either form in which it is pickled."""
    match node:
        case (
            CallNode(state=(_, shape, dtype, _, data))
            | CallNode(arguments=(data, dtype, shape, _, *_))
        ):
            return integers(shape) or (), dtype, data
    return (), None, None


def _type_code(dtype: Node) -> str:
    match dtype:
        case CallNode(arguments=(str(code), *_), state=(_, str(order), *_)):
            if re.fullmatch(r"[<>|][biuf]\d", order + code):
                return order + code
    return ""


def _record_layout(dtype: Node) -> Value | None:
    """The fields of a structured dtype of numbers, as `numpy.dtype` takes them."""
    match dtype:
        case CallNode(state=(_, _, _, _, Dict() as members, int(size), *_)) if 0 < size < 1024:
            layout: Value = {"names": [], "formats": [], "offsets": [], "itemsize": size}
            for name, member in fields(members).items():
                match member:
                    case (kind, int(offset)) if _type_code(kind) and 0 <= offset < size:
                        layout["names"].append(name)
                        layout["formats"].append(_type_code(kind))
                        layout["offsets"].append(offset)
                    case _:
                        return None
            return layout
    return None


def _scalar(node: Node) -> Value | None:
    if node is None or type(node) in (bool, float):
        return {"kind": "plain", "value": node}
    if type(node) is int:
        return {"kind": "plain", "value": max(-LARGEST_COUNT, min(node, LARGEST_COUNT))}
    if isinstance(node, str) and WORD.fullmatch(node):
        return {"kind": "plain", "value": str(node)}
    return None


def _is_number(node: Node) -> bool:
    match node:
        case CallNode(arguments=(dtype, _)):  # a scalar of numpy's
            return bool(_type_code(dtype))
    return type(node) in (int, float)


def _made_class(call: CallNode) -> tuple[Global | None, list[Node]]:
    """The class of the object that a call makes, and the other arguments."""
    callee, arguments = callee_of(call), sequence(call.arguments) or []
    is_helper = callee and re.match("newObj$|_reconstructor$|__pyx_unpickle_", callee.name)
    if is_helper and arguments:
        return named(arguments[0]), arguments[1:]
    return callee, arguments


class _Outliner:
    def __init__(self) -> None:
        self.seen: set[int] = set()
        self.open: list[int] = []
        self.count = 0

    def value(self, node: Node) -> Value:
        self.count += 1
        if self.count > MOST_VALUES or len(self.open) > MOST_LEVELS:
            raise _TooLarge
        if scalar := _scalar(node):
            return scalar
        if id(node) in self.open:
            return {"kind": "other"}
        self.open.append(id(node))
        value = self.compound(node)
        self.open.pop()
        return value

    def compound(self, node: Node) -> Value:
        if type(node) is tuple and len(node) <= LONGEST_TUPLE:
            return {"kind": "tuple", "items": self.members(node)}
        if type(node) is tuple:
            return {"kind": "list", "items": self.items(node)}
        if type(node) is List:
            return {"kind": "list", "items": self.items(node.items)}
        if (entries := pairs(node)) is not None:
            return {"kind": "dict", "items": self.items(item for _, item in entries)}
        if type(node) is not CallNode:
            return {"kind": "other"}
        cls, arguments = _made_class(node)
        if cls and cls.package == "numpy" and cls.name in ("_reconstruct", "_frombuffer"):
            return self.array(node)
        if cls and cls.package in PACKAGES:
            return self.instance(node, cls, arguments)
        return {"kind": "other"}

    def members(self, nodes: tuple[Node, ...]) -> list[Value]:
        values = [self.value(node) for node in nodes]
        for index, node in enumerate(nodes):
            if type(node) is int and node > LARGEST_COUNT:  # a range stays one
                values[index]["value"] = min(node, LARGEST_COUNT + index)
        return values

    def items(self, nodes: Iterable[Node]) -> list[Value]:
        """The distinct ones that are no numbers or texts. A vocabulary is not gone through."""
        distinct: dict[str, Value] = {}
        scalars = 0
        for node in elements(nodes):
            value = self.value(node)
            if value["kind"] not in ("plain", "other"):
                distinct.setdefault(json.dumps(value), value)
            elif (scalars := scalars + 1) > LONGEST_TUPLE:
                break
        return list(distinct.values())

    def array(self, node: CallNode) -> Value:
        shape, dtype, data = array_parts(node)
        first = next(elements(data.items), None) if type(data) is List else None
        return {
            "kind": "array",
            "shape": [min(length, LARGEST_COUNT) for length in shape[:LONGEST_TUPLE]],
            "record": _record_layout(dtype),
            "has_boxed_numbers": _is_number(first),
            "items": self.items(data.items) if type(data) is List else [],
        }

    def instance(self, call: CallNode, cls: Global, arguments: list[Node]) -> Value:
        self.seen.add(id(call))
        callee = callee_of(call) or cls
        value: Value = {"kind": "object", "module": cls.module, "name": cls.name}
        value["arguments"] = None  # those of a call of the class itself
        if callee == cls and call.how == "call":
            value["arguments"] = [self.value(each) for each in arguments[:LONGEST_TUPLE]]
        elif callee.name.startswith("__pyx_unpickle_") and (
            checksum := integers((*arguments[:1],))
        ):
            value["checksum"] = checksum[0]
        value["attributes"] = {}
        if type(call.state) is Dict:
            for name, member in fields(call.state).items():
                value["attributes"][name] = self.attribute(name, member)
        elif call.state is not ABSENT:
            value["state"] = self.value(call.state)
        return value

    def attribute(self, name: str, node: Node) -> Value:
        if type(node) is float and name != name.strip("_"):  # it was learned
            return {"kind": "plain", "value": 0.5}
        return self.value(node)


def outlines(pickle: Pickle) -> Iterator[tuple[Outline, int]]:
    """An object is made before what it holds, so the outermost estimators come first."""
    outliner = _Outliner()
    for call in pickle.calls:
        cls, _ = _made_class(call)
        is_new = id(call) not in outliner.seen and pairs(call) is None  # a Bunch is a dict
        if cls and cls.package == "sklearn" and is_new:
            try:
                yield Outline(json.dumps(outliner.value(call))), call.offset
            except _TooLarge:
                yield Outline(""), call.offset
                return
