"""Runs a pickle's opcodes on symbols: it builds the graph, and imports and calls nothing."""

import contextlib
import gc
import struct
from collections.abc import Callable, Iterator

from ckptdoctor.model import limits
from ckptdoctor.model.source import Memory, Source
from ckptdoctor.pickles import opcodes
from ckptdoctor.pickles.folding import Memo, Recall
from ckptdoctor.pickles.nodes import CallNode, Dict, List, Node, Persistent, Pickle
from ckptdoctor.pickles.rare_opcodes import COUNTED, RareOpcodes
from ckptdoctor.pickles.skimming import FILLABLE
from ckptdoctor.pickles.window import BrokenPickle

_u4 = struct.Struct("<I").unpack_from
_i4 = struct.Struct("<i").unpack_from
_f8 = struct.Struct(">d").unpack_from


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """Nothing in a graph is garbage while it is read, and looking for some doubles the time."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def forget(source: Source) -> None:
    """Drops the pickles that `parse` remembers, so that they are freed without a collection."""
    vars(source).pop("parsed_pickles", None)


def parse(source: Source) -> Pickle:
    """The pickle at the start of a source. Raises BrokenPickle if there is none.

    The result is remembered with the bytes it came from, so a conversion that copies a pickle
    whole doesn't read it again.
    """
    origin, start, available = source.origin(0)
    parsed: dict[int, Pickle] = vars(origin).setdefault("parsed_pickles", {})
    if start in parsed and parsed[start].size <= available:
        return parsed[start]
    with without_collection():
        pickle = Machine(source).run()
    if pickle.size <= available:
        parsed[start] = pickle
    return pickle


def _items(code: bytes, first_slot: int, recall: Recall) -> tuple[list[Node], Memo, Memo]:
    """Runs the opcodes of a Span on their own. Returns its values, its memo and what it shares."""
    machine = Machine(Memory(b"(" + code + b"t."))
    machine.skims_records, machine.is_excerpt = False, True
    machine.unseen_slots, machine.recall_folded = first_slot, recall
    with without_collection():
        values = list(machine.run().root)
    if machine.pickle.irregular:
        raise BrokenPickle(machine.pickle.irregular, 0, opaque=True)
    machine.folding.memo = {}  # its Spans of numbers outlive it, and need none
    return values, machine.memo, machine.pickle.shared


class Machine(RareOpcodes):
    # For formats with data after a BUILD: takes the stack and the offset, returns where to go on.
    after_build: Callable[[list[Node], int], int] | None = None

    def __init__(self, source: Source, skims: bool = True) -> None:
        super().__init__(source, skims, _items)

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
                    if (slot := _u4(data, at)[0]) != len(memo) + self.unseen_slots:
                        self.put_out_of_order(slot)
                    memo[slot] = stack[-1]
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
                    if data[at] != len(memo) + self.unseen_slots:
                        self.put_out_of_order(data[at])
                    memo[data[at]] = stack[-1]
                    at += 1
                elif opcode == 0x94:  # MEMOIZE
                    memo[len(memo) + self.unseen_slots] = stack[-1]
                elif opcode == 0x28:  # MARK
                    marks.append(stack)
                    if stack and type(stack[-1]) in FILLABLE and self.skims:
                        if end := self.skip_batch(marks, base + at):
                            marks.pop()
                            at = end - base
                            continue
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
                    stack[-1] = item = CallNode(stack[-1], item, how, base + at - 1)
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
                elif opcode in COUNTED:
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
            raise BrokenPickle(
                f"{opcodes.NAMES.get(opcode, 'byte')} {what}", base + at - 1
            ) from None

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
