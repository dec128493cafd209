"""Whether the loader reads this container, in this release."""

import functools
from collections.abc import Iterator

from ckptdoctor.formats import registry
from ckptdoctor.formats.registry import FileFormat
from ckptdoctor.knowledge import profile
from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.model.call import (
    JIT_LOAD,
    OWN_LOADER,
    PICKLE_LOAD,
    RANK_LOAD,
    SAFETENSORS_LOAD,
    SAFETENSORS_LOADERS,
    TORCH_LOAD,
)
from ckptdoctor.model.facts import Format, OtherRecord, ZipRecord
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.model.fixes import ChangeContainer, Fix, Repack, SwapBytes
from ckptdoctor.rules.case import Case, error_of
from ckptdoctor.rules.rule import Rule, Stage, check, check_record

ARCHIVE_TOO_NEW = Rule(
    "archive-too-new",
    Stage.CONTAINER,
    Verdict.FAILS,
    "this torch can't read the archive",
    "From 1.6 on `torch.save` writes a zip of archive version 3, which 1.5 and newer read. 1.4 "
    "reads up to version 2, and older releases read no zip. TorchScript raises the version with "
    "the operators that a model uses.",
    "Run `convert`, which needs no torch, or use a newer torch. A cache can also be deleted and "
    "rebuilt.",
    (r"kMaxSupportedFileFormatVersion|maximum supported version for reading", "is a zip archive"),
)
ARCHIVE_LAYOUT = Rule(
    "archive-layout",
    Stage.CONTAINER,
    Verdict.FAILS,
    "the archive's members are not where torch looks",
    "torch wants every member in one folder, with a version record. A zip made by hand often "
    "has no folder, two, or a `__MACOSX` beside it. Zips written by torch 1.4 keep their "
    "storages under `tensors/`, where no other release looks.",
    "Run `convert`.",
    (
        r"file in archive is not in a subdirectory",
        r"failed locating file|file not found: ",
        r'hasRecord\("version"\)',
    ),
)
BYTE_ORDER = Rule(
    "byte-order",
    Stage.CONTAINER,
    Verdict.UNUSABLE,
    "the tensors are big-endian, and this torch ignores that",
    "The file was saved on a big-endian machine such as IBM Z. Releases that don't read the "
    "`byteorder` record load other numbers, without an error.",
    "Run `convert`.",
)
WRONG_LOADER = Rule(
    "wrong-loader",
    Stage.CONTAINER,
    Verdict.FAILS,
    "the file is healthy, but needs another loader",
    "`torch.save`, `pickle.dump`, `torch.jit.save` and safetensors write different formats, "
    "whatever the suffix, and each has its own loader.",
    "Call the loader that the finding names, or `convert` the file for the one that you call.",
    (
        r"Invalid magic number",
        r"failed locating file constants\.pkl|No module named '__torch__'",
        r"with TorchScript archives",
        r"persistent id instruction was encountered",
        r"invalid load key|Unsupported operand \d+",
    ),
)
LOOSE_PICKLE = Rule(
    "loose-pickle",
    Stage.CONTAINER,
    Verdict.FAILS,
    "the pickle refers to data that is not in the file",
    "It is most likely a `data.pkl` taken out of its archive. The tensors' values are in the "
    "archive's `data/` folder.",
    "Load the whole archive. If it was unpacked, run `repair` on its folder.",
    (r"persistent id instruction was encountered|persistent IDs in protocol 0",),
)
OTHER_FORMAT = Rule(
    "other-format",
    Stage.CONTAINER,
    Verdict.UNKNOWN,
    "the format is only named, not checked",
    "HDF5 and `torch.package` files are recognised by their first bytes. A GGUF file is checked "
    "for damage and missing splits, and no further.",
    "Use the loader that the finding names.",
)
TORCH_MISSING = Rule(
    "torch-missing",
    Stage.CONTAINER,
    Verdict.FAILS,
    "the interpreter has no torch",
    "The loader belongs to torch, and the interpreter that was named doesn't have it.",
    "Install torch there, or name the right interpreter with `--python`.",
    (r"No module named '?torch'?$",),
)
RELEASE_ASSUMED = Rule(
    "release-assumed",
    Stage.USE,
    Verdict.LOADS,
    "a release was not measured",
    "A declared release that is newer than the measured ones is taken to behave like the newest. "
    "For an older one the verdict is `unknown`.",
    "Pass `--python`, so that the release is measured on the spot.",
)

