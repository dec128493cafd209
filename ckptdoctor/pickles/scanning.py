"""Cuts runs of plain opcodes into pieces with a regular expression, without running them.

A piece starts with an opcode that the caller wants to see, and goes on up to the next such opcode.
The work for each piece is left to `map` and the methods of `bytes`, which run at the speed of C.
"""

import contextlib
import functools
import itertools
import operator
import re
import sys
from array import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ckptdoctor.model import limits
from ckptdoctor.pickles.window import Window

MARK, APPENDS, SETITEMS, ADDITEMS, MEMOIZE, FRAME, NONE = b"(eu\x90\x94\x95N"
CLOSERS, PUTS, GETS = b"etu\x90\x91", b"qr", b"hj"
# The opcodes that import nothing and drop nothing: the bytes of their argument, or of its length.
FIXED = {
    **dict.fromkeys(b"(etu\x90\x91sab\x94N\x88\x89]})\x8f\x85\x86\x87R\x81", 0),
    **dict(zip(b"KMJGhjqr\x95", (1, 2, 4, 8, 1, 4, 1, 4, 8), strict=True)),
}
COUNTED = {**dict.fromkeys(b"\x8cCU\x8a", 1), **dict.fromkeys(b"XBT\x8b", 4), 0x96: 8}
PLAIN = frozenset(FIXED | COUNTED)

# Without these, a batch has only scalars and tuples of its own making, all of which are hashable.
NESTING = frozenset(b"]}\x8f\x91\x96R\x81hj")
FRAME_HEADER = 1 + FIXED[FRAME]

LONGEST_STRING = 1 << 16  # the machine steps over a longer one faster than it can be copied
LONGEST_BATCH = 1 << 23
SMALLEST_STEP, LARGEST_STEP = 1 << 9, 1 << 18
MANY_LONG_STRINGS = 30_000  # from here on, it pays to compile a pattern for lengths up to 2,047

# A possessive repeat is faster. Python has it from 3.11 on, and without its bugs from 3.11.5.
POSSESSIVE = b"+" if sys.version_info >= (3, 11, 5) else b""
_BY_FREQUENCY = b"hjrqJGMK\x95"  # the opcodes with an argument of a fixed size
# Runs of one opcode are taken in one step. With backtracking, they would make a failure endless.
_RUNS: dict[int, tuple[bytes, ...]] = {}
if POSSESSIVE:
    _RUNS = {
        ord("K"): (b"K." * 16, b"K." * 4),
        ord("M"): (b"M.." * 8,),
        ord("G"): (b"G.{8}" * 4,),
        ord("j"): (b"j...." * 4,),
    }
_DEPTH_CHANGES = bytes(1 if n == MARK else 255 if n in CLOSERS else 0 for n in range(256))
_STRUCTURE = frozenset(b"(s\x95" + CLOSERS + PUTS)
# The rest of a batch of numbers, after its MARK. It has no frames, so its bytes can be copied.
_INTEGERS = [*_RUNS.get(ord("K"), ()), *_RUNS.get(ord("M"), ()), b"K.", b"M..", b"J...."]
INTEGER_BATCH = re.compile(rb"(?:%s)+%se" % (b"|".join(_INTEGERS), POSSESSIVE), re.DOTALL)
FLOAT_BATCH = re.compile(rb"(?:G.{8})+%se" % POSSESSIVE, re.DOTALL)
NUMBER = re.compile(rb"K.|M..|J....|G.{8}", re.DOTALL)


def _one_of(opcodes: Iterable[int]) -> bytes:
    return b"[%s]" % re.escape(bytes(sorted(opcodes)))


def _with_length(width: int, blocks: int) -> bytes:
    """A length and that many bytes. A pattern can't count, so it has a branch for each length."""
    choices = []
    for block in range(blocks if width > 1 else 1):
        branches = []
        for low in range(256):
            rest = width - 1 + 256 * block + low
            branches.append(re.escape(bytes([low])) + b".{%d}%s" % (rest, POSSESSIVE))
        high = re.escape(block.to_bytes(width - 1, "little"))
        choices.append((b"(?=.%s)" % high if high else b"") + b"(?:%s)" % b"|".join(branches))
    return b"(?:%s)" % b"|".join(choices)


def _with_argument(opcodes: frozenset[int], blocks: int) -> list[bytes]:
    choices: list[bytes] = []
    for opcode in _BY_FREQUENCY:
        if opcode in opcodes and opcode in FIXED:
            choices += _RUNS.get(opcode, ())
            choices.append(re.escape(bytes([opcode])) + b"." * FIXED[opcode])
    for width in (1, 4, 8):
        if counted := [opcode for opcode in opcodes if COUNTED.get(opcode) == width]:
            choices.insert(0, _one_of(counted) + _with_length(width, blocks))
    return choices


def _either(choices: list[bytes]) -> bytes:
    return b"(?:%s)" % (b"|".join(choices) or b"(?!)")


