"""Whether a load fits in the machine's memory."""

from collections.abc import Iterator

from ckptdoctor.model.facts import Format
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.rule import Rule, Stage, check
from ckptdoctor.runtime import costs, wording

MEMORY_SHORT = Rule(
    "memory-short",
    Stage.VALUES,
    Verdict.LOADS,
    "a load needs more memory than the machine has",
    "A load holds all its values at once. Small Python objects take five to ten times their bytes "
    "in the file, and saving them takes as much again. The limit is that of this machine or its "
    "cgroup, or `--memory`. Swap isn't counted, so this is a warning.",
    "Split the file with `shard`, or write it in pieces with `ckptdoctor.save_shards`. For "
    "weights, `torch.load(path, mmap=True)` reads only what is used.",
    (r"^MemoryError\s*$|MemoryError:?\s*$|DefaultCPUAllocator: (can't|not enough)|^Killed\b",),
)
LOAD_MEMORY = Rule(
    "load-memory",
    Stage.USE,
    Verdict.LOADS,
    "the peak memory of a load",
    "It is estimated from the storages and a sample of the pickle's objects, and comes on top of "
    "what the program already holds. It is given from 1 GB on, and always with `--memory`.",
    "Nothing needs to be done.",
    is_note=True,
)
WORTH_A_NOTE = 1_000_000_000


def _in_host_memory(case: Case) -> int:
    """Bytes of storages. Those that end on an accelerator only pass through, one at a time."""
    facts, mapped = case.facts, case.call.map_location
    stored = facts.tensors.bytes
    if mapped is not None:
        return stored if mapped.startswith("cpu") else 0
    total = sum(use.count for _, use in facts.devices)
    return stored * sum(use.count for tag, use in facts.devices if tag == "cpu") // max(1, total)


def peak(case: Case) -> int:
    facts = case.facts
    if facts.pickle is None:
        return _in_host_memory(case)
    footprint = facts.pickle.footprint
    return costs.loading(
        footprint.objects,
        footprint.memoized,
        facts.pickle.size,
        _in_host_memory(case),
        zipped=facts.format in (Format.ZIP, Format.TORCHSCRIPT),
        weights_only=case.is_restricted,
    )


@check
def fits(case: Case) -> Iterator[Finding]:
    if case.facts.damage or not (case.facts.pickle or case.facts.tensors.count):
        return
    needed, limit = peak(case), case.call.memory
    if limit is None and needed < WORTH_A_NOTE:
        return
    limit = limit or case.environment.memory()
    message = f"a load takes about {wording.size(needed)} of memory"
    details = (("peak", f"{needed:,} bytes"),)
    if limit is None or needed <= limit:
        yield LOAD_MEMORY.finding(message, details=details)
        return
    advice = ["split it with `ckptdoctor shard`, which doesn't load it"]
    can_map = case.facts.format is Format.ZIP and 2 * case.facts.tensors.bytes > needed
    if can_map:
        advice.append("from torch 2.1 on, torch.load(path, mmap=True) reads only what is used")
    yield MEMORY_SHORT.finding(
        f"{message}, and the machine has {wording.size(limit)}",
        details=details,
        advice=tuple(advice),
    )
