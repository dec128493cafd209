"""A shortcut for a long list whose records are all built alike, as in a cache of features.

A Template is a regular expression made from a record that has passed a dry run. What it matches
differs from that record only in its numbers and strings, and so needs no dry run of its own. That
is three times as fast where the records hold lists of numbers.
"""

import functools
import itertools
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from ckptdoctor.pickles.scanning import POSSESSIVE

_INTEGER = rb"(?:K.|M..|J....)"
_FLOAT = rb"G.{8}"
LARGEST_FRAME = 1 << 17  # that a template takes; a pickler's own are smaller
_FRAME = rb"\x95..[\x00\x01]\x00{5}"
_RUNS = rb"K.K.K.K.K.K.K.K.|M..M..M..M..|" if POSSESSIVE else b""
_INTEGERS = rb"(?:%sK.|M..|J....|%s)+%s" % (_RUNS, _FRAME, POSSESSIVE)
_FLOATS = rb"(?:G.{8}|%s)+%s" % (_FRAME, POSSESSIVE)

EXAMPLES = 8
MOST_TEMPLATES = 3
MOST_STRINGS = 8  # each takes milliseconds to compile
MOST_TOKENS = 100_000

# Opcodes that a record may hold: bytes of argument, values taken, values given.
_FIXED = {
    ord("K"): (1, 0, 1), ord("M"): (2, 0, 1), ord("J"): (4, 0, 1), ord("G"): (8, 0, 1),
    ord("N"): (0, 0, 1), 0x88: (0, 0, 1), 0x89: (0, 0, 1),
    ord("]"): (0, 0, 1), ord("}"): (0, 0, 1), ord(")"): (0, 0, 1),
    ord("h"): (1, 0, 1), ord("j"): (4, 0, 1),
    ord("q"): (1, 1, 1), ord("r"): (4, 1, 1), 0x94: (0, 1, 1), 0x95: (8, 0, 0),
    0x85: (0, 1, 1), 0x86: (0, 2, 1), 0x87: (0, 3, 1), ord("a"): (0, 2, 1), ord("s"): (0, 3, 1),
    ord("R"): (0, 2, 1), 0x81: (0, 2, 1), ord("b"): (0, 2, 1),
}  # fmt: skip
_COUNTED = {ord("X"): 4, 0x8C: 1, ord("C"): 1}
_CLOSERS = {ord("e"): 1, ord("u"): 1, ord("t"): 0}  # values taken from below the mark
_PUTS = b"qr\x94"


@dataclass(frozen=True)
class Template:
    pattern: re.Pattern[bytes]
    text_slots: bytes  # for each slot that a record fills: 1 for a string, and else 0
    # For each group of the pattern: whether it is a memo slot, and whether it is a string.
    slot_groups: tuple[bool, ...]
    text_groups: tuple[bool, ...]


@functools.cache
def _any_string(padding: bytes) -> bytes:
    """Its group starts with the length's first byte."""
    lengths = (re.escape(bytes([n]) + padding) + b".{%d}" % n for n in range(256))
    return b"(" + b"|".join(lengths) + b")"


def _examples(data: bytes) -> Iterator[list[bytes]]:
    """The first few items of a batch, each as a list of opcodes with their arguments."""
    tokens: list[bytes] = []
    starts: list[int] = []  # for each value on the stack, the token where it begins
    marks: list[tuple[int, int]] = []
    position = 0
    while (marks or len(starts) < 2 * EXAMPLES) and len(tokens) < MOST_TOKENS:
        opcode, start = data[position], len(tokens)
        if opcode == ord("("):
            size, taken, given = 0, 0, 0
            marks.append((len(starts), start))
        elif opcode in _CLOSERS and marks:
            depth, start = marks.pop()
            del starts[depth:]
            size, taken, given = 0, _CLOSERS[opcode], 1
        elif opcode in _COUNTED:
            width = _COUNTED[opcode]
            length = int.from_bytes(data[position + 1 : position + 1 + width], "little")
            size, taken, given = width + length, 0, 1
        elif opcode in _FIXED:
            size, taken, given = _FIXED[opcode]
        else:
            break
        if taken > len(starts) - (marks[-1][0] if marks else 0) or position + size + 1 >= len(data):
            break
        if taken:
            start = starts[-taken]
            del starts[-taken:]
        starts += [start] * given
        tokens.append(data[position : position + size + 1])
        position += size + 1
    whole = starts[: min(EXAMPLES + 1, marks[0][0] if marks else len(starts))]
    for first, last in itertools.pairwise(whole):
        yield [token for token in tokens[first:last] if token[0] != 0x95]


