"""Checks a batch of plain opcodes with Python's own unpickler, which runs nothing of the file's.

The unpickler gets only opcodes that the scanner has vouched for, so it can import nothing, and all
that it can call is a stand-in. It is also kept from hashing, which a file could make endless: each
opcode that fills a dict or a set is rewritten to hand the items to `persistent_load` instead.
After each batch, its values in the memo are replaced by two stand-ins, which frees them.
"""

import bisect
import functools
import io
import itertools
import operator
import pickle
import struct
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ckptdoctor.pickles import scanning, stand_ins
from ckptdoctor.pickles.hashing import Hashing
from ckptdoctor.pickles.nodes import Name, Node
from ckptdoctor.pickles.scanning import Batch
from ckptdoctor.pickles.stand_ins import Callees, Signature, Unhashable

# The opcodes that push a slot's stand-in, while an Unhashable is on top of the stack.
HASHABLE, UNHASHABLE = pickle.NEWTRUE, pickle.DUP
_UNDECIDED = b"?"
_NEXT_STAND_IN = b"cnext\nstand-in\n"
_SLOTS_AT_ONCE = 1 << 16
# What goes before an opcode that would hash. It takes entries away as a tuple, and members as a
# list. The opcode then puts None into the container, which shows that it is of the right type.
_DIVERSIONS = [b""] * 256
_DIVERSIONS[scanning.SETITEMS] = b"tQ0(NN"
_DIVERSIONS[ord(pickle.SETITEM)] = b"\x86Q0NN"
_DIVERSIONS[scanning.ADDITEMS] = b"lQ0(N"
_DIVERSIONS[ord(pickle.FROZENSET)] = b"lQ0("
_HASHING = bytes(opcode for opcode in range(256) if _DIVERSIONS[opcode])
_LONG_STRINGS = pickle.BINUNICODE + pickle.BINBYTES
_KEYS = operator.itemgetter(slice(None, None, 2))


class Outcome(NamedTuple):
    length: int  # how many values the batch has
    slots: int  # that it fills in the memo
    calls: Counter[Signature]
    texts: str  # holds the keys that are text, if the batch fills a dict


@functools.cache
def _block_of_slots(before: bytes, after: bytes) -> bytes:
    code = bytearray(before + bytes(4) + after) * _SLOTS_AT_ONCE
    step = len(code) // _SLOTS_AT_ONCE
    code[len(before) :: step] = bytes(range(256)) * 256
    code[len(before) + 1 :: step] = b"".join(bytes([byte]) * 256 for byte in range(256))
    return bytes(code)


