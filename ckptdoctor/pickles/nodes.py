"""The graph that a pickle describes.

None, booleans, numbers, short text, short bytes and tuples stand for themselves. Everything
with an identity is one of the classes here, and a shared value is the same node twice.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ckptdoctor.model.facts import Global
from ckptdoctor.model.source import Source

Node: TypeAlias = Any


class _Absent:
    __slots__ = ()


ABSENT = _Absent()


class Py2String(str):
    """A short Python 2 `str`, one character per byte."""

    __slots__ = ()


@dataclass(slots=True, eq=False)
class Blob:
    """Content that stays in the file: `text` (as UTF-8), `bytes`, `bytearray` or `py2`."""

    kind: str
    content: Source


@dataclass(slots=True, eq=False)
class Name:
    path: Global
    stored: Global | None = None  # its spelling in the file, if that is Python 2's
    offset: int = -1


@dataclass(slots=True, eq=False, repr=False)
class List:
    items: list[Node]  # may hold Spans; `elements` unfolds them


@dataclass(slots=True, eq=False, repr=False)
class Dict:
    items: list[Node]  # keys and values in turn


@dataclass(slots=True, eq=False, repr=False)
class Set:
    items: list[Node]
    frozen: bool = False


@dataclass(slots=True, eq=False, repr=False)
class CallNode:
    """`callee(*arguments)`, or `callee.__new__(callee, *arguments)`, and what is then put in it."""

    callee: Node
    arguments: Node
    how: str = "call"  # `call`, `new`, or `instance` for a classic class of Python 2
    offset: int = -1
    state: Node = ABSENT
    items: list[Node] | None = None
    appends: list[Node] | None = None
    keywords: Node = None


@dataclass(slots=True, eq=False, repr=False)
class Persistent:
    """A reference that the loader resolves: in a torch file, a storage."""

    identity: Node
    offset: int = -1


@dataclass(slots=True, eq=False)
class Span:
    """Consecutive items of a list, left in the file as opcodes."""

    start: int
    end: int
    unfold: Callable[["Span"], list[Node]]
    numbers: bool = True  # nothing but numbers, so the opcodes can be copied as they are
    first_memo: int = 0
    kept: list[Node] | None = None  # the items, once something else refers to one of them

    def nodes(self) -> list[Node]:
        return self.unfold(self) if self.kept is None else self.kept


@dataclass(eq=False, repr=False)
class Pickle:
    source: Source  # offsets count from its start
    root: Node = None
    size: int = 0
    protocol: int = 0
    opcodes: dict[int, int] = field(default_factory=dict)  # byte: first offset
    names: dict[Global, Name] = field(default_factory=dict)
    calls: list[CallNode] = field(default_factory=list)
    repeats: dict[int, int] = field(default_factory=dict)  # id of a call: its like inside Spans
    persistents: list[Persistent] = field(default_factory=list)
    py2_strings: list[tuple[Py2String | Blob, int]] = field(default_factory=list)  # maybe not ASCII
    shared: dict[int, Node] = field(default_factory=dict)  # by id: what the memo handed out again
    irregular: str | None = None  # why the graph alone doesn't say all that the pickle does
    is_verbatim: bool = True  # False: its bytes are no pickle on their own, so can't be copied


def name(path: str) -> Name:
    return Name(Global.parse(path))


def call(path: str, *arguments: Node) -> CallNode:
    return CallNode(name(path), arguments)


def named(node: Node) -> Global | None:
    """The class or function that a node stands for, if it is a plain reference to one."""
    if type(node) is Name:
        return node.path
    if type(node) is Persistent:  # the legacy format wraps a module's class with its source code
        match node.identity:
            case ("module", Name(path=path), *_):
                return path
    suffix = ""
    while type(node) is CallNode and type(node.callee) is Name and node.callee.path == GETATTR:
        match node.arguments:  # below protocol 4, that is how a nested class is stored
            case (owner, str(attribute)):
                node, suffix = owner, f".{attribute}{suffix}"
            case _:
                return None
    return Global(node.path.module, node.path.name + suffix) if type(node) is Name else None


GETATTR = Global("builtins", "getattr")
RECONSTRUCTOR = Global("copyreg", "_reconstructor")


def callee_of(node: Node) -> Global | None:
    return named(node.callee) if type(node) is CallNode else None


def class_of(node: CallNode) -> Global | None:
    """Like `callee_of`, but sees through the helper that protocols 0 and 1 make objects with."""
    callee = named(node.callee)
    if callee == RECONSTRUCTOR and type(node.arguments) is tuple and node.arguments:
        return named(node.arguments[0])
    return callee


def elements(items: Iterable[Node]) -> Iterator[Node]:
    for item in items:
        if type(item) is Span:
            yield from item.nodes()
        else:
            yield item


def sequence(node: Node) -> list[Node] | None:
    """The elements of a tuple, a list or a `torch.Size`."""
    if type(node) is CallNode and callee_of(node) == ("torch", "Size"):
        match node.arguments:
            case (inner,):
                node = inner
    if type(node) is tuple:
        return list(node)
    return list(elements(node.items)) if type(node) is List else None


def pairs(node: Node) -> list[tuple[Node, Node]] | None:
    """The entries of a dict or of an object that is filled like one."""
    if type(node) is Dict or (type(node) is CallNode and node.items is not None):
        items = node.items or []
        return list(zip(items[::2], items[1::2], strict=True))
    if callee_of(node) != ("collections", "OrderedDict"):
        return None
    match node.arguments:
        case (List() as listed,):  # Python 2 passes the entries to the constructor
            entries = [sequence(entry) or [] for entry in elements(listed.items)]
            return [(entry[0], entry[1]) for entry in entries if len(entry) == 2]
    return []


def fields(node: Node) -> dict[str, Node]:
    """The entries that have a text key."""
    return {str(key): value for key, value in pairs(node) or () if isinstance(key, str)}
