"""Runs a pickle's opcodes on symbols: it builds the graph, and imports and calls nothing."""

import bisect
import codecs
import functools
import gc
import struct
from collections.abc import Callable

from ckptdoctor.model import limits
from ckptdoctor.model.facts import Global
from ckptdoctor.model.source import Memory, Source
from ckptdoctor.pickles import opcodes, records
from ckptdoctor.pickles.nodes import (
    ABSENT,
    Blob,
    Call,
    Dict,
    List,
    Name,
    Node,
    Persistent,
    Pickle,
    Py2String,
    Set,
    Span,
    named,
)
from ckptdoctor.pickles.window import Broken, Window

LONGEST_KEPT = 4096  # longer strings stay in the file
BATCH = 1000  # items that a pickler appends at once
WORTH_SKIMMING = 1 << 18  # bytes left in the pickle; compiling a template takes milliseconds
MOST_FAILED_SKIMS = 8

_u4 = struct.Struct("<I").unpack_from
_i4 = struct.Struct("<i").unpack_from
_f8 = struct.Struct(">d").unpack_from
# Strings with a length: its width in bytes, and what they are.
_COUNTED = {
    0x58: (4, "text"), 0x8D: (8, "text"), 0x43: (1, "bytes"), 0x42: (4, "bytes"),
    0x8E: (8, "bytes"), 0x96: (8, "bytearray"), 0x55: (1, "py2"), 0x54: (4, "py2"),
    0x8A: (1, "int"), 0x8B: (4, "int"),
}  # fmt: skip


def parse(source: Source) -> Pickle:
    """The pickle at the start of a source. Raises Broken if there is none.

    The result is remembered with the bytes it came from, so a conversion that copies a pickle
    whole doesn't read it again.
    """
    origin, start, available = source.origin(0)
    parsed: dict[int, Pickle] = vars(origin).setdefault("parsed_pickles", {})
    if start in parsed and parsed[start].size <= available:
        return parsed[start]
    collecting = gc.isenabled()
    gc.disable()  # nothing made here is garbage, and looking for it doubles the time
    try:
        pickle = Machine(source).run()
    finally:
        if collecting:
            gc.enable()
    if pickle.size <= available:
        parsed[start] = pickle
    return pickle


def _items(code: bytes, memo: dict[int, Node], first_slot: int) -> "Machine":
    """Runs the opcodes of some list items on their own. The root is a list of them."""
    machine = Machine(Memory(b"](" + code + b"e."), skims=False)
    machine.memo, machine.unseen_slots = dict(memo), first_slot - len(memo)
    machine.run()
    return machine


def _unfold(source: Source, memo: dict[int, Node], span: Span) -> list[Node]:
    code = source.read(span.start, span.end - span.start)
    items: list[Node] = _items(code, memo, span.first_memo).pickle.root.items
    return items


def _is_data(call: Call) -> bool:
    """Whether calls like this one can differ in their strings and numbers and mean the same."""
    callee = named(call.callee)
    if callee is None or callee.package == "torch" or type(call.arguments) is not tuple:
        return False
    return callee == ("_codecs", "encode") or not any(type(a) is str for a in call.arguments)


