"""Decides which batches of a list, a dict or a set stay in the file as Spans.

A batch stays if a dry run finds nothing wrong with it, and if it brings nothing new: no opcode,
name or kind of call that the machine has not met. So each finding has its first place outside the
Spans. Whatever is in doubt is left to the machine, which may then skim the batches inside.
"""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ckptdoctor.model.source import Source
from ckptdoctor.pickles import list_templates, scanning, stand_ins, walk
from ckptdoctor.pickles.folding import Folding, Memo, Recall, RunItems, slots_read_by
from ckptdoctor.pickles.hashing import Hashing
from ckptdoctor.pickles.list_templates import LARGEST_FRAME, Template
from ckptdoctor.pickles.nodes import (
    CallNode,
    Dict,
    List,
    Node,
    Persistent,
    Pickle,
    Set,
    Span,
    callee_of,
)
from ckptdoctor.pickles.scanning import (
    ADDITEMS,
    APPENDS,
    FRAME,
    FRAME_HEADER,
    MEMOIZE,
    SETITEMS,
    Batch,
)
from ckptdoctor.pickles.stand_ins import Signature
from ckptdoctor.pickles.window import Window

if TYPE_CHECKING:
    from ckptdoctor.pickles.dry_run import DryRun, Outcome

FILLABLE = {
    List: (APPENDS,), Dict: (SETITEMS,), Set: (ADDITEMS,), CallNode: (APPENDS, SETITEMS),
}  # fmt: skip
FIRST_SKIMMED = 1 << 14  # the machine meets the usual opcodes before this offset
WORTH_SKIMMING = 1 << 17  # bytes left in the pickle; compiling a pattern takes milliseconds
SMALLEST_BATCH = 1000  # bytes; the machine runs a smaller one as fast
LONGEST_PAUSE = 1 << 16  # bytes without another attempt, where attempts keep failing
BATCH = 1000  # items that a pickler appends at once
WORTH_LEARNING = 1 << 22  # bytes left in the pickle, for templates to pay
SMALLEST_RECORD = 64  # bytes; a dry run takes smaller ones faster than a template does
FREE_WASTE = 1 << 25  # bytes that failed attempts may scan, besides four times the offset


@dataclass
class _Layout:
    """What the records of one list look like."""

    target: Node
    templates: list[Template]
    calls: dict[Signature, int]  # of each record
    size: int  # of a batch


