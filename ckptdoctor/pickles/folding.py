"""Keeps track of a pickle's Spans, and builds their values for whoever needs them after all."""

import bisect
from array import array
from collections.abc import Callable, Iterator, Sequence

from ckptdoctor.pickles import scanning
from ckptdoctor.pickles.nodes import Node, Pickle, Span, unfold
from ckptdoctor.pickles.scanning import (
    COUNTED,
    FIXED,
    FRAME,
    FRAME_HEADER,
    GETS,
    MEMOIZE,
    PUTS,
    Cutter,
)

Memo = dict[int, Node]
Recall = Callable[[int], Node]
# Runs a Span's opcodes, given its first slot and a way to read earlier ones.
RunItems = Callable[[bytes, int, Recall], tuple[list[Node], Memo, Memo]]

SHORT_TEXT, TEXT = b"\x8cX"
_FILLS = PUTS + bytes([MEMOIZE])
_REPLACED = GETS + _FILLS + bytes([FRAME, SHORT_TEXT])
# By a piece's first opcode: the bytes that decide what replaces it, and the bytes that stay.
_DECIDING, _STAYING = [slice(0)] * 256, [slice(None)] * 256
for _opcode in _REPLACED:
    _size = 1 + FIXED.get(_opcode, 1)
    _STAYING[_opcode] = slice(_size, None)
    if _opcode in GETS or _opcode == SHORT_TEXT:
        _DECIDING[_opcode] = slice(_size)


def slots_read_by(code: bytes) -> list[int]:
    pieces, _ = Cutter(GETS).cut(code)
    tokens = set(scanning.parts_of(pieces, scanning.heads_of(pieces), _DECIDING))
    return sorted(
        int.from_bytes(token[1:], "little") for token in tokens if token and token[0] in GETS
    )


class _Replacements(dict[bytes, bytes]):
    """For `Folding.copy`. A text is written where it is first read, and referred to afterwards."""

    def __init__(self, recall: Recall, write_text: Callable[[str], bytes]) -> None:
        super().__init__({b"": b""})
        self.recall, self.write_text = recall, write_text

    def __missing__(self, token: bytes) -> bytes:
        if token[0] == SHORT_TEXT:
            self[token] = b"X%c\0\0\0" % token[1]
            return self[token]
        text = self.recall(int.from_bytes(token[1:], "little"))
        first = self.write_text(text)
        self[token] = self.write_text(text)
        return first


