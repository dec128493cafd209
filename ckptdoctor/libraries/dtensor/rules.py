"""Says what a rank's file is, and whether a folder of them is complete and can be joined."""

import os
from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.libraries.common.ranks import RANK_FOREIGN, RANK_MISSING
from ckptdoctor.libraries.dtensor import read, whole_tensors
from ckptdoctor.libraries.dtensor.read import RankOf, RanksRecord
from ckptdoctor.model.call import RANK_LOAD, TORCH_LOAD, LoadCall
from ckptdoctor.model.facts import Global, Part, PickleFacts
from ckptdoctor.model.findings import Evidence, Finding, Severity, Verdict
from ckptdoctor.model.fixes import Repack
from ckptdoctor.rules import parts
from ckptdoctor.rules.case import Amendment, Case
from ckptdoctor.rules.checks.evidence import checked
from ckptdoctor.rules.checks.weights_only import PLAIN_PACKAGES
from ckptdoctor.rules.rule import Rule, Stage, check, check_pickle, check_record
from ckptdoctor.runtime import wording

RANK_FILE = Rule(
    "rank-file",
    Stage.USE,
    Verdict.LOADS,
    "each rank of a run saved only its own pieces of the tensors",
    "Under FSDP or tensor parallelism, `state_dict()` returns DTensors or ShardedTensors, and "
    "`torch.save` writes only the part that this process holds. Such a file is of use to the same "
    "rank of the same mesh, and to nobody else.",
    "Put the files of all ranks in one folder, and run `convert FOLDER -o FILE`.",
    (
        r"must be imported to load DTensors",
        r"got mixed torch\.Tensor and DTensor",
        r"Need to initialize default process group using .*before loading ShardedTensor",
        r"(Local|Global) (rank|world size) at save time was \d+, but at load time",
    ),
    is_note=True,
)
RANK_TWICE = Rule(
    read.TWICE,
    Stage.FILE,
    Verdict.UNUSABLE,
    "two files hold the same rank",
    "A file says itself which rank saved it. One was copied or renamed, or the files were named "
    "after the local rank, so that those of one machine replaced another's.",
    "Take out the file that doesn't belong, and get that of any rank which is missing.",
)
VALUES_DIFFER = Rule(
    whole_tensors.DIFFERS,
    Stage.USE,
    Verdict.LOADS,
    "the ranks hold different values under a key that is not sharded",
    "Random states, losses and the statistics of batch normalization differ from rank to rank, "
    "and one file has room for only one. If a weight differs, a file is from another save.",
    "Leave such keys out with `convert --drop KEY`, or keep only others with `--select KEY`.",
)
PARTIAL_SUMS = Rule(
    whole_tensors.PARTIAL,
    Stage.USE,
    Verdict.LOADS,
    "a tensor was saved before its ranks were reduced",
    "With the placement `Partial`, each rank holds a term of a sum or of another reduction. Its "
    "result depends on the order and precision of the arithmetic, so it is not computed here.",
    "Call `redistribute` or `full_tensor` on it before saving, or leave it out with `--drop KEY`.",
)
LAYOUT_UNKNOWN = Rule(
    whole_tensors.NOT_JOINED,
    Stage.USE,
    Verdict.LOADS,
    "it is not known how the pieces of a tensor fit together",
    "Its placement is none of `Shard`, `Replicate` and FSDP2's strided shard, its shards are "
    "quantized or of a subclass, or their sizes are not those that the placements give.",
    "Call `full_tensor` on it in a run of the same size, or leave it out with `--drop KEY`.",
)
MESH_CHANGED = Rule(
    "mesh-changed",
    Stage.USE,
    Verdict.UNUSABLE,
    "this torch can't compute with the DTensors of an older one",
    "A DTensor is saved with its `DeviceMesh`, whose attributes changed in torch 2.10 and in 2.13. "
    "An older one is unpickled without an error, and then little more than `to_local` works.",
    "Load the files with the release that saved them, or join them with `convert FOLDER -o FILE`.",
    (r"'DeviceMesh' object has no attribute '_(layout|mesh_dim_names|rank_map|device_type)'",),
)
# The classes that a mesh came to need. Source: torch/distributed/_mesh_layout.py.
LAYOUT_MODULE, LAYOUT_CLASSES = "torch.distributed._mesh_layout", ("_MeshLayout", "_FlatLayout")
JOIN_ADVICE = "For one checkpoint, put all ranks' files in a folder, and `convert` it with -o FILE."
FAULTS = {rule.code: rule for rule in (RANK_MISSING, RANK_TWICE, RANK_FOREIGN)}


