"""The part of the machine that is not inline in its loop: filling, importing, and the rest."""

import codecs

from ckptdoctor.model.facts import Global
from ckptdoctor.pickles import opcodes
from ckptdoctor.pickles.hashing import UNHASHABLE_CLASSES
from ckptdoctor.pickles.nodes import (
    ABSENT,
    Blob,
    CallNode,
    Dict,
    List,
    Name,
    Node,
    Persistent,
    Py2String,
    Set,
    callee_of,
    named,
)
from ckptdoctor.pickles.skimming import Skimmer
from ckptdoctor.pickles.window import BrokenPickle

LONGEST_KEPT = 4096  # longer strings stay in the file
ENCODE = Global("_codecs", "encode")  # its text is the data of an array, which is not read
# Strings with a length: its width in bytes, and what they are.
COUNTED = {
    0x58: (4, "text"), 0x8D: (8, "text"), 0x43: (1, "bytes"), 0x42: (4, "bytes"),
    0x8E: (8, "bytes"), 0x96: (8, "bytearray"), 0x55: (1, "py2"), 0x54: (4, "py2"),
    0x8A: (1, "int"), 0x8B: (4, "int"),
}  # fmt: skip


class RareOpcodes(Skimmer):
    def set_items(self, target: Node, items: list[Node]) -> None:
        if len(items) % 2:
            raise ValueError("has a key without a value")
        if type(target) is Dict or callee_of(target) in UNHASHABLE_CLASSES:
            self.hashing.check(items[::2])  # another class may take any key
        if type(target) is CallNode and target.items is None:
            target.items = items
        elif type(target) is Dict or type(target) is CallNode:
            target.items.extend(items)  # type: ignore[union-attr]
        else:
            raise ValueError("fills something that is no dict")

    @staticmethod
    def append(target: Node, items: list[Node]) -> None:
        if type(target) is List:
            target.items += items
        elif type(target) is CallNode:
            target.appends = target.appends or []
            target.appends += items
        else:
            raise ValueError("appends to something that is no list")

    def build(self, target: Node, state: Node) -> None:
        if type(target) is CallNode and target.state is ABSENT:
            target.state = state
        elif type(target) in (CallNode, Name, Persistent):
            self.pickle.irregular = "it sets the state of something twice, or of an import"
        else:
            raise ValueError("sets the state of a plain value")

    def import_name(self, module: str, attribute: str, offset: int) -> Name:
        stored = Global(module, attribute)
        path = opcodes.from_python2(stored) if self.pickle.protocol < 3 else stored
        if path not in self.pickle.names:
            self.pickle.names[path] = Name(path, None if stored == path else stored, offset)
        return self.pickle.names[path]

    def make(self, call: CallNode) -> CallNode:
        self.pickle.calls.append(call)
        return call

    def py2_string(self, content: bytes, offset: int) -> Py2String:
        text = Py2String(content.decode("latin-1"))
        if not content.isascii():
            self.pickle.py2_strings.append((text, offset))
        return text

    def check_text(self, start: int, size: int) -> None:
        """Decodes a long text as a load would, unless that means a download."""
        source = self.window.source
        if source.seeks_cheaply:
            for _ in codecs.iterdecode(
                source.slice(start, size).chunks(), "utf-8", "surrogatepass"
            ):
                pass

    def counted(self, opcode: int, stack: list[Node], offset: int) -> int:
        width, kind = COUNTED[opcode]
        size, start = int.from_bytes(self.window.take(offset, width), "little"), offset + width
        if start + size > self.window.source.size:
            missing = start + size - self.window.source.size
            raise BrokenPickle(
                "the pickle ends inside a string", offset - 1, cut=True, missing=missing
            )
        if kind == "bytearray" or (size > LONGEST_KEPT and kind != "int"):
            if kind == "text" and not (stack and named(stack[-1]) == ENCODE):
                self.check_text(start, size)
            stack.append(Blob(kind, self.window.source.slice(start, size)))
            if kind == "py2":
                self.pickle.py2_strings.append((stack[-1], offset - 1))
            return start + size
        content = self.window.take(start, size)
        if kind == "text":
            stack.append(content.decode("utf-8", "surrogatepass"))
        elif kind == "int":
            stack.append(int.from_bytes(content, "little", signed=True))
        else:
            stack.append(content if kind == "bytes" else self.py2_string(content, offset - 1))
        return start + size

    def textual(self, letter: str, stack: list[Node], offset: int) -> int:
        """The opcodes whose argument is a line."""
        line = self.window.line(offset)
        end = offset + len(line) + 1
        if line.endswith(b"\r") and letter != "V":
            raise ValueError("has a carriage return in its argument")
        if letter in "ci":
            attribute = self.window.line(end)
            end += len(attribute) + 1
            name = self.import_name(line.decode(), attribute.decode(), offset - 1)
            stack.append(
                name
                if letter == "c"
                else self.make(CallNode(name, stack.pop(), "instance", offset - 1))
            )
        elif letter == "p":
            if int(line) != len(self.memo) + self.unseen_slots:
                self.put_out_of_order(int(line))
            self.memo[int(line)] = stack[-1]
        elif letter == "g":
            stack.append(self.recall(int(line)))
        elif letter in "IL":
            stack.append(line == b"01" if line in (b"00", b"01") else int(line.rstrip(b"L")))
        elif letter == "F":
            stack.append(float(line))
        elif letter == "V":
            stack.append(line.decode("raw-unicode-escape"))
        elif letter == "P":
            stack.append(Persistent(line.decode("ascii"), offset - 1))
            self.pickle.persistents.append(stack[-1])
        elif len(line) >= 2 and line[0] == line[-1] and line[0] in b"'\"":
            stack.append(self.py2_string(codecs.escape_decode(line[1:-1])[0], offset - 1))
        else:
            raise ValueError("has an argument without quotes")
        return end

    def closing(self, opcode: int, stack: list[Node], items: list[Node], offset: int) -> None:
        """The other opcodes that take the values since the last mark."""
        name = opcodes.NAMES[opcode]
        if name == "DICT":
            stack.append(Dict([]))
            self.set_items(stack[-1], items)
        elif name == "LIST":
            stack.append(List(items))
        elif name == "FROZENSET":
            self.hashing.check(items)
            stack.append(Set(items, frozen=True))
        elif name == "OBJ":
            stack.append(self.make(CallNode(items[0], tuple(items[1:]), "instance", offset)))
        elif name == "ADDITEMS":
            if type(stack[-1]) is not Set:
                raise ValueError("adds to something that is no set")
            self.hashing.check(items)
            stack[-1].items += items
        else:
            self.discard(offset)

    def discard(self, offset: int) -> None:
        """A pickler drops a value only to fetch it from the memo, when it lies on a cycle."""
        following = self.pickle.source.read(offset + 1, 16).lstrip(b"0")
        if following[:1] not in (b"g", b"h", b"j", b"\x95"):
            self.pickle.irregular = "it calls something for its effect alone"

    def rare(self, opcode: int, stack: list[Node], offset: int) -> int:
        name = opcodes.NAMES.get(opcode)
        if name == "PROTO":
            self.pickle.protocol = self.window.take(offset, 1)[0]
            if self.pickle.protocol > opcodes.HIGHEST_PROTOCOL:
                raise ValueError(f"names protocol {self.pickle.protocol}, which no Python writes")
            return offset + 1
        if name == "FRAME":
            end = offset + 8 + int.from_bytes(self.window.take(offset, 8), "little")
            if end > self.window.source.size and not self.is_excerpt:
                missing = end - self.window.source.size
                raise BrokenPickle(
                    "the pickle ends inside a frame", offset - 1, cut=True, missing=missing
                )
            return offset + 8
        if name == "APPEND":
            item = stack.pop()
            self.append(stack[-1], [item])
        elif name == "SETITEM":
            value, key = stack.pop(), stack.pop()
            self.set_items(stack[-1], [key, value])
        elif name == "TUPLE3":
            third, second = stack.pop(), stack.pop()
            stack[-1] = (stack[-1], second, third)
        elif name == "STACK_GLOBAL":
            attribute, module = stack.pop(), stack.pop()
            if not (isinstance(module, str) and isinstance(attribute, str)):
                raise BrokenPickle("the pickle computes a name to import", offset - 1, opaque=True)
            stack.append(self.import_name(str(module), str(attribute), offset - 1))
        elif name == "NEWOBJ_EX":
            keywords, arguments = stack.pop(), stack.pop()
            stack[-1] = self.make(
                CallNode(stack[-1], arguments, "new", offset - 1, keywords=keywords)
            )
        elif name == "EMPTY_SET":
            stack.append(Set([]))
        elif name == "POP":
            dropped = stack.pop()
            self.discard(offset - 1)
            arguments = dropped.arguments if type(dropped) is CallNode else None
            if stack and type(arguments) is tuple and arguments and arguments[0] is stack[-1]:
                self.pickle.irregular = "it sets an object's state through a function of its own"
        elif name == "DUP":
            stack.append(stack[-1])
            self.pickle.shared[id(stack[-1])] = stack[-1]
        elif name == "READONLY_BUFFER":
            self.pickle.irregular = "it holds a read-only buffer"
        elif name == "NEXT_BUFFER":
            raise ValueError("asks for a buffer that was passed outside the pickle")
        elif name is not None:
            raise BrokenPickle(
                "the pickle imports by copyreg extension code", offset - 1, opaque=True
            )
        else:
            raise ValueError(f"0x{opcode:02x} is no opcode")
        return offset