class Skimmer:
    """The base of the machine, which holds its state."""

    def __init__(self, source: Source, skims: bool, run_items: RunItems) -> None:
        self.pickle, self.window = Pickle(source), Window(source)
        self.memo: Memo = {}
        self.unseen_slots = 0  # memo slots inside Spans, or before the first that is used
        self.hashing = Hashing()
        self.is_excerpt = False  # whether it runs a Span, which may end inside a frame
        self.skims = self.skims_records = skims
        self.folding = self.pickle.folding = Folding(self.pickle, self.memo, run_items)
        self.recall_folded: Recall = self.folding.recall
        self.scanner = scanning.BatchScanner(self.window)
        self.dry_run: DryRun | None = None
        self.recalled_slots: list[int] = []  # in Spans, since the last dry run
        self.examples: dict[Signature | None, CallNode] = {}
        self.calls_seen = 0
        self.tensorless: set[int] = set()  # ids of nodes
        # By the depth of marks: the size of the last batch, and when and after what pause to go on.
        self.sizes: dict[int, int] = {}
        self.pauses: dict[int, tuple[int, int]] = {}
        self.nested: dict[int, Node] = {}  # by depth: the last container whose batch was not flat
        self.layout: _Layout | None = None
        self.wasted = 0

    def recall(self, slot: int) -> Node:
        if slot not in self.memo:
            self.recalled_slots.append(slot)
            return self.recall_folded(slot)
        node = self.memo[slot]
        self.pickle.shared[id(node)] = node
        return node

    def put_out_of_order(self, slot: int) -> None:
        """Python 2 starts at slot 1. Any other order ends the skimming, as Spans rely on it."""
        if slot == 1 and not self.memo and not self.unseen_slots and self.pickle.protocol <= 2:
            self.unseen_slots = 1
        elif self.skims_records:
            self.skims_records = False
            for span in self.folding.spans:
                self.folding.keep(span)
                self.unseen_slots -= len(span.slots)
            self.memo |= self.folding.recalled

    def skip_batch(self, stacks: list[list[Node]], start: int) -> int:
        """Adds the batch after a MARK as a Span, and returns the offset after it, or else 0."""
        target = stacks[-1][-1]
        if type(target) is List and (end := self._skip_numbers(target, start)):
            return end
        depth = len(stacks)
        resume, pause = self.pauses.get(depth, (FIRST_SKIMMED, 0))
        if start < resume or not self.skims_records or self.wasted > FREE_WASTE + 4 * start:
            return 0
        if not self.dry_run and self.window.source.size - start < WORTH_SKIMMING:
            return 0
        if depth == 1 and type(target) is Dict and not target.items:
            return 0  # the sections of a checkpoint, which many readers look at
        layout = self.layout
        if layout and layout.target is target and (end := self._skip_alike(layout, start)):
            return end
        batch = self._scan(target, start, depth)
        if batch and self._fold(stacks, target, batch):
            self.sizes[depth] = batch.size
            self.pauses.pop(depth, None)
            return batch.end + 1
        self.wasted += self.scanner.reached - start
        self.pauses[depth] = start + pause, min(2 * pause + SMALLEST_BATCH, LONGEST_PAUSE)
        return 0

    def _scan(self, target: Node, start: int, depth: int) -> Batch | None:
        """A flat batch needs fewer checks, so that is tried until the container has another."""
        opcodes = scanning.PLAIN.intersection(self.pickle.opcodes) | set(FILLABLE[type(target)])
        expected = self.sizes.pop(depth, 0) * 15 // 16
        if self.nested.get(depth) is not target:
            if batch := self.scanner.scan(start, opcodes - scanning.NESTING, depth, expected):
                return batch
            self.wasted += self.scanner.reached - start
        if batch := self.scanner.scan(start, opcodes, depth, expected):
            self.nested[depth] = target
        return batch

    def _skip_numbers(self, target: List, start: int) -> int:
        data, base = self.window.data, self.window.base
        at = start - base
        found = (scanning.FLOAT_BATCH if data[at] == 0x47 else scanning.INTEGER_BATCH).match(
            data, at
        )
        if not found or found.end() - at <= 32:
            return 0
        self.pickle.opcodes.setdefault(data[at], start)
        self.pickle.opcodes.setdefault(APPENDS, base + found.end() - 1)
        target.items.append(Span(start, base + found.end() - 1, self.folding))
        return base + found.end()

    def _fold(self, stacks: list[list[Node]], target: Node, batch: Batch) -> bool:
        start, met = batch.start, self.pickle.opcodes
        if batch.closer not in FILLABLE[type(target)] or batch.size < SMALLEST_BATCH:
            return False
        if any(byte in batch.heads for byte in FILLABLE[type(target)] if byte not in met):
            return False
        frames = self._drop_frames(batch)
        if frames is None or self._refers_to_a_tensor(batch):
            return False
        first_slot, dry_run = len(self.memo) + self.unseen_slots, self._ready_dry_run()
        outcome = dry_run.check(batch, MEMOIZE in self.pickle.opcodes)
        if outcome is None or not self._is_ordinary(stacks, batch, outcome):
            dry_run.reject(first_slot)
            self.wasted += first_slot  # its memo must be filled again
            return False
        self._count(outcome.calls)
        slots = range(first_slot, first_slot + outcome.slots)
        span = Span(
            start, batch.end, self.folding, False, outcome.length, slots, bool(outcome.calls)
        )
        if MEMOIZE in met:
            self.folding.frames[span] = frames
        self._add(target, span, batch.closer)
        self.unseen_slots += outcome.slots
        self._learn(target, batch, outcome)
        return True

    def _learn(self, target: Node, batch: Batch, outcome: "Outcome") -> None:
        """Once for each long list, from its first batch that has passed a dry run."""
        is_new = type(target) is List and not (self.layout and self.layout.target is target)
        is_worth_it = self.window.source.size - batch.end >= WORTH_LEARNING and not batch.is_flat
        if not (is_new and is_worth_it and batch.size >= SMALLEST_RECORD * outcome.length > 0):
            return
        calls = {signature: count // outcome.length for signature, count in outcome.calls.items()}
        # A dtype's code is a string, which a template would let vary.
        are_even = all(calls[s] * outcome.length == outcome.calls[s] and not s[3] for s in calls)
        if outcome.length >= BATCH and self.window.source.read(batch.end + 1, 1) == b"(":
            data = self.window.take(batch.start, batch.size + 2)
            templates = list_templates.learn(data, self.pickle.protocol > 3) if are_even else []
            self.layout = _Layout(target, templates, calls, batch.size)

    def _skip_alike(self, layout: _Layout, start: int) -> int:
        """Like `skip_batch`, for records that match the templates. One miss ends their use."""
        size, first_slot = layout.size * 3 // 2, len(self.memo) + self.unseen_slots
        # Near the end of the file, a frame may reach beyond it.
        if not layout.templates or size >= self.window.source.size - start - LARGEST_FRAME:
            return 0
        found = list_templates.skim(layout.templates, self.window.take(start, size), first_slot)
        if found is None:
            layout.templates = []
            return 0
        size, records = found
        text_slots = b"".join([template.text_slots for template in records])
        self._ready_dry_run().pass_over(text_slots)
        self._count(Counter({each: n * len(records) for each, n in layout.calls.items()}))
        slots, has_calls = range(first_slot, first_slot + len(text_slots)), bool(layout.calls)
        span = Span(start, start + size, self.folding, False, len(records), slots, has_calls)
        self._add(layout.target, span, APPENDS)
        self.unseen_slots += len(slots)
        return span.end + 1

    def _drop_frames(self, batch: Batch) -> list[int] | None:
        """Returns where their headers were, or None if one ends beyond the file."""
        offset, counted, index, frames = batch.start, 0, -1, []
        while (index := batch.heads.find(FRAME, index + 1)) >= 0:
            offset += sum(map(len, batch.pieces[counted:index]))
            frames.append(offset)
            offset += FRAME_HEADER
            piece, counted = batch.pieces[index], index
            if offset + int.from_bytes(piece[1:FRAME_HEADER], "little") > self.window.source.size:
                return None
            batch.pieces[index] = piece[FRAME_HEADER:]
        return frames

    def _refers_to_a_tensor(self, batch: Batch) -> bool:
        """A Span holds no tensor, not even a shared one, so a walk can pass it by."""
        if batch.is_flat or not any(name.package == "torch" for name in self.pickle.names):
            return False
        if self.pickle.opcodes.keys().isdisjoint(scanning.GETS):
            return False
        slots = slots_read_by(b"".join(batch.pieces))
        values = [self.memo[slot] for slot in slots if slot in self.memo]
        met = set()
        for _, node in walk.walk(List(values), lambda node: id(node) not in self.tensorless):
            if type(node) is Persistent or ((path := callee_of(node)) and path.package == "torch"):
                return True
            met.add(id(node))
        self.tensorless |= met.intersection(map(id, values))
        return False

    def _ready_dry_run(self) -> "DryRun":
        if self.dry_run is None:
            from ckptdoctor.pickles.dry_run import DryRun

            self.dry_run = DryRun(self.hashing)
            self.dry_run.first_slot = self.unseen_slots
        slots = range(self.dry_run.next_slot, len(self.memo) + self.unseen_slots)
        read = {slot: self.folding.recalled[slot] for slot in self.recalled_slots}
        self.recalled_slots.clear()
        self.dry_run.follow(read | {slot: self.memo[slot] for slot in slots})
        return self.dry_run

    def _is_ordinary(self, stacks: list[list[Node]], batch: Batch, outcome: "Outcome") -> bool:
        """Whether the facts would learn nothing from a batch but the number of its calls."""
        if batch.closer == SETITEMS:
            if outcome.length % 2 or any(word in outcome.texts for word in stand_ins.TELLING_KEYS):
                return False
        if outcome.calls.keys() - self.examples.keys():
            # An object that is near the top of a stack may still get its state.
            unfinished = {id(node) for stack in stacks for node in stack[-8:]}
            for call in self.pickle.calls[self.calls_seen :]:
                if id(call) not in unfinished:
                    self.examples.setdefault(stand_ins.signature_of(call), call)
            self.calls_seen = len(self.pickle.calls)
        return outcome.calls.keys() <= self.examples.keys()

    def _count(self, calls: Counter[Signature]) -> None:
        repeats = self.pickle.repeats
        for signature, count in calls.items():
            example = id(self.examples[signature])
            repeats[example] = repeats.get(example, 1) + count

    def _add(self, target: Node, span: Span, closer: int) -> None:
        if type(target) is not CallNode:
            items = target.items
        elif closer == APPENDS:
            items = target.appends = target.appends or []
        else:
            items = target.items = target.items or []
        if type(target) is not List:
            self.folding.near[id(items)] = items
        elif span.has_calls and not items:
            self.folding.first_batches.append(items)
        items += [span, span] if closer == SETITEMS else [span]
        self.pickle.opcodes.setdefault(closer, span.end)
        self.folding.spans.append(span)