TORCH_LOADERS = (TORCH_LOAD, RANK_LOAD, JIT_LOAD, SAFETENSORS_LOAD)
_MISLOADED: dict[tuple[str, str], str] = {
    (Format.PICKLE, TORCH_LOAD): "Invalid magic number; corrupt file?",
    (Format.ZIP, JIT_LOAD): "PytorchStreamReader failed locating file constants.pkl",
}
# `torch.load` reads no zip before 1.4, so the collector can't ask these releases. Source:
# kMaxSupportedFileFormatVersion in caffe2/serialize/inline_container.h.
EARLIEST_SCRIPT_VERSION = 1


@functools.cache
def newest_version(torch: Profile, is_script: bool) -> int:
    measured = torch.section("loading", "containers").items()
    read = [key.split()[-1] for key, outcome in measured if outcome == "ok"]
    versions = [int(word) for word in read if word.isdecimal()]
    return max(versions, default=EARLIEST_SCRIPT_VERSION if is_script else 0)


def _format_of(case: Case) -> FileFormat | None:
    """None for one that has checks of its own for the call."""
    known = registry.formats().get(case.facts.format)
    return known if known and known.phrase else None


def _suits(case: Case, known: FileFormat) -> bool:
    loader, torch, native = case.call.loader, case.torch, known.loaders[0]
    if loader != TORCH_LOAD or torch is None:
        return loader in known.loaders or (native == PICKLE_LOAD and case.call.reads_plain_pickles)
    by_suffix = torch.loading("containers", "safetensors by suffix") == "ok"
    if by_suffix and case.call.suffix == ".safetensors":
        return native == SAFETENSORS_LOAD
    if native == JIT_LOAD:
        return torch.loading("script", "through torch.load") == "ok" and not case.is_restricted
    return loader == native


@check
def loader(case: Case) -> Iterator[Finding]:
    facts, called = case.facts, case.call.loader
    known = _format_of(case)
    if known is None or called == OWN_LOADER:
        return
    if case.torch is None and called in TORCH_LOADERS:
        yield TORCH_MISSING.finding(f"{called} needs torch, and {case.environment.python} has none")
    what, native = known.phrase, known.loaders[0]
    if facts.format is Format.PICKLE and facts.pickle:
        if facts.devices or "foreign reference" in dict(facts.pickle.forms):
            message = "this pickle refers to data that is not in the file"
            yield LOOSE_PICKLE.finding(message, advice=(LOOSE_PICKLE.cure,))
            return
    if not _suits(case, known) and not facts.damage:
        can_change = native != JIT_LOAD and (called == TORCH_LOAD or case.call.reads_plain_pickles)
        flags: tuple[str, ...] = ("--state-dict",) if native == JIT_LOAD else ()
        flags += ("--format", "safetensors") if called in SAFETENSORS_LOADERS else ()
        yield WRONG_LOADER.finding(
            f"this is {what}, which {called} doesn't read",
            error_text=None if case.is_restricted else _MISLOADED.get((facts.format, called)),
            advice=(f"use {(facts.record and facts.record.native_loader()) or native}",),
            fixes=(ChangeContainer(case.containers),) if can_change else (),
            flags=flags,
        )


@check_record(OtherRecord)
def other_format(case: Case, record: OtherRecord) -> Iterator[Finding]:
    advice = (f"use {record.loader}",)
    if case.call.loader != record.loader:
        message = f"{case.call.loader} doesn't read this format: {record.name}"
        yield WRONG_LOADER.finding(message, advice=advice)
    else:
        yield OTHER_FORMAT.finding(f"this format is not checked: {record.name}", advice=advice)


