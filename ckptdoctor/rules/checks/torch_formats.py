"""Whether this torch reads an exported program or a distributed checkpoint."""

from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.formats.distributed import METADATA, DistributedRecord
from ckptdoctor.formats.exported import ExportRecord
from ckptdoctor.knowledge import intervals, profile
from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.knowledge.versions import numbers, spelled
from ckptdoctor.model.call import DISTRIBUTED_LOAD, EXPORT_LOAD, PICKLE_LOAD, TORCH_LOAD, LoadCall
from ckptdoctor.model.facts import Facts, Format, Part, Use
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.model.fixes import ChangeContainer
from ckptdoctor.rules import parts
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.containers import OTHER_FORMAT, TORCH_MISSING, WRONG_LOADER
from ckptdoctor.rules.checks.loaders import LOADER_MISSING, with_effect
from ckptdoctor.rules.checks.names import NAME_MISSING, NAME_UNKNOWN
from ckptdoctor.rules.rule import Rule, Stage, check_record
from ckptdoctor.runtime import wording

EXPORT_SCHEMA = Rule(
    "export-schema",
    Stage.CONTAINER,
    Verdict.FAILS,
    "this torch can't read the exported program",
    "A .pt2 file describes its graph in a schema whose major version must be the reader's; 2.6 "
    "and newer share one. The archive's layout changed in 2.8 and in 2.9, and newer releases "
    "read the older layouts. A newer minor schema may hold what an older reader doesn't know.",
    "Load it with a release that the finding names, or export the model again.",
    (
        r"Serialized (schema )?version .* does not match our current",
        r"There is no item named 'version' in the archive",
        r"We ran into an error when deserializing the saved file",
    ),
)
SHARD_TRANSFORM = Rule(
    "shard-transform",
    Stage.CONTAINER,
    Verdict.FAILS,
    "the shards are compressed or encrypted",
    "From 2.7 on a distributed checkpoint can pass its data through extensions such as zstd. An "
    "older torch reads those bytes as they are. In a newer one the verdict is `unknown`: the "
    "extension must be there, and what lies under it is not checked.",
    "Load it with torch 2.7 or newer, and with the extensions that saved it.",
    (r"Unknown extension (name|version)=",),
)

# The first reader of each layout. Source: torch/export/__init__.py and pt2_archive/_package.py.
LAYOUTS = {"flat": (2, 1), "pickled weights": (2, 8), "raw weights": (2, 9)}
# Source: `transform_descriptors` in torch/distributed/checkpoint/filesystem.py.
FIRST_WITH_TRANSFORMS = (2, 7)
ONE_FILE = ("--loader", TORCH_LOAD)


def _loader(case: Case, native: str, function: str, what: str) -> Finding | None:
    called, torch, module = case.call.loader, case.torch, native.rpartition(".")[0]
    if called != native:
        can_join = native == DISTRIBUTED_LOAD and (
            called == TORCH_LOAD or case.call.reads_plain_pickles
        )
        return WRONG_LOADER.finding(
            f"this is {what}, which {called} doesn't read",
            advice=(f"use {native}",),
            fixes=(ChangeContainer(case.containers),) if can_join else (),
        )
    if torch is None:
        return TORCH_MISSING.finding(
            f"{called} needs torch, and {case.environment.python} has none"
        )
    if torch.has(module, function):
        return None
    flags = ONE_FILE if native == DISTRIBUTED_LOAD else ()
    return LOADER_MISSING.finding(f"{torch} can't load {what}", flags=flags)


