"""Checks a batch of plain opcodes with Python's own unpickler, which runs nothing of the file's.

The unpickler gets only opcodes that the scanner has vouched for, so it can import nothing, and all
that it can call is a stand-in. It is also kept from hashing, which a file could make endless: each
opcode that fills a dict or a set is rewritten to hand the keys to `_Unpickler.persistent_load`.
After each batch, its values in the memo are replaced by two stand-ins, which frees them.
"""

import bisect
import io
import itertools
import operator
import pickle
import struct
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ckptdoctor.pickles import scanning, stand_ins
from ckptdoctor.pickles.hashing import UNHASHABLE_CLASSES, Hashing
from ckptdoctor.pickles.nodes import Name, Node
from ckptdoctor.pickles.scanning import Batch
from ckptdoctor.pickles.stand_ins import Instance, Signature, StandInClass, Unhashable

# The opcodes that push a slot's stand-in, while an Unhashable is on top of the stack.
HASHABLE, UNHASHABLE = pickle.NEWTRUE, pickle.DUP
_NEXT_STAND_IN = b"cnext\nstand-in\n"
_SLOTS_AT_ONCE = 1 << 16
# What goes before an opcode that would hash. It takes the values away, and leaves it none.
_DIVERSIONS = [b""] * 256
_DIVERSIONS[scanning.SETITEMS] = b"t\x86Q("
_DIVERSIONS[ord("s")] = b"\x86\x86QN)"
_DIVERSIONS[scanning.ADDITEMS] = b"l\x86Q("
_DIVERSIONS[ord(pickle.FROZENSET)] = b"l\x85Q0("


class Outcome(NamedTuple):
    length: int  # how many values the batch has
    slots: int  # that it fills in the memo
    calls: Counter[Signature]
    keys: tuple[Any, ...]  # of the batch itself, if it fills a dict


def _slot_numbers(first: int, count: int) -> bytes:
    return struct.pack(f"<{count}I", *range(first, first + count))