def _rank_of(case: Case) -> RankOf | None:
    marks = case.facts.pickle.shapes_of(RankOf) if case.facts.pickle else []
    return marks[0][0] if marks else None


@check
def rank_file(case: Case) -> Iterator[Finding]:
    mark = _rank_of(case)
    if mark:
        whose = "one rank" if mark.rank is None else f"rank {mark.rank} of {mark.world_size}"
        message = f"this is the file of {whose}, with only its own pieces of the {mark.cls}s"
        yield RANK_FILE.finding(message, advice=(JOIN_ADVICE,))


@check_pickle
def old_mesh(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    mark, stored = _rank_of(case), {name.name for name, _ in pickle.names}
    if mark and case.torch and "DeviceMesh" in stored:
        if any(case.torch.has(LAYOUT_MODULE, cls) for cls in set(LAYOUT_CLASSES) - stored):
            message = f"{case.torch} loads the mesh of an older release, but can't use it"
            yield MESH_CHANGED.finding(message, advice=("use the release that saved it",))


@parts.reads(RanksRecord)
def rank_files(case: Case, record: RanksRecord) -> Iterator[tuple[Part, LoadCall]]:
    """A run has imported torch.distributed.tensor, which allows its classes in `weights_only`."""
    listed = case.torch.section("loading", "weights_only names") if case.torch else {}
    allowed = {name for name in listed if name.startswith("torch.distributed.")}
    names = case.call.safe_globals | allowed
    call = replace(case.call, loader=TORCH_LOAD, safe_globals=names, made_by=RANK_LOAD)
    for part in case.facts.parts:
        yield part, replace(call, suffix=os.path.splitext(part.member or "")[1].lower())


def _join_flags(case: Case, record: RanksRecord) -> tuple[str, ...]:
    """The arguments with which `convert` joins the folder; none if no arguments would do."""
    keys = [key for key, _ in record.unjoined]
    can_drop = all(key and not key.startswith("-") and "[..." not in key for key in keys)
    is_damaged = any(part.facts.damage for part in case.facts.parts)
    is_joinable = record.is_whole and can_drop and not (record.join.refusal or is_damaged)
    if not is_joinable or case.torch is None:
        return ()
    flags = ["--loader", TORCH_LOAD, *(["--salvage"] if record.join.gap else [])]
    if record.has_extras:
        flags.append("--drop-extras")
    for key in keys:
        flags += "--drop", key
    others = {name for name in record.names if not _is_of_tensors(name)}
    if any(name.package not in PLAIN_PACKAGES for name in others):
        return ()
    is_restricted = replace(case, call=replace(case.call, loader=TORCH_LOAD)).is_restricted
    return (*flags, "--plain") if others and is_restricted else tuple(flags)


def _is_of_tensors(name: Global) -> bool:
    return name.module in ("torch", "torch._utils") or name == ("collections", "OrderedDict")


@check_record(RanksRecord)
def folder(case: Case, record: RanksRecord) -> Iterator[Finding]:
    flags = _join_flags(case, record)
    for code, message, member in record.faults:
        yield FAULTS[code].finding(message, member=member, flags=flags, advice=(FAULTS[code].cure,))
    if record.faults:
        return
    for rule in (VALUES_DIFFER, PARTIAL_SUMS, LAYOUT_UNKNOWN):
        if found := [(key, each.why) for key, each in record.unjoined if each.code == rule.code]:
            (key, why), others = found[0], wording.some(key for key, _ in found[1:])
            yield rule.finding(
                f"{key or 'the value'} can't be joined, as {why}",
                details=(("likewise", others),) if others else (),
                advice=(rule.cure,),
            )
    if record.join.refusal:
        yield LAYOUT_UNKNOWN.doubt(record.join.refusal)
    elif not record.join.gap:
        under = f", under the keys {wording.some(record.keys)}" if record.keys else ""
        yield RANK_FILE.finding(f"the ranks can be joined into one file{under}", flags=flags)
        complete = f"all {', and all '.join(record.sets)} are here"
        yield checked(f"{complete}; `convert` with -o FILE joins them", Evidence.FILE)


@Amendment
def only_joining_helps(case: Case, finding: Finding) -> Finding:
    """A flag that sheds a file's classes can't make a whole tensor of one piece."""
    record = case.facts.record
    if isinstance(record, RanksRecord):
        if finding.severity is Severity.ERROR:
            return replace(finding, fixes=(), flags=_join_flags(case, record))
    elif _rank_of(case):
        if case.call.made_by == RANK_LOAD and finding.fixes != (Repack(),):
            return replace(finding, fixes=(), flags=())
        if {"--plain", "--state-dict", "--salvage"} & set(finding.flags):
            return replace(finding, flags=())
    return finding
