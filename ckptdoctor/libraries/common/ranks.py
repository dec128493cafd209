"""What the folders with one file for each rank of a run have in common."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ckptdoctor.formats import detect, small_files
from ckptdoctor.formats.graph import Join, Reading
from ckptdoctor.model import limits
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.model.library_records import LibraryRecord
from ckptdoctor.model.source import File
from ckptdoctor.pickles.nodes import Node, fields
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.rule import Rule, Stage
from ckptdoctor.runtime import wording

RANKS = limits.Limit("ranks of a run", 200_000)
RANK_MISSING = Rule(
    "rank-missing",
    Stage.FILE,
    Verdict.FAILS,
    "the folder lacks the file of a rank",
    "Each process of a run saves its own part. One died before it saved, wrote to the disk of "
    "another machine, or was left out of a copy. Often only rank 0 saves, which is right for "
    "DistributedDataParallel and wrong for FSDP, tensor parallelism and ZeRO.",
    "Gather the files from all machines of the run, or use an earlier checkpoint.",
    (
        r"Expected \d+ of '\*_optim_states\.pt'",
        r"checkpoint count \d+ is different from saved mp_world_size",
        r"can't find model states file at",
    ),
)
RANK_FOREIGN = Rule(
    "rank-foreign",
    Stage.FILE,
    Verdict.UNUSABLE,
    "a rank's file is from another run or save",
    "Its tensors, its mesh, its step or its copy of a replicated tensor differs from the others'. "
    "That happens when a save overwrites an older one in part, or runs with fewer ranks. Two "
    "saves that differ only in the values of their shards can't be told apart.",
    "Take the file out of the folder, and put in that of the same save as the others.",
)
OWN_TOOL = Rule(
    "rank-own-tool",
    Stage.USE,
    Verdict.UNKNOWN,
    "only the library that saved these ranks can load or join them",
    "DeepSpeed and Megatron split tensors in ways that their files don't describe as torch's "
    "do. ckptdoctor checks that every rank is there and that each file is intact.",
    "Use the tool that the finding names.",
    (
        r"is not a zero checkpoint|Unable to find 'latest' file",
        r"Automatic adjustment of ZeRO's optimizer state partitioning",
    ),
)


@dataclass(frozen=True)
class ToolRecord(LibraryRecord):
    """A folder of ranks that is checked here, and joined by its library."""

    tool: str = ""  # a sentence that says how
    missing: tuple[str, ...] = ()  # by their paths in the folder
    surplus: tuple[str, ...] = ()  # of ranks that the run didn't have

    def is_read_by(self, loader: str) -> bool:
        return True  # `--loader` speaks of the files in it


def saved_entries(path: str) -> dict[str, Node]:
    """The entries of the dict in a file. None are known of one that is absent or cut short."""
    if not os.path.isfile(path):
        return {}
    with File.open(path) as file:
        graph = detect.read(file).graph
        return fields(graph.pickle.root) if graph else {}


def count_of(node: Node) -> int | None:
    return node if type(node) is int and 0 < node <= RANKS.most else None


def compared(record: ToolRecord, expected: Iterable[str], present: Iterable[str]) -> ToolRecord:
    wanted, found = set(expected), set(present)
    return replace(
        record, missing=tuple(sorted(wanted - found)), surplus=tuple(sorted(found - wanted))
    )


def tool_reading(folder: str, record: ToolRecord) -> Reading:
    join = Join(refusal=f"a {record.label} is not joined here; {record.tool}")
    return replace(small_files.reading(folder, record), join=join)


def tool_findings(case: Case, record: ToolRecord) -> Iterator[Finding]:
    if record.missing:
        message = f"the folder lacks {wording.some(record.missing)}"
        yield RANK_MISSING.finding(message, member=record.missing[0], advice=(RANK_MISSING.cure,))
    if record.surplus:
        message = f"the run that saved the first rank had no {wording.some(record.surplus)}"
        advice = ("Take out the files that an earlier save left in this folder.",)
        yield RANK_FOREIGN.finding(message, member=record.surplus[0], advice=advice)
    if case.call.loader == record.loader:
        message = f"this is a {record.label}, and only its library can tell whether it loads"
        yield OWN_TOOL.finding(message, advice=(record.tool,))