class Machine:
    # For formats with data after a BUILD: takes the stack and the offset, returns where to go on.
    after_build: Callable[[list[Node], int], int] | None = None

    def __init__(self, source: Source, skims: bool = True) -> None:
        self.pickle = Pickle(source)
        self.window = Window(source)
        self.memo: dict[int, Node] = {}
        self.skims = skims
        self.unseen_slots = 0  # memo slots inside Spans
        self.spans: list[tuple[Span, int, dict[int, Node]]] = []  # with end slot and references
        self.templates: list[tuple[records.Template, list[Call], dict[int, Node]]] = []
        self.failed_skims = 0
        self.batch_size = 0
        self.unfold_numbers: Callable[[Span], list[Node]] = functools.partial(_unfold, source, {})

    def run(self, start: int = 0) -> Pickle:
        """The loop holds the frequent opcodes inline, most frequent first, for speed."""
        pickle, window, memo = self.pickle, self.window, self.memo
        shared, calls, first = pickle.shared, pickle.calls, pickle.opcodes
        stack: list[Node] = []
        marks: list[list[Node]] = []  # the stacks that each open MARK has set aside
        data, base, last, at = b"", start, -1, 0
        opcode, item = 0, None
        try:
            while True:
                if at > last:
                    limits.STACK.check(len(stack))
                    window.move(base + at)
                    data, base, last, at = window.data, window.base, window.last, 0
                opcode = data[at]
                if opcode not in first:
                    first[opcode] = base + at
                at += 1
                if opcode == 0x72:  # LONG_BINPUT
                    memo[_u4(data, at)[0]] = stack[-1]
                    at += 4
                elif opcode == 0x68:  # BINGET
                    at += 1
                    item = memo[data[at - 1]] if data[at - 1] in memo else self.recall(data[at - 1])
                    shared[id(item)] = item
                    stack.append(item)
                elif opcode == 0x4B:  # BININT1
                    stack.append(data[at])
                    at += 1
                elif opcode == 0x71:  # BINPUT
                    memo[data[at]] = stack[-1]
                    at += 1
                elif opcode == 0x94:  # MEMOIZE
                    memo[len(memo) + self.unseen_slots] = stack[-1]
                elif opcode == 0x28:  # MARK
                    if stack and type(stack[-1]) is List and self.skims:
                        end = self.skip_batch(stack[-1], base + at)
                        data, base, last, at = window.data, window.base, window.last, end[1]
                        if end[0]:
                            continue
                    marks.append(stack)
                    stack = []
                    if len(marks) > limits.NESTING.most:
                        limits.NESTING.check(len(marks))
                elif opcode == 0x58 and _u4(data, at)[0] < 256:  # BINUNICODE
                    at += 4 + (size := data[at])
                    stack.append(data[at - size : at].decode("utf-8", "surrogatepass"))
                elif opcode == 0x74:  # TUPLE
                    item, stack = tuple(stack), marks.pop()
                    stack.append(item)
                elif opcode == 0x52 or opcode == 0x81:  # REDUCE, NEWOBJ
                    item = stack.pop()
                    how = "call" if opcode == 0x52 else "new"
                    stack[-1] = item = Call(stack[-1], item, how, base + at - 1)
                    calls.append(item)
                elif opcode == 0x85:  # TUPLE1
                    stack[-1] = (stack[-1],)
                elif opcode == 0x8C:  # SHORT_BINUNICODE
                    at += 1 + (size := data[at])
                    stack.append(data[at - size : at].decode("utf-8", "surrogatepass"))
                elif opcode == 0x29:  # EMPTY_TUPLE
                    stack.append(())
                elif opcode == 0x89:  # NEWFALSE
                    stack.append(False)
                elif opcode == 0x51:  # BINPERSID
                    stack[-1] = item = Persistent(stack[-1], base + at - 1)
                    pickle.persistents.append(item)
                elif opcode == 0x4D:  # BININT2
                    stack.append(data[at] | data[at + 1] << 8)
                    at += 2
                elif opcode == 0x6A:  # LONG_BINGET
                    at += 4
                    item = self.recall(_u4(data, at - 4)[0])
                    stack.append(item)
                elif opcode == 0x86:  # TUPLE2
                    item = stack.pop()
                    stack[-1] = (stack[-1], item)
                elif opcode == 0x7D:  # EMPTY_DICT
                    stack.append(Dict([]))
                elif opcode == 0x5D:  # EMPTY_LIST
                    stack.append(List([]))
                elif opcode == 0x75:  # SETITEMS
                    item, stack = stack, marks.pop()
                    self.set_items(stack[-1], item)
                elif opcode == 0x65:  # APPENDS
                    item, stack = stack, marks.pop()
                    self.append(stack[-1], item)
                elif opcode == 0x62:  # BUILD
                    item = stack.pop()
                    self.build(stack[-1], item)
                    if self.after_build:
                        at = self.after_build(stack, base + at) - base
                elif opcode == 0x47:  # BINFLOAT
                    stack.append(_f8(data, at)[0])
                    at += 8
                elif opcode == 0x4A:  # BININT
                    stack.append(_i4(data, at)[0])
                    at += 4
                elif opcode == 0x4E:  # NONE
                    stack.append(None)
                elif opcode == 0x88:  # NEWTRUE
                    stack.append(True)
                elif opcode == 0x2E:  # STOP
                    return self.finish(stack[-1], base + at, len(stack) > 1 or bool(marks))
                elif opcode in _COUNTED:
                    at = self.counted(opcode, stack, base + at) - base
                elif opcode in b"cFgiILpPSV":
                    if opcode == 0x69:  # INST takes the values since the mark
                        item, stack = tuple(stack), marks.pop()
                        stack.append(item)
                    at = self.textual(chr(opcode), stack, base + at) - base
                elif opcode in b"1dlo\x90\x91" or (opcode == 0x30 and not stack):
                    item, stack = stack, marks.pop()
                    self.closing(opcode, stack, item, base + at - 1)
                else:
                    at = self.rare(opcode, stack, base + at) - base
        except (IndexError, ValueError) as error:
            if base + at > window.source.size:
                raise window.cut() from None
            what = "finds too few values on the stack" if type(error) is IndexError else error
            raise Broken(f"{opcodes.NAMES.get(opcode, 'byte')} {what}", base + at - 1) from None

    def finish(self, root: Node, size: int, leftovers: bool) -> Pickle:
        pickle = self.pickle
        pickle.root, pickle.size = root, size
        if self.memo:
            limits.MEMO_GAP.check(max(self.memo) - len(self.memo) - self.unseen_slots)
        if 0x80 not in pickle.opcodes:
            pickle.protocol = 0 if opcodes.TEXT_OPCODES.issuperset(pickle.opcodes) else 1
        if leftovers:
            pickle.irregular = "it builds values that it doesn't return"
        return pickle

    def recall(self, slot: int) -> Node:
        if slot not in self.memo:
            index = bisect.bisect(self.spans, slot, key=lambda entry: entry[0].first_memo) - 1
            if index < 0 or slot >= self.spans[index][1]:
                raise ValueError(f"reads memo slot {slot}, which is empty")
            span, end, references = self.spans[index]
            code = self.pickle.source.read(span.start, span.end - span.start)
            inner = _items(code, references, span.first_memo)
            span.kept = inner.pickle.root.items
            self.unseen_slots -= end - span.first_memo
            for filled in range(span.first_memo, end):
                self.memo.setdefault(filled, inner.memo[filled])
        node = self.memo[slot]
        self.pickle.shared[id(node)] = node
        return node

    def skip_batch(self, target: List, offset: int) -> tuple[bool, int]:
        """Adds a batch as one Span if it can. Returns whether it did, and where to go on."""
        window = self.window
        at = offset - window.base
        numbers = records.FLOAT_BATCH if window.data[at] == 0x47 else records.INTEGER_BATCH
        if (found := numbers.match(window.data, at)) and found.end() - at > 32:
            self.pickle.opcodes.setdefault(window.data[at], offset)
            self.pickle.opcodes.setdefault(0x65, offset)
            target.items.append(Span(offset, window.base + found.end() - 1, self.unfold_numbers))
            return True, found.end()
        long = len(target.items) >= BATCH and window.source.size - offset >= WORTH_SKIMMING
        if not (long or (self.templates and len(target.items) >= BATCH)):
            return False, at
        if self.failed_skims >= MOST_FAILED_SKIMS:
            return False, at
        for wanted in (2 * self.batch_size, 1 << 24):  # a batch must lie in the window whole
            if window.last - (offset - window.base) < min(wanted, window.source.size - offset - 1):
                window.move(offset, 2 * wanted)
            if (end := self.skip_records(target, offset)) is not None:
                self.failed_skims = 0
                return True, end
            self.learn(offset)
            if not self.templates:
                break
        self.failed_skims += 1
        return False, offset - window.base

    def learn(self, offset: int) -> None:
        self.templates = []
        at, next_slot = offset - self.window.base, len(self.memo) + self.unseen_slots
        for template in records.learn(self.window.data, at, self.pickle.protocol >= 4):
            if all(slot in self.memo for slot in template.references):
                references = {slot: self.recall(slot) for slot in template.references}
                try:
                    example = _items(template.example, references, next_slot).pickle
                except Broken:
                    continue
                if all(map(_is_data, example.calls)) and not example.irregular:
                    self.templates.append((template, example.calls, references))

    def skip_records(self, target: List, offset: int) -> int | None:
        window, pickle = self.window, self.pickle
        references = {slot: node for *_, read in self.templates for slot, node in read.items()}
        if not self.templates or any(self.memo[s] is not node for s, node in references.items()):
            return None
        slot = end_slot = len(self.memo) + self.unseen_slots + (0 not in self.memo)  # Python 2: 1
        templates = [template for template, *_ in self.templates]
        found = records.skim(templates, window.data, offset - window.base, slot)
        if found is None:
            return None
        for (template, calls, _), count in zip(self.templates, found[1], strict=True):
            end_slot += count * template.memo_slots
            for opcode in template.opcodes if count else ():
                pickle.opcodes.setdefault(opcode, offset)
            for call in calls if count else ():
                if id(call) not in pickle.repeats:
                    call.offset = offset
                    pickle.calls.append(call)
                pickle.repeats[id(call)] = pickle.repeats.get(id(call), 0) + count
        unfold = functools.partial(_unfold, pickle.source, references)
        span = Span(offset, window.base + found[0], unfold, numbers=False, first_memo=slot)
        target.items.append(span)
        self.spans.append((span, end_slot, references))
        self.unseen_slots += end_slot - slot
        self.batch_size = span.end - span.start
        return found[0] + 1

    @staticmethod
    def set_items(target: Node, items: list[Node]) -> None:
        if len(items) % 2:
            raise ValueError("has a key without a value")
        if type(target) is Call and target.items is None:
            target.items = items
        elif type(target) is Dict or type(target) is Call:
            target.items.extend(items)  # type: ignore[union-attr]
        else:
            raise ValueError("fills something that is no dict")

    @staticmethod
    def append(target: Node, items: list[Node]) -> None:
        if type(target) is List:
            target.items += items
        elif type(target) is Call:
            target.appends = target.appends or []
            target.appends += items
        else:
            raise ValueError("appends to something that is no list")

    def build(self, target: Node, state: Node) -> None:
        if type(target) is Call and target.state is ABSENT:
            target.state = state
        elif type(target) in (Call, Name, Persistent):
            self.pickle.irregular = "it sets the state of something twice, or of an import"
        else:
            raise ValueError("sets the state of a plain value")

    def import_name(self, module: str, attribute: str, offset: int) -> Name:
        stored = Global(module, attribute)
        path = opcodes.from_python2(stored) if self.pickle.protocol < 3 else stored
        if path not in self.pickle.names:
            self.pickle.names[path] = Name(path, None if stored == path else stored, offset)
        return self.pickle.names[path]

    def make(self, call: Call) -> Call:
        self.pickle.calls.append(call)
        return call

    def py2_string(self, content: bytes, offset: int) -> Py2String:
        text = Py2String(content.decode("latin-1"))
        if not content.isascii():
            self.pickle.py2_strings.append((text, offset))
        return text

    def counted(self, opcode: int, stack: list[Node], offset: int) -> int:
        width, kind = _COUNTED[opcode]
        size, start = int.from_bytes(self.window.take(offset, width), "little"), offset + width
        if start + size > self.window.source.size:
            missing = start + size - self.window.source.size
            raise Broken("the pickle ends inside a string", offset - 1, cut=True, missing=missing)
        if kind == "bytearray" or (size > LONGEST_KEPT and kind != "int"):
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
                else self.make(Call(name, stack.pop(), "instance", offset - 1))
            )
        elif letter == "p":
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
            stack.append(Set(items, frozen=True))
        elif name == "OBJ":
            stack.append(self.make(Call(items[0], tuple(items[1:]), "instance", offset)))
        elif name == "ADDITEMS":
            if type(stack[-1]) is not Set:
                raise ValueError("adds to something that is no set")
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
            if end > self.window.source.size and self.skims:  # a Span may end inside a frame
                missing = end - self.window.source.size
                raise Broken(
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
                raise Broken("the pickle computes a name to import", offset - 1, opaque=True)
            stack.append(self.import_name(str(module), str(attribute), offset - 1))
        elif name == "NEWOBJ_EX":
            keywords, arguments = stack.pop(), stack.pop()
            stack[-1] = self.make(Call(stack[-1], arguments, "new", offset - 1, keywords=keywords))
        elif name == "EMPTY_SET":
            stack.append(Set([]))
        elif name == "POP":
            dropped = stack.pop()
            self.discard(offset - 1)
            arguments = dropped.arguments if type(dropped) is Call else None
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
            raise Broken("the pickle imports by copyreg extension code", offset - 1, opaque=True)
        else:
            raise ValueError(f"0x{opcode:02x} is no opcode")
        return offset