def _for_each_slot(before: bytes, slots: range, after: bytes = b"") -> bytearray:
    """Repeats some opcodes, with each slot's number in their middle."""
    code, step = bytearray(), len(before) + 4 + len(after)
    for block in range(slots.start // _SLOTS_AT_ONCE, -(-slots.stop // _SLOTS_AT_ONCE)):
        start = block * _SLOTS_AT_ONCE
        low, high = max(0, slots.start - start), min(_SLOTS_AT_ONCE, slots.stop - start)
        part = bytearray(_block_of_slots(before, after)[low * step : high * step])
        for place, byte in enumerate(block.to_bytes(2, "little"), len(before) + 2):
            if byte:
                part[place::step] = bytes([byte]) * (high - low)
        code += part
    return code


class _Unpickler(pickle.Unpickler):
    def __init__(self, diverted: list[Any]) -> None:
        self.stream = io.BytesIO()
        self.waiting: Iterator[object] = iter(())
        self.diverted = diverted
        super().__init__(self.stream, encoding="ascii")

    @property
    def persistent_load(self) -> Any:
        return self.diverted.append

    def run(self, code: list[bytes | bytearray], is_framed: bool = True) -> Any:
        """A frame is read in one step, but its rest spoils the run after an error."""
        code.append(pickle.STOP)
        if is_framed:
            code.insert(0, struct.pack("<BQ", scanning.FRAME, sum(map(len, code))))
        self.stream.__init__(b"".join(code))  # type: ignore[misc]
        return self.load()

    def find_class(self, module: str, name: str) -> Any:
        return next(self.waiting)


def _keys_in(diverted: list[Any]) -> list[Any]:
    """The keys among entries, and the members of sets."""
    entries, members = diverted, []
    if list in set(map(type, diverted)):
        entries = stand_ins.tuples_among(diverted)
        members = [each for each in diverted if type(each) is list]
    if any(length % 2 for length in set(map(len, entries))):
        raise ValueError("a key has no value")
    keys = functools.reduce(operator.iadd, map(_KEYS, entries), list[Any]())
    return functools.reduce(operator.iadd, members, keys)


def _shorten_strings(batch: Batch) -> None:
    """A long string is a piece of its own. It is checked here, and need not be copied again."""
    pieces, are_strings = batch.pieces, scanning.flags(batch.heads, _LONG_STRINGS)
    for index in itertools.compress(itertools.count(), are_strings):
        piece = pieces[index]
        if 256 <= len(piece) - 5 == int.from_bytes(piece[1:5], "little"):
            if piece[:1] == pickle.BINUNICODE:
                str(memoryview(piece)[5:], "utf-8", "surrogatepass")
            pieces[index] = piece[:1] + bytes(4)


class _Kinds(dict[type, int]):
    def __missing__(self, kind: type) -> int:
        self[kind] = ord(HASHABLE if stand_ins.is_hashable_type(kind) else UNHASHABLE)
        return self[kind]


class DryRun:
    """Follows the machine's memo. Its unpickler is made anew after each batch that fails."""

    def __init__(self, hashing: Hashing) -> None:
        self.hashing = hashing
        self.first_slot = 0
        self.kinds = bytearray()  # for each slot, HASHABLE or UNHASHABLE
        self.known: dict[int, object] = {}  # by slot: the texts and classes that the machine has
        self.diverted: list[Any] = []
        self.callees = Callees(self.diverted)
        self.kind_of_type = _Kinds({tuple: ord(_UNDECIDED)})
        self.usual_slots = 0  # how many the last batch filled
        self.has_tuple_keys = False  # until then, the tuples in the memo count as unhashable
        self.unpickler: _Unpickler | None = None

    @property
    def next_slot(self) -> int:
        return self.first_slot + len(self.kinds)

    def follow(self, nodes: Mapping[int, Node]) -> None:
        """Takes in the slots that the machine has filled since, and older ones that it has read."""
        first, known = self.next_slot, dict[int, object]()
        for slot, node in nodes.items():
            if slot >= first:
                self.kinds += UNHASHABLE if self.hashing.obstacle(node) else HASHABLE
            elif type(node) is tuple and not self.hashing.obstacle(node):
                known[slot] = True
            if isinstance(node, str):
                known[slot] = node
            elif type(node) is Name and stand_ins.is_data(node.path):
                known[slot] = self.callees.stand_in(node)
        self.known |= known
        if self.unpickler is None:
            self.unpickler, first, known = _Unpickler(self.diverted), self.first_slot, self.known
        for start in range(first, self.next_slot, _SLOTS_AT_ONCE):
            at = start - self.first_slot
            _put_kinds(self.unpickler, start, self.kinds[at : at + _SLOTS_AT_ONCE])
        if known:
            self.unpickler.waiting = iter(known.values())
            puts = (struct.pack("<cIc", b"r", slot, pickle.POP) for slot in known)
            self.unpickler.run([_NEXT_STAND_IN, _NEXT_STAND_IN.join(puts), b"N"])

    def check(self, batch: Batch, memoizes: bool) -> Outcome | None:
        """None if a load might trip on the batch. Its slots count until it is rejected."""
        unpickler, parts = self.unpickler, batch.pieces
        assert unpickler, "`follow` comes first"
        puts = list(itertools.compress(parts, scanning.flags(batch.heads, scanning.PUTS)))
        if puts and (memoizes or not self._are_next(puts)):
            return None
        try:
            _shorten_strings(batch)
            if any(opcode in batch.heads for opcode in _HASHING):
                parts = batch.pieces * 2
                parts[::2], parts[1::2] = map(_DIVERSIONS.__getitem__, batch.heads), batch.pieces
            items = unpickler.run([b"(", *parts, b"t"])
            texts = self._check_keys(batch, items)
            calls = self.callees.signatures()
        except Exception:  # whatever it is, the machine will find it and say where
            self.reject(self.next_slot)
            return None
        finally:
            self.diverted.clear()
            self.callees.forget_calls()
        slots = self._count_slots(unpickler, batch.size) if memoizes else len(puts)
        if slots:
            kinds = HASHABLE * slots if batch.is_flat else self._kinds(unpickler, slots, batch)
            _put_kinds(unpickler, self.next_slot, kinds)
            self.kinds += kinds
        return Outcome(len(items), slots, calls, texts)

    def _check_keys(self, batch: Batch, items: tuple[Any, ...]) -> str:
        """Returns a text that holds all of the batch's own keys that are text."""
        fills_dict = batch.closer == scanning.SETITEMS
        if batch.is_flat:
            return b"".join(batch.pieces).decode("latin-1") if fills_dict else ""
        own_keys, keys = items[::2] if fills_dict else (), _keys_in(self.diverted)
        keys += items if batch.closer == scanning.ADDITEMS else own_keys
        types = set(map(type, keys))
        self.has_tuple_keys |= tuple in types
        if not stand_ins.are_hashable(keys, types, 8 * batch.size):
            raise TypeError("a key may be unhashable")
        if types != {str}:
            own_keys = tuple(key for key in own_keys if type(key) is str) if str in types else ()
        return "\n".join(set(own_keys))

    def pass_over(self, text_slots: bytes) -> None:
        """Takes in the slots of a batch that needed no dry run. Only its strings are hashable."""
        assert self.unpickler, "`follow` comes first"
        kinds = text_slots.replace(b"\1", HASHABLE).replace(b"\0", UNHASHABLE)
        _put_kinds(self.unpickler, self.next_slot, kinds)
        self.kinds += kinds

    def reject(self, first_slot: int) -> None:
        """Forgets a batch, which the machine will run after all."""
        del self.kinds[first_slot - self.first_slot :]
        self.unpickler = None

    def _are_next(self, puts: list[bytes]) -> bool:
        """Whether the opcodes fill the next slots in order, as every pickler does."""
        if self.next_slot < 256:
            puts = [b"r%c\0\0\0" % put[1] if put[:1] == b"q" else put for put in puts]
        stated = b"".join(map(operator.itemgetter(slice(5)), puts))
        return stated == _for_each_slot(b"r", range(self.next_slot, self.next_slot + len(puts)))

    def _count_slots(self, unpickler: _Unpickler, most: int) -> int:
        """Finds the first empty slot."""

        def is_empty(slot: int) -> bool:
            try:
                unpickler.run([struct.pack("<cI", b"j", slot)], is_framed=False)
            except (pickle.UnpicklingError, KeyError):
                return True
            return False

        usual = self.next_slot + self.usual_slots
        if not self.usual_slots or is_empty(usual - 1) or not is_empty(usual):
            slots = range(self.next_slot, self.next_slot + most)
            self.usual_slots = bisect.bisect_left(slots, True, key=is_empty)
        return self.usual_slots

    def _kinds(self, unpickler: _Unpickler, count: int, batch: Batch) -> bytes:
        """Of the values in the slots that a batch has just filled."""
        first = self.next_slot
        values = unpickler.run([b"(", _for_each_slot(b"j", range(first, first + count)), b"t"])
        kinds = bytes(map(self.kind_of_type.__getitem__, map(type, values)))
        are_hashable = False
        if self.has_tuple_keys and _UNDECIDED in kinds:
            tuples = list(itertools.compress(values, scanning.flags(kinds, _UNDECIDED)))
            are_hashable = stand_ins.are_hashable(tuples, {tuple}, 8 * batch.size)
        return kinds.replace(_UNDECIDED, HASHABLE if are_hashable else UNHASHABLE)


def _put_kinds(unpickler: _Unpickler, first: int, kinds: bytes | bytearray) -> None:
    slots = range(first, first + len(kinds))
    if HASHABLE in kinds and UNHASHABLE in kinds:
        code = _for_each_slot(b"Nr", slots, pickle.POP)
        code[::7] = kinds
    else:
        code = _for_each_slot(b"r", slots)
        code[:0] = kinds[:1]
    unpickler.waiting = itertools.repeat(Unhashable(), 1)
    unpickler.run([_NEXT_STAND_IN, code])
