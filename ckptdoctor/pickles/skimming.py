"""Leaves batches of plain list items in the file as Spans, and keeps the memo right meanwhile."""

import bisect
import functools
from collections.abc import Callable

from ckptdoctor.model.source import Source
from ckptdoctor.pickles import list_templates
from ckptdoctor.pickles.nodes import CallNode, List, Node, Pickle, Span, named
from ckptdoctor.pickles.window import BrokenPickle, Window

BATCH = 1000  # items that a pickler appends at once
WORTH_SKIMMING = 1 << 18  # bytes left in the pickle; compiling a template takes milliseconds
MOST_FAILED_SKIMS = 8

Memo = dict[int, Node]
# Runs the opcodes of list items, given the memo entries that they read and their first slot.
RunItems = Callable[[bytes, Memo, int], tuple[Pickle, Memo]]


def _unfold(run_items: RunItems, source: Source, memo: Memo, span: Span) -> list[Node]:
    code = source.read(span.start, span.end - span.start)
    items: list[Node] = run_items(code, memo, span.first_memo)[0].root.items
    return items


def _is_data(call: CallNode) -> bool:
    """Whether calls like this one can differ in their strings and numbers and mean the same."""
    callee = named(call.callee)
    if callee is None or callee.package == "torch" or type(call.arguments) is not tuple:
        return False
    return callee == ("_codecs", "encode") or not any(type(a) is str for a in call.arguments)


class Skimmer:
    """The base of the machine, which holds its state."""

    def __init__(self, source: Source, skims: bool, run_items: RunItems) -> None:
        self.pickle, self.window = Pickle(source), Window(source)
        self.memo: Memo = {}
        self.skims, self.run_items = skims, run_items
        self.unseen_slots = 0  # memo slots inside Spans
        self.spans: list[tuple[Span, int, Memo]] = []  # with end slot and references
        self.templates: list[tuple[list_templates.Template, list[CallNode], Memo]] = []
        self.failed_skims = 0
        self.batch_size = 0
        self.unfold_numbers = functools.partial(_unfold, run_items, source, Memo())

    def recall(self, slot: int) -> Node:
        """The value in a memo slot. If that lies in a Span, the Span is built after all."""
        if slot not in self.memo:
            index = bisect.bisect(self.spans, slot, key=lambda entry: entry[0].first_memo) - 1
            if index < 0 or slot >= self.spans[index][1]:
                raise ValueError(f"reads memo slot {slot}, which is empty")
            span, end, references = self.spans[index]
            code = self.pickle.source.read(span.start, span.end - span.start)
            inner, inner_memo = self.run_items(code, references, span.first_memo)
            span.kept = inner.root.items
            self.unseen_slots -= end - span.first_memo
            for filled in range(span.first_memo, end):
                self.memo.setdefault(filled, inner_memo[filled])
        node = self.memo[slot]
        self.pickle.shared[id(node)] = node
        return node

    def skip_batch(self, target: List, offset: int) -> tuple[bool, int]:
        """Adds a batch as one Span if it can. Returns whether it did, and where to go on."""
        window = self.window
        at = offset - window.base
        numbers = (
            list_templates.FLOAT_BATCH if window.data[at] == 0x47 else list_templates.INTEGER_BATCH
        )
        if (found := numbers.match(window.data, at)) and found.end() - at > 32:
            self.pickle.opcodes.setdefault(window.data[at], offset)
            self.pickle.opcodes.setdefault(0x65, offset)
            target.items.append(Span(offset, window.base + found.end() - 1, self.unfold_numbers))
            return True, found.end()
        is_worth_it = self.templates or window.source.size - offset >= WORTH_SKIMMING
        if len(target.items) < BATCH or not is_worth_it or self.failed_skims >= MOST_FAILED_SKIMS:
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
        for template in list_templates.learn(self.window.data, at, self.pickle.protocol >= 4):
            if all(slot in self.memo for slot in template.references):
                references = {slot: self.recall(slot) for slot in template.references}
                try:
                    example = self.run_items(template.example, references, next_slot)[0]
                except BrokenPickle:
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
        found = list_templates.skim(templates, window.data, offset - window.base, slot)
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
        unfold = functools.partial(_unfold, self.run_items, pickle.source, references)
        span = Span(offset, window.base + found[0], unfold, numbers=False, first_memo=slot)
        target.items.append(span)
        self.spans.append((span, end_slot, references))
        self.unseen_slots += end_slot - slot
        self.batch_size = span.end - span.start
        return found[0] + 1