def _schema(torch: Profile, record: ExportRecord, saved_by: str) -> tuple[Verdict, str]:
    known = intervals.core_table("torch", "export").value_at(
        numbers(torch.version), "export", "schema"
    )
    own, stored = numbers(known or ""), spelled(record.schema)
    if torch.minor < LAYOUTS[record.layout or "flat"]:
        return Verdict.FAILS, f"{torch} doesn't read this layout of the archive"
    is_own = numbers(saved_by)[:2] == numbers(torch.version)[:2]
    if not own:
        return Verdict.LOADS if is_own else Verdict.UNKNOWN, f"the schema of {torch} is not known"
    said = f"the program has schema {stored}, and {torch} has {spelled(own)}"
    if record.archive_version != "0":
        return Verdict.FAILS, f"{torch} doesn't read archive version {record.archive_version}"
    if own[:1] != record.schema[:1]:
        return Verdict.FAILS, said
    return Verdict.UNKNOWN if own < record.schema and not is_own else Verdict.LOADS, said


def _check_operators(torch: Profile, record: ExportRecord) -> Iterator[Finding]:
    known = ("aten", "prims", "higher_order", "quantized", "profiler")
    if foreign := sorted({space for space, _ in record.operators if space not in known}):
        yield NAME_UNKNOWN.finding(f"it needs the operators of {wording.some(foreign)} registered")
    newest = profile.releases("torch")[-1]
    lacking = [
        f"aten::{name}"
        for space, name in sorted(record.operators)
        if space == "aten"
        and newest.get("operators", space, name)
        and not torch.get("operators", space, name)
    ]
    if lacking:
        yield NAME_MISSING.finding(f"{torch} has no operator {wording.some(lacking)}")


def _check_parts(case: Case, record: ExportRecord) -> Iterator[Finding]:
    for part in case.facts.parts:
        yield from parts.judge_inside(case, part, parts.trusting_load(case))
    raw = Facts(Format.EXPORT, 0, devices=tuple((tag, Use()) for tag in sorted(record.devices)))
    yield from parts.judge_inside(case, Part(None, raw), LoadCall(EXPORT_LOAD))


@check_record(ExportRecord)
def exported(case: Case, record: ExportRecord) -> Iterator[Finding]:
    torch, saved_by = case.torch, dict(case.facts.versions).get("torch", "")
    if finding := _loader(case, EXPORT_LOAD, "load", "an exported program"):
        yield finding
    elif torch and record.layout:
        effect, message = _schema(torch, record, saved_by)
        if effect is not Verdict.LOADS:
            readers = profile.spans(
                "torch", lambda other: _schema(other, record, saved_by)[0] is Verdict.LOADS
            )
            advice = (f"use torch {readers}",) if readers else ()
            yield with_effect(EXPORT_SCHEMA.finding(message, advice=advice), effect)
        if effect is not Verdict.FAILS:
            yield from _check_operators(torch, record)
            yield from parts.distinct(_check_parts(case, record))
    if record.unchecked:
        yield OTHER_FORMAT.finding(f"it holds {record.unchecked}, which is not checked")


def _check_shards(case: Case, torch: Profile, record: DistributedRecord) -> Iterator[Finding]:
    if record.transforms:
        is_older = torch.minor < FIRST_WITH_TRANSFORMS
        end = f"which {torch} can't undo" if is_older else "under which nothing is checked"
        message = f"the data went through {wording.some(record.transforms)}, {end}"
        effect = Verdict.FAILS if is_older else Verdict.UNKNOWN
        yield with_effect(SHARD_TRANSFORM.finding(message), effect)
    if not case.facts.parts and not case.facts.damage:
        yield OTHER_FORMAT.finding("each rank saved its own metadata, which is not checked")
    for part in case.facts.parts:
        is_metadata = part.member == METADATA
        call = LoadCall(PICKLE_LOAD) if is_metadata else parts.trusting_load(case, "cpu")
        yield from parts.judge_inside(case, part, call)


@check_record(DistributedRecord)
def distributed(case: Case, record: DistributedRecord) -> Iterator[Finding]:
    if finding := _loader(case, DISTRIBUTED_LOAD, "load_state_dict", "a distributed checkpoint"):
        yield finding
    elif case.torch:
        for finding in parts.distinct(_check_shards(case, case.torch, record)):
            is_curable = finding.member == METADATA and finding.effect is Verdict.FAILS
            yield replace(finding, flags=ONE_FILE) if is_curable else finding