def _too_new(case: Case, torch: Profile, record: ZipRecord, fixes: tuple[Fix, ...]) -> Finding:
    is_script, version = case.facts.format is Format.TORCHSCRIPT, record.version or 1
    newest = newest_version(torch, is_script)
    is_cache = not is_script and not case.facts.devices  # it holds no tensors
    readers = profile.spans("torch", lambda other: newest_version(other, is_script) >= version)
    reach = f"up to version {newest}" if newest else "no zip"
    measured = torch.loading("containers", f"zip version {version}")
    return ARCHIVE_TOO_NEW.finding(
        f"{torch} can't read this archive",
        member=record.version_member,
        details=(
            ("file", f"zip archive, version {version}"),
            ("you have", f"{case.environment}, which reads {reach}"),
        ),
        error_text=error_of(measured) if newest_version(torch, False) or not is_script else None,
        notes=("if it is a cache, it can also be deleted and built again",) if is_cache else (),
        advice=(f"use torch {readers}",) if readers else (),
        fixes=fixes,
        flags=("--state-dict", "--loader", TORCH_LOAD) if is_script and case.facts.pickle else (),
    )


@check_record(ZipRecord)
def archive(case: Case, record: ZipRecord) -> Iterator[Finding]:
    torch, is_script = case.torch, case.facts.format is Format.TORCHSCRIPT
    if torch is None or case.call.loader not in (TORCH_LOAD, JIT_LOAD):
        return
    measured = torch.section("loading", "containers")
    change: tuple[Fix, ...] = () if is_script else (ChangeContainer(case.containers),)
    if (record.version or 1) > newest_version(torch, is_script):
        yield _too_new(case, torch, record, change)
    elif not is_script and record.storage_folder:
        outcome = measured[f"zip storages under {record.storage_folder}"]
        if outcome != "ok":
            message = f"{torch} doesn't look for storages under {record.storage_folder}/"
            yield ARCHIVE_LAYOUT.finding(message, error_text=error_of(outcome), fixes=change)
    if record.big_endian and measured["zip big-endian"] != "ok" and case.facts.devices:
        message = f"the tensors are big-endian, and {torch} would read other numbers"
        yield BYTE_ORDER.finding(message, fixes=() if is_script else (SwapBytes(),))
    if case.facts.damage or any(
        w.kind == "folder" or w.member == record.root for w in case.facts.wrappers
    ):
        return
    problem = record.misplaced
    if record.stray and measured["zip with stray member"].startswith("fails: RuntimeError: file"):
        problem = problem or f"{record.stray} lies outside its folder"
    if problem:
        yield ARCHIVE_LAYOUT.finding(
            f"the archive was zipped by hand: {problem}", fixes=(Repack(),)
        )
    elif not record.version:
        yield ARCHIVE_LAYOUT.finding("the archive has no usable version record", fixes=change)
    elif record.version_member != "version" and measured["zip version under .data"] != "ok":
        if record.version <= newest_version(torch, is_script):
            message = f"{torch} doesn't look for the version under .data/"
            yield ARCHIVE_LAYOUT.finding(message, fixes=change)


@check
def assumed(case: Case) -> Iterator[Finding]:
    environment, pickle = case.environment, case.facts.pickle
    has_numpy = pickle and any(name.package == "numpy" for name, _ in pickle.names)
    for release in (environment.torch, environment.python, has_numpy and environment.numpy):
        if release and release.is_assumed and _format_of(case):
            is_older = release.column == 0 and release.package != "python"
            yield RELEASE_ASSUMED.finding(
                f"{release} was not measured; it is judged like {release.measured}",
                effect=Verdict.UNKNOWN if is_older else Verdict.LOADS,
                advice=() if environment.installation else (RELEASE_ASSUMED.cure,),
            )
