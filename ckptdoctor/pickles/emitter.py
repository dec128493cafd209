"""Writes a graph as a pickle, passing every node through the caller's edits on the way.

At protocol 2 it uses only the opcodes that `torch.save` writes, which are those that
`weights_only` accepts. It writes no frames, which are optional.
"""

import codecs
import itertools
import struct
from collections.abc import Callable, Iterable, Iterator

from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.facts import Global
from ckptdoctor.model.source import CHUNK, Memory, Source
from ckptdoctor.pickles import opcodes
from ckptdoctor.pickles.nodes import (
    ABSENT,
    GETATTR,
    Blob,
    CallNode,
    Dict,
    List,
    Name,
    Node,
    Persistent,
    Pickle,
    Py2String,
    Set,
    Span,
    call,
)
from ckptdoctor.pickles.skimming import BATCH

_CONSTANTS = {None: b"N", True: b"\x88", False: b"\x89"}
_TUPLE_OPCODES = (b")", b"\x85", b"\x86", b"\x87")
# By kind: the opcodes for a length of one, four and eight bytes.
_STRING_OPCODES = {
    "text": (None, b"X", b"\x8d"),
    "bytes": (b"C", b"B", b"\x8e"),
    "bytearray": (None, None, b"\x96"),
    "py2": (b"U", b"T", None),
}
# The opcodes of bytes, sets and byte arrays, which a copied Span would keep.
_PROTOCOLS_OF_COPIED = {0x42: 3, 0x43: 3, 0x8F: 4, 0x90: 4, 0x91: 4, 0x96: 5}
# A task yields the nodes to write next, or a _Raw whose bytes are written as they are.
Task = Iterator[Node]


class _Raw:
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self.chunks = chunks