@functools.lru_cache(32)
def _pattern(opcodes: frozenset[int], starts: frozenset[int], blocks: int) -> re.Pattern[bytes]:
    """Captures one piece. Where none begins, it swallows the rest and captures nothing."""
    bare = frozenset(opcode for opcode in opcodes if FIXED.get(opcode) == 0)
    first = _with_argument(opcodes & starts, blocks)
    later = _with_argument(opcodes - starts, blocks)
    if MARK in starts:
        # Python's unpickler takes no items, or a state of None, for any value. torch's doesn't.
        first += [rb"\((?!e)"] * (MARK in bare)
        later += [b"N(?!b)"] * (NONE in bare)
        bare -= {MARK, NONE}
    first += [_one_of(bare & starts)] if bare & starts else []
    if MARK in opcodes & starts and (ends := opcodes & frozenset(b"et")):
        # A list or tuple of numbers and references is closed at once, so nobody needs to see it.
        simple = _either(_with_argument(opcodes - starts - COUNTED.keys(), blocks))
        later.append(rb"\(%s+%s%s" % (simple, POSSESSIVE, _one_of(ends)))
    gap = _one_of(bare - starts) + b"*" + POSSESSIVE if bare - starts else b""
    piece = b"%s?%s(?:%s%s)*%s" % (_either(first), gap, _either(later), gap, POSSESSIVE)
    # After an empty match, `findall` asks for a longer one at the same place, which `.+` gives.
    return re.compile(b"(%s)|.+" % piece, re.DOTALL)


def heads_of(pieces: list[bytes]) -> bytes:
    """The first opcode of each piece."""
    return bytes(map(operator.itemgetter(0), pieces))


def parts_of(pieces: list[bytes], heads: bytes, parts: list[slice]) -> Iterator[bytes]:
    """A part of each piece. `parts` says which, by the first opcode."""
    return map(operator.getitem, pieces, map(parts.__getitem__, heads))  # type: ignore[arg-type]


def flags(heads: bytes, opcodes: bytes) -> bytes:
    """For each piece, whether it starts with one of some opcodes. It is empty if none does."""
    return heads.translate(_flags(opcodes)) if any(map(heads.__contains__, opcodes)) else b""


@functools.cache
def _flags(opcodes: bytes) -> bytes:
    return bytes(byte in opcodes for byte in range(256))


class Cutter:
    def __init__(self, starts: Iterable[int]) -> None:
        self.starts = frozenset(starts)
        self.long_strings = 0  # that only the larger pattern would have taken

    def cut(self, data: bytes, opcodes: frozenset[int] = PLAIN) -> tuple[list[bytes], int]:
        """The pieces up to the first opcode that is cut off or not allowed, and their size."""
        blocks = 8 if self.long_strings >= MANY_LONG_STRINGS else 1
        find = _pattern(opcodes, self.starts, blocks).findall
        pieces: list[bytes] = []
        at = 0
        while True:
            found = find(data, at)
            while found and not found[-1]:
                found.pop()
            pieces += found
            at += sum(map(len, found))
            if at == len(data) or data[at] not in opcodes or data[at] not in COUNTED:
                return pieces, at
            content = at + 1 + COUNTED[data[at]]
            size = int.from_bytes(data[at + 1 : content], "little")
            if size > LONGEST_STRING or content + size > len(data):
                return pieces, at
            pieces.append(data[at : content + size])
            at = content + size
            self.long_strings += size < 2048


class Batch(NamedTuple):
    """The opcodes between a MARK and the opcode that closes it."""

    pieces: list[bytes]
    heads: bytes
    closer: int
    start: int
    end: int  # the offset of the closer
    is_flat: bool  # it is known to have none of NESTING

    @property
    def size(self) -> int:
        return self.end - self.start


class BatchScanner:
    def __init__(self, window: Window) -> None:
        self.window, self.cutter = window, Cutter(_STRUCTURE)
        self.reached = 0  # where the last scan ended

    def scan(self, start: int, opcodes: frozenset[int], depth: int, expected: int) -> Batch | None:
        """The batch after a MARK, if it has only these opcodes and is within the limits."""
        pieces: list[bytes] = []
        heads, at, level = bytearray(), start, 1
        while at - start < LONGEST_BATCH:
            step = max(SMALLEST_STEP, (at - start) // 16, start + expected - at)
            more, size = self._cut(at, min(step, LARGEST_STEP), opcodes)
            self.reached = at + size
            if not more:
                return None
            more_heads = heads_of(more)
            changes = more_heads.translate(_DEPTH_CHANGES)
            opened = changes.count(1)
            if depth + level + opened >= limits.NESTING.most:
                return None
            with contextlib.suppress(ValueError):
                levels = itertools.accumulate(array("b", changes), initial=level)
                last = operator.indexOf(levels, 0) - 1
                end = at + size - sum(map(len, more[last:]))
                pieces += more[:last]
                heads += more_heads[:last]
                is_flat = opcodes.isdisjoint(NESTING)
                return Batch(pieces, bytes(heads), more_heads[last], start, end, is_flat)
            pieces += more
            heads += more_heads
            at, level = at + size, level + opened - changes.count(255)
        return None

    def _cut(self, at: int, step: int, opcodes: frozenset[int]) -> tuple[list[bytes], int]:
        window = self.window
        left = window.source.size - at
        data = window.take(at, min(step, left))
        if data and (width := COUNTED.get(data[0])):  # it may be longer than the step
            size = int.from_bytes(data[1 : 1 + width], "little")
            if step // 2 < size <= LONGEST_STRING:
                data = window.take(at, min(step + size, left))
        return self.cutter.cut(data, opcodes)