def _pattern(tokens: list[bytes], framed: bool) -> bytes:
    # Work on one letter per opcode, where a list of numbers of any length becomes one letter.
    letters = "".join(chr(token[0]) for token in tokens)
    frame = b"(?:%s)?" % _FRAME if framed else b""
    parts = []
    for found in re.finditer(
        r"(?<=\][qr\x94])(?:(?:\([KMJ]+e|[KMJ]a)+|(?:\(G+e|Ga)+)|.", letters, re.DOTALL
    ):
        token, text = tokens[found.start()], found.group()
        if len(text) > 1:
            run, one = (_FLOATS, _FLOAT) if "G" in text else (_INTEGERS, _INTEGER)
            parts.append(rb"(?:\(%se|%s%sa)*%s" % (run, one, frame, POSSESSIVE))
        elif text in "KMJ":
            parts.append(_INTEGER)
        elif text == "G":
            parts.append(_FLOAT)
        elif text in "N\x88\x89":
            parts.append(rb"[N\x88\x89]")
        elif text in "X\x8c":
            parts.append(re.escape(token[:1]) + _any_string(bytes(3 if text == "X" else 0)))
        elif text == "C":
            parts.append(re.escape(token[:2]) + b".{%d}" % token[1])
        elif text in "qr":
            parts.append(rb"r(....)")
        else:
            parts.append(re.escape(token))
    return frame + frame.join(parts) + frame


def learn(data: bytes, framed: bool) -> list[Template]:
    """Templates for the batch whose opcodes after the MARK are at the start of `data`."""
    examples = {_pattern(tokens, framed): tokens for tokens in _examples(data)}
    templates = []
    for pattern in sorted(examples, key=len, reverse=True):
        opcodes = bytes(token[0] for token in examples[pattern])
        if len(examples) > MOST_TEMPLATES or sum(map(opcodes.count, _COUNTED)) > MOST_STRINGS:
            return []
        filled = [before for before, opcode in itertools.pairwise(opcodes) if opcode in _PUTS]
        grouped = [opcode for opcode in opcodes if opcode in b"qrX\x8c"]
        templates.append(
            Template(
                re.compile(pattern, re.DOTALL),
                bytes(opcode in _COUNTED for opcode in filled),
                tuple(opcode in _PUTS for opcode in grouped),
                tuple(opcode not in _PUTS for opcode in grouped),
            )
        )
    return templates


def skim(templates: list[Template], data: bytes, slot: int) -> tuple[int, list[Template]] | None:
    """Where the batch's APPENDS is, and the template of each record before it.

    None if something else occurs, if a string is no UTF-8, or if the records don't fill the memo
    in order from `slot`.
    """
    matchers = [(template, template.pattern.match) for template in templates]
    groups: list[bytes] = []
    order: list[Template] = []
    position = 0
    while True:
        for template, match in matchers:
            if found := match(data, position):
                groups += found.groups()
                order.append(template)
                position = found.end()
                break
        else:
            break
    if data[position : position + 1] != b"e" or not order:
        return None
    flatten = itertools.chain.from_iterable
    slots = list(itertools.compress(groups, flatten(each.slot_groups for each in order)))
    texts = itertools.compress(groups, flatten(each.text_groups for each in order))
    try:
        b"\n".join([text[1:] for text in texts]).decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return None
    in_order = struct.pack(f"<{len(slots)}I", *range(slot, slot + len(slots)))
    return (position, order) if b"".join(slots) == in_order else None