def _integer(number: int) -> bytes:
    if 0 <= number < 1 << 16:
        return b"K%c" % number if number < 256 else b"M" + struct.pack("<H", number)
    if -(1 << 31) <= number < 1 << 31:
        return b"J" + struct.pack("<i", number)
    data = number.to_bytes(number.bit_length() // 8 + 1, "little", signed=True)
    return (
        b"\x8a%c" % len(data) if len(data) < 256 else b"\x8b" + struct.pack("<i", len(data))
    ) + data


def _as_latin1_text(content: Source) -> Iterator[bytes]:
    return (text.encode() for text in codecs.iterdecode(content.chunks(), "latin-1"))


class Emitter:
    def __init__(
        self,
        protocol: int,
        pickle: Pickle,
        edit: Callable[[Node], Node] = lambda node: node,
        rename: Callable[[Global], Global] = lambda name: name,
        on_span: Callable[[Span | None], None] = lambda span: None,
        keeps_data: bool = False,
    ) -> None:
        """`pickle` is where the nodes came from.

        `on_span` is given each Span before its nodes are edited, and None after them.
        `keeps_data` says that `edit` changes no plain data, whose opcodes may then be copied.
        """
        if pickle.folding:
            pickle.folding.link()
        needed = max(_PROTOCOLS_OF_COPIED.get(opcode, 2) for opcode in (0, *pickle.opcodes))
        self.copies_spans = keeps_data and needed <= protocol
        self.on_span = on_span
        self.open_spans: list[Span] = []
        self.protocol, self.edit, self.rename = protocol, edit, rename
        self.shared = pickle.shared
        self.out = bytearray()
        self.slots: dict[object, int] = {}  # by id of a node, or by Global
        self.copied_slots = 0  # that the opcodes of copied Spans fill
        self.edited: dict[int, tuple[Node, Node]] = {}  # keeps both alive, so their ids stay
        self.building: dict[int, int] = {}  # by id: the slots that were filled when it was begun
        self.in_span = 0  # the nodes of a Span are made for the moment, and are not remembered

    def chunks(self, root: Node) -> Iterator[bytes]:
        out = self.out
        out += b"\x80%c" % self.protocol
        tasks: list[Task] = [iter([root])]
        while tasks:
            for node in tasks[-1]:
                kind = type(node)
                if kind is int:
                    out += _integer(node)
                elif node is None or kind is bool:
                    out += _CONSTANTS[node]
                elif kind is float:
                    out += b"G" + struct.pack(">d", node)
                elif kind is _Raw:
                    for chunk in node.chunks:
                        out += chunk
                        yield from self._full()
                elif task := self._start(node):
                    tasks.append(task)
                    break
            else:
                tasks.pop()
            yield from self._full()
        yield bytes(out + b".")

    def _full(self) -> Iterator[bytes]:
        if len(self.out) >= CHUNK:
            yield bytes(self.out)
            self.out.clear()

    def _get(self, key: object) -> bool:
        slot = self.slots.get(key)
        if slot is not None:
            self.out += b"h%c" % slot if slot < 256 else b"j" + struct.pack("<I", slot)
        return slot is not None

    def _put(self, key: object) -> None:
        if key is not None:
            slot = self.slots[key] = len(self.slots) + self.copied_slots
            self.out += b"q%c" % slot if slot < 256 else b"r" + struct.pack("<I", slot)

    def _start(self, original: Node) -> Task | None:
        if id(original) in self.edited:
            node, is_kept = self.edited[id(original)][1], True
        else:
            node = original if type(original) is str else self.edit(original)
            is_plain = type(original) in (str, tuple, bytes, Py2String)
            is_kept = id(original) in self.shared or not (is_plain or self.in_span)
            if is_kept:
                self.edited[id(original)] = original, node
        if node is None or type(node) in (int, float, bool):
            return iter([node])
        if type(node) is Name:
            return self._name(node)
        if self._get(id(node)):
            return None
        key = id(node) if is_kept else None
        if type(node) is str:
            data = node.encode("utf-8", "surrogatepass")
            self.out += self._header("text", len(data)) + data
            self._put(key)
            return None
        return self._composite(node, key)

    def _composite(self, node: Node, key: int | None) -> Task:
        if type(node) is List:
            self.out += b"]"
            self._put(key)
            yield from self._batches(node.items, b"e")
        elif type(node) is Dict:
            self.out += b"}"
            self._put(key)
            yield from self._batches(node.items, b"u")
        elif type(node) is Set and self.protocol >= 4 and not node.frozen:
            self.out += b"\x8f"
            self._put(key)
            yield from self._batches(node.items, b"\x90")
        else:
            # Its parts come first. If one leads back to it, it is built there, as pickle does.
            if self.building.get(id(node)) == len(self.slots):  # nothing on the way can be filled
                raise Refusal("a value would be made of itself, which a pickle can't express")
            self.building[id(node)] = len(self.slots)
            yield from self._immutable(node)
            self.building.pop(id(node), None)
            if key is not None and key in self.slots:
                self.out += b"0"
                self._get(key)
                return
            self._put(key)
            if type(node) is CallNode:
                yield from self._batches(node.appends or [], b"e")
                yield from self._batches(node.items or [], b"u")
                if node.state is not ABSENT:
                    yield node.state
                    self.out += b"b"

    def _batches(self, items: list[Node], closer: bytes) -> Task:
        for is_span, run in itertools.groupby(items, lambda item: type(item) is Span):
            if not is_span:
                while batch := list(itertools.islice(run, BATCH * (2 if closer == b"u" else 1))):
                    self.out += b"("
                    yield from batch
                    self.out += closer
                continue
            for span in dict.fromkeys(run):  # in a dict, it stands twice
                self.out += b"("
                self.in_span += span.kept is None
                if span.numbers or (self.copies_spans and span.owner.is_self_contained(span)):
                    code, slots = span.owner.copy(span, self.protocol, self._shared_text)
                    self.copied_slots += slots
                    yield _Raw([code])
                else:
                    yield from self._records(span)
                self.in_span -= span.kept is None
                self.out += closer

    def _shared_text(self, text: str) -> bytes:
        """The opcodes for a text, which are a reference from the second time on."""
        start = len(self.out)
        self._start(text)
        code = bytes(self.out[start:])
        del self.out[start:]
        return code

    def _records(self, span: Span) -> Task:
        self.open_spans.append(span)
        self.on_span(span)
        yield from span.nodes()
        self.open_spans.pop()
        self.on_span(self.open_spans[-1] if self.open_spans else None)

    def _immutable(self, node: Node) -> Task:
        if type(node) is tuple:
            self.out += b"(" * (len(node) > 3)
            yield from node
            self.out += _TUPLE_OPCODES[len(node)] if len(node) <= 3 else b"t"
        elif type(node) is CallNode:
            yield from self._call(node)
        elif type(node) is Persistent:
            yield node.identity
            self.out += b"Q"
        elif type(node) is Set and self.protocol >= 4:
            self.out += b"("
            yield from node.items
            self.out += b"\x91"
        elif type(node) is Set:
            maker = "builtins.frozenset" if node.frozen else "builtins.set"
            yield from self._call(call(maker, List(node.items)))
        elif type(node) is Blob:
            yield from self._string(node.kind, node.content)
        elif type(node) is bytes:
            yield from self._string("bytes", Memory(node))
        else:
            yield from self._string("py2", Memory(node.encode("latin-1")))

    def _call(self, node: CallNode) -> Task:
        has_keywords = node.keywords is not None and getattr(node.keywords, "items", True)
        if node.how == "instance":
            self.out += b"("
            yield from (node.callee, *node.arguments)
            self.out += b"o"
        elif has_keywords and self.protocol < 4:
            arguments = node.callee, node.arguments, node.keywords
            yield from self._call(call("copyreg.__newobj_ex__", *arguments))
        else:
            yield from (node.callee, node.arguments, *([node.keywords] if has_keywords else []))
            self.out += b"\x92" if has_keywords else b"\x81" if node.how == "new" else b"R"

    def _header(self, kind: str, size: int) -> bytes:
        for opcode, layout in zip(_STRING_OPCODES[kind], ("<B", "<I", "<Q"), strict=True):
            fits = size < 1 << 8 * struct.calcsize(layout)
            if opcode and fits and (layout != "<Q" or self.protocol >= 4):
                return opcode + struct.pack(layout, size)
        raise Refusal(f"a string of {size:,} bytes needs pickle protocol 4, and so Python 3.4")

    def _string(self, kind: str, content: Source) -> Task:
        if kind == "bytearray" and self.protocol < 5:
            yield from self._call(call("builtins.bytearray", Blob("bytes", content)))
        elif kind == "bytes" and self.protocol < 3:
            yield Name(Global("_codecs", "encode"))
            self.out += self._header("text", sum(map(len, _as_latin1_text(content))))
            yield from (_Raw(_as_latin1_text(content)), "latin1")
            self.out += b"\x86R"
        else:
            self.out += self._header(kind, content.size)
            yield _Raw(content.chunks())

    def _name(self, node: Name) -> Task:
        path = self.rename(node.path)
        if self._get(path):
            return
        owner, _, attribute = path.name.rpartition(".")
        if self.protocol >= 4:
            yield from path
            self.out += b"\x93"
        elif owner:  # as Python's own pickler stores a nested class
            self.rename, rename = (lambda name: name), self.rename
            yield from self._call(
                CallNode(Name(GETATTR), (Name(Global(path.module, owner)), attribute))
            )
            self.rename = rename
        else:
            is_as_stored = path == node.path and self.protocol < 3
            spelled = node.stored if node.stored and is_as_stored else self._spelling(path)
            if "\n" in str(spelled):
                raise Refusal(f"the name {path} can't be written at protocol {self.protocol}")
            self.out += "c{}\n{}\n".format(*spelled).encode("utf-8", "surrogatepass")
        self._put(path)

    def _spelling(self, path: Global) -> Global:
        if self.protocol >= 3:
            return path
        for candidate in (opcodes.to_python2(path), path):
            if opcodes.from_python2(candidate) == path:
                return candidate
        raise Refusal(f"at protocol 2, {path} would be taken for a module of Python 2")


def dumps(root: Node) -> bytes:
    return b"".join(Emitter(2, Pickle(Memory(b""))).chunks(root))