class Folding:
    def __init__(self, pickle: Pickle, memo: Memo, run_items: RunItems) -> None:
        self.source, self.shared, self.run_items = pickle.source, pickle.shared, run_items
        self.opcodes = pickle.opcodes
        self.memo = memo  # the machine's, which lacks the slots that Spans fill
        self.recalled: Memo = {}  # those of them that were asked for
        self.spans: list[Span] = []  # without those of numbers
        self.near: dict[int, list[Node]] = {}  # by id: the items of dicts, sets and objects
        self.first_batches: list[list[Node]] = []  # the items of lists that begin with objects
        self.reads: dict[Span, Sequence[int]] = {}
        self.text_offsets: dict[Span, Sequence[int]] = {}
        self.frames: dict[Span, list[int]] = {}  # offsets, for a Span whose slots have no numbers
        self.is_linked = False

    def code(self, span: Span) -> bytes:
        return self.source.read(span.start, span.end - span.start)

    def count_numbers(self, span: Span) -> int:
        return len(scanning.NUMBER.findall(self.code(span)))

    def _span_of(self, slot: int) -> Span:
        index = bisect.bisect(self.spans, slot, key=lambda span: span.slots.start) - 1
        if index < 0 or slot not in self.spans[index].slots:
            raise ValueError(f"reads memo slot {slot}, which is empty")
        return self.spans[index]

    def _slots_read(self, span: Span) -> Sequence[int]:
        if self.opcodes.keys().isdisjoint(GETS):
            return ()
        if span not in self.reads:
            self.reads[span] = array("L", slots_read_by(self.code(span)))
        return self.reads[span]

    def _find_texts(self, span: Span) -> Iterator[int]:
        """For each slot of a Span, where the opcode of its text is. It is 0 for other values."""
        offset, text_offset = span.start, 0
        for piece in Cutter([*_FILLS, SHORT_TEXT, TEXT]).cut(self.code(span))[0]:
            if piece[0] in _FILLS:
                yield text_offset
            text_offset = 0
            if piece[0] == SHORT_TEXT or piece[0] == TEXT:
                start = 1 + COUNTED[piece[0]]
                is_alone = len(piece) == start + int.from_bytes(piece[1:start], "little")
                text_offset = offset if is_alone else 0
            offset += len(piece)

    def _is_at_hand(self, slot: int) -> bool:
        """Whether a slot's value can be had without building a Span. A text can."""
        if slot in self.memo or slot in self.recalled:
            return True
        span = self._span_of(slot)
        if span not in self.text_offsets:
            self.text_offsets[span] = array("Q", self._find_texts(span))
        if offset := self.text_offsets[span][slot - span.slots.start]:
            head = self.source.read(offset, 5)
            start = 1 + COUNTED[head[0]]
            content = self.source.read(offset + start, int.from_bytes(head[1:start], "little"))
            self.recalled[slot] = content.decode("utf-8", "surrogatepass")
        return bool(offset)

    def recall(self, slot: int) -> Node:
        if not self._is_at_hand(slot):
            self.keep(self._span_of(slot))
        node = self.memo[slot] if slot in self.memo else self.recalled[slot]
        self.shared[id(node)] = node
        return node

    def _build(self, span: Span, recall: Recall) -> tuple[list[Node], Memo]:
        values, memo, shared = self.run_items(self.code(span), span.slots.start, recall)
        self.shared |= shared
        return values, memo

    def keep(self, span: Span) -> list[Node]:
        """Builds a Span for good, after the earlier Spans whose values it holds."""
        needed, pending = {span}, [span] if span.kept is None else []
        while pending:
            for slot in self._slots_read(pending.pop()):
                if not self._is_at_hand(slot) and (earlier := self._span_of(slot)) not in needed:
                    needed.add(earlier)
                    pending.append(earlier)
        for each in sorted(needed, key=lambda each: each.start):
            if each.kept is None:
                each.kept, memo = self._build(each, self.recall)
                for slot, node in memo.items():
                    self.recalled.setdefault(slot, node)
        return span.kept or []

    def link(self) -> None:
        """Completes `Pickle.shared`, and keeps each Span that shares more than text."""
        if not self.is_linked:
            self.is_linked = True
            for span in self.spans:
                for slot in self._slots_read(span):
                    self.recall(slot)

    def nodes(self, span: Span) -> list[Node]:
        if not span.numbers:
            self.link()
        return self._build(span, self.recall)[0] if span.kept is None else span.kept

    def sample(self, span: Span) -> list[Node]:
        """A Span's values, but with None for what they share with other Spans."""

        def recall(slot: int) -> Node:
            node = self.memo.get(slot)
            self.shared[id(node)] = node
            return node

        return self._build(span, recall)[0]

    def unfold_near(self) -> None:
        """Leaves only Spans in lists, and objects only past a list's first batch."""
        while self.near:
            unfold(self.near.popitem()[1])
        while self.first_batches:
            items = self.first_batches.pop()
            items[:1] = self.keep(items[0])

    def is_self_contained(self, span: Span) -> bool:
        """Whether a Span makes no object, and shares nothing but texts."""
        if span.numbers:
            return True
        self.link()
        if span.has_calls or span.kept is not None:
            return False
        return all(type(self.recall(slot)) is str for slot in self._slots_read(span))

    def copy(
        self, span: Span, protocol: int, write_text: Callable[[str], bytes]
    ) -> tuple[bytes, int]:
        """The opcodes of a self-contained Span for another pickle, and the slots they fill."""
        if span.numbers:
            return self.code(span), 0
        if protocol >= 4 and span in self.frames and not self._slots_read(span):
            starts = [span.start, *(offset + FRAME_HEADER for offset in self.frames[span])]
            parts = zip(starts, [*self.frames[span], span.end], strict=True)
            code = b"".join(self.source.read(start, end - start) for start, end in parts)
            return code, len(span.slots)
        return self._without_slots(span, protocol, write_text), 0

    def _without_slots(
        self, span: Span, protocol: int, write_text: Callable[[str], bytes]
    ) -> bytes:
        replaced = _REPLACED if protocol < 4 else _REPLACED.replace(bytes([SHORT_TEXT]), b"")
        pieces, size = Cutter(replaced).cut(self.code(span))
        assert size == span.end - span.start, "a Span holds only plain opcodes"
        heads, parts = scanning.heads_of(pieces), pieces * 2
        replacements = _Replacements(self.recall, write_text)
        parts[::2] = map(replacements.__getitem__, scanning.parts_of(pieces, heads, _DECIDING))
        parts[1::2] = scanning.parts_of(pieces, heads, _STAYING)
        return b"".join(parts)