def _for_each_slot(before: bytes, numbers: bytes, after: bytes = b"") -> bytearray:
    """Repeats some opcodes, with each slot's number in their middle."""
    unit = before + bytes(4) + after
    code = bytearray(unit) * (len(numbers) // 4)
    for place in range(4):
        code[len(before) + place :: len(unit)] = numbers[place::4]
    return code


class _Unpickler(pickle.Unpickler):
    def __init__(self) -> None:
        self.stream = io.BytesIO()
        super().__init__(self.stream, encoding="ascii")
        self.waiting: Iterator[object] = iter(())
        self.keys: list[Any] = []

    def run(self, code: bytes | bytearray, is_framed: bool = True) -> Any:
        """A frame is read in one step, but its rest spoils the run after an error."""
        frame = struct.pack("<BQ", scanning.FRAME, len(code) + 1) if is_framed else b""
        self.stream.__init__(b"".join((frame, code, b".")))  # type: ignore[misc]
        return self.load()

    def find_class(self, module: str, name: str) -> Any:
        return next(self.waiting)

    def persistent_load(self, filling: Any) -> Any:
        """Takes a dict with a tuple of entries, or a list of members with or without its set."""
        target, items = filling if len(filling) == 2 else (set(), *filling)
        if type(items) is list and type(target) is set:
            self.keys += items
            return target
        if type(items) is list or len(items) % 2:
            raise ValueError("these are no entries")
        self.keys += (keys := items[::2])
        if type(target) is dict:
            target[len(target)] = keys
        elif isinstance(target, Instance):
            target.has_entries = True
        else:
            raise ValueError("this is no dict")
        return target


class DryRun:
    """Follows the machine's memo. Its unpickler is made anew after each batch that fails."""

    def __init__(self, hashing: Hashing) -> None:
        self.hashing = hashing
        self.first_slot = 0
        self.kinds = bytearray()  # for each slot, HASHABLE or UNHASHABLE
        self.known: dict[int, object] = {}  # by slot: the texts and classes that the machine has
        self.classes: dict[Name, type] = {}
        self.made: list[Instance] = []
        self.unpickler: _Unpickler | None = None

    @property
    def next_slot(self) -> int:
        return self.first_slot + len(self.kinds)

    def _class_for(self, name: Name) -> type:
        if name not in self.classes:
            attributes = {
                "name": name,
                "made": self.made,
                "is_dtype": stand_ins.is_dtype(name.path),
                "is_hashable": name.path not in UNHASHABLE_CLASSES,
            }
            self.classes[name] = StandInClass("Instance", (Instance,), attributes)
        return self.classes[name]

    def follow(self, nodes: Mapping[int, Node]) -> None:
        """Takes in the slots that the machine has filled since, and older ones that it has read."""
        first, known = self.next_slot, dict[int, object]()
        for slot, node in nodes.items():
            if slot >= first:
                self.kinds += UNHASHABLE if self.hashing.obstacle(node) else HASHABLE
            if isinstance(node, str):
                known[slot] = node
            elif type(node) is Name and stand_ins.is_data(node.path):
                known[slot] = self._class_for(node)
        self.known |= known
        if self.unpickler is None:
            self.unpickler, first, known = _Unpickler(), self.first_slot, self.known
        for start in range(first, self.next_slot, _SLOTS_AT_ONCE):
            at = start - self.first_slot
            kinds = self.kinds[at : at + _SLOTS_AT_ONCE]
            _put_kinds(self.unpickler, _slot_numbers(start, len(kinds)), kinds)
        if known:
            self.unpickler.waiting = iter(known.values())
            numbers = struct.pack(f"<{len(known)}I", *known)
            self.unpickler.run(_for_each_slot(_NEXT_STAND_IN + b"r", numbers, b"0") + b"N")

    def check(self, batch: Batch, memoizes: bool) -> Outcome | None:
        """None if a load might trip on the batch. Its slots count until it is rejected."""
        unpickler = self.unpickler
        assert unpickler, "`follow` comes first"
        puts = [batch.pieces[index] for index in scanning.positions(batch.heads, scanning.PUTS)]
        if puts and (memoizes or not self._are_next(puts)):
            return None
        diversions = map(_DIVERSIONS.__getitem__, batch.heads)
        parts = batch.pieces * 2
        parts[::2], parts[1::2] = diversions, batch.pieces
        code = b"".join([b"(", *parts, b"t"])
        del parts
        try:
            items = unpickler.run(code)
            keys = items[::2] if batch.closer == scanning.SETITEMS else ()
            unpickler.keys += items if batch.closer == scanning.ADDITEMS else keys
            if not stand_ins.are_hashable(unpickler.keys, 8 * len(code)):
                raise TypeError("a key may be unhashable")
            calls = Counter(map(stand_ins.noted_signature, self.made))
        except Exception:  # whatever it is, the machine will find it and say where
            self.reject(self.next_slot)
            return None
        finally:
            unpickler.keys.clear()
            self.made.clear()
        slots = self._count_slots(unpickler, code) if memoizes else len(puts)
        self._release(unpickler, slots, 8 * len(code))
        return Outcome(len(items), slots, calls, keys)

    def reject(self, first_slot: int) -> None:
        """Forgets a batch, which the machine will run after all."""
        del self.kinds[first_slot - self.first_slot :]
        self.unpickler = None

    def _are_next(self, puts: list[bytes]) -> bool:
        """Whether the opcodes fill the next slots in order, as every pickler does."""
        if self.next_slot < 256:
            puts = [b"r%c\0\0\0" % put[1] if put[:1] == b"q" else put for put in puts]
        stated = b"".join(map(operator.itemgetter(slice(5)), puts))
        return stated == _for_each_slot(b"r", _slot_numbers(self.next_slot, len(puts)))

    def _count_slots(self, unpickler: _Unpickler, code: bytes) -> int:
        """Finds the first empty slot. The byte of MEMOIZE may also occur in an argument."""

        def is_empty(slot: int) -> bool:
            try:
                unpickler.run(struct.pack("<cI", b"j", slot), is_framed=False)
            except (pickle.UnpicklingError, KeyError):
                return True
            return False

        slots = range(self.next_slot, self.next_slot + code.count(scanning.MEMOIZE))
        if not slots or not is_empty(slots[-1]):
            return len(slots)
        return bisect.bisect_left(slots, True, key=is_empty)

    def _release(self, unpickler: _Unpickler, count: int, most: int) -> None:
        if not count:
            return
        numbers = _slot_numbers(self.next_slot, count)
        values = unpickler.run(b"(" + _for_each_slot(b"j", numbers) + b"t")
        types = set(map(type, values))
        table = {kind: stand_ins.is_hashable_type(kind) for kind in types}
        if tuple in types:
            tuples = values if len(types) == 1 else stand_ins.tuples_among(values)
            table[tuple] = stand_ins.are_hashable(tuples, most)
        if all(table.values()):
            kinds = HASHABLE * count
        else:
            flags = bytes(map(table.__getitem__, map(type, values)))
            kinds = flags.replace(b"\1", HASHABLE).replace(b"\0", UNHASHABLE)
        self.kinds += kinds
        _put_kinds(unpickler, numbers, kinds)


def _put_kinds(unpickler: _Unpickler, numbers: bytes, kinds: bytes | bytearray) -> None:
    code = _for_each_slot(b"Nr", numbers, b"0")
    code[::7] = kinds
    unpickler.waiting = itertools.repeat(Unhashable(), 1)
    unpickler.run(_NEXT_STAND_IN + code)
