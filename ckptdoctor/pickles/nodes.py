"""The graph that a pickle describes.

None, booleans, numbers, short text, short bytes and tuples stand for themselves. Everything
with an identity is one of the classes here, and a shared value is the same node twice.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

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
    items: list[Node]  # keys and values in turn; may hold Spans, which `pairs` unfolds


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


class SpanOwner(Protocol):
    """What the nodes need of `folding.Folding`."""

    def nodes(self, span: "Span") -> list[Node]: ...
    def keep(self, span: "Span") -> list[Node]: ...
    def sample(self, span: "Span") -> list[Node]: ...
    def code(self, span: "Span") -> bytes: ...
    def count_numbers(self, span: "Span") -> int: ...
    def is_self_contained(self, span: "Span") -> bool: ...
    def copy(
        self, span: "Span", protocol: int, write_text: Callable[[str], bytes]
    ) -> tuple[bytes, int]: ...
    def link(self) -> None: ...
    def unfold_near(self) -> None: ...


@dataclass(slots=True, eq=False, repr=False)
class Span:
    """A batch of a container's items, left in the file as opcodes. It holds no tensor.

    Among keys and values it stands twice, so that these still come in turn.
    """

    start: int
    end: int
    owner: SpanOwner
    numbers: bool = True  # nothing but numbers, so the opcodes can be copied as they are
    count: int = 0  # of its values; numbers are counted only on demand
    slots: range = range(0)  # that it fills in the memo
    has_calls: bool = False
    kept: list[Node] | None = None  # the values, once their identity matters

    def nodes(self) -> list[Node]:
        """Its values. Unless they are kept, they are made for the moment."""
        return self.owner.nodes(self)

    def length(self) -> int:
        return self.owner.count_numbers(self) if self.numbers else self.count


@dataclass(eq=False, repr=False)
class Pickle:
    source: Source  # offsets count from its start
    root: Node = None
    size: int = 0
    protocol: int = 0
    opcodes: dict[int, int] = field(default_factory=dict)  # byte: first offset
    names: dict[Global, Name] = field(default_factory=dict)
    calls: list[CallNode] = field(default_factory=list)
    repeats: dict[int, int] = field(default_factory=dict)  # by id: a call and its like in Spans
    persistents: list[Persistent] = field(default_factory=list)
    py2_strings: list[tuple[Py2String | Blob, int]] = field(default_factory=list)  # maybe not ASCII
    shared: dict[int, Node] = field(default_factory=dict)  # by id: what the memo handed out again
    irregular: str | None = None  # why the graph alone doesn't say all that the pickle does
    is_verbatim: bool = True  # False: its bytes are no pickle on their own, so can't be copied
    folding: SpanOwner | None = None

    def unfold_near(self) -> None:
        """Builds what a walk would miss, apart from plain lists and the depths of long ones."""
        if self.folding:
            self.folding.unfold_near()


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


def unfold(items: list[Node]) -> None:
    """Replaces the Spans among a container's items by their values, for good."""
    unfolded: list[Node] = []
    for index, item in enumerate(items):
        if type(item) is not Span:
            unfolded.append(item)
        elif index == 0 or items[index - 1] is not item:
            unfolded += item.owner.keep(item)
    items[:] = unfolded


def sequence(node: Node) -> list[Node] | None:
    """The elements of a tuple, a list or a `torch.Size`."""
    if type(node) is CallNode and callee_of(node) == ("torch", "Size"):
        match node.arguments:
            case (inner,):
                node = inner
    if type(node) is tuple:
        return list(node)
    return list(elements(node.items)) if type(node) is List else None


def pairs(node: Node, built_only: bool = False) -> list[tuple[Node, Node]] | None:
    """The entries of a dict or of an object that is filled like one.

    With `built_only`, the entries in Spans are left out, and stay in the file.
    """
    if type(node) is Dict or (type(node) is CallNode and node.items is not None):
        items = node.items or []
        if Span in map(type, items):
            if built_only:
                items = [item for item in items if type(item) is not Span]
            else:
                unfold(items)
        return list(zip(items[::2], items[1::2], strict=True))
    if callee_of(node) != ("collections", "OrderedDict"):
        return None
    match node.arguments:
        case (List() as listed,):  # Python 2 passes the entries to the constructor
            entries = [sequence(entry) or [] for entry in elements(listed.items)]
            return [(entry[0], entry[1]) for entry in entries if len(entry) == 2]
    return []


def fields(node: Node, built_only: bool = False) -> dict[str, Node]:
    """The entries that have a text key."""
    entries = pairs(node, built_only) or ()
    return {str(key): value for key, value in entries if isinstance(key, str)}
