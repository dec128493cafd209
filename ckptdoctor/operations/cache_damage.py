"""Decides what `cache --fix` may set aside: only what is proven to be damaged."""

import os

from ckptdoctor.diagnosis import file_names
from ckptdoctor.diagnosis.entries import Entry
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.libraries.common.caches import Download
from ckptdoctor.model import tree
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.facts import Format
from ckptdoctor.model.findings import Finding
from ckptdoctor.model.library_records import Flaw, FlawKind, LibraryRecord
from ckptdoctor.operations.cache_health import library_record, place_of
from ckptdoctor.rules import registry
from ckptdoctor.rules.rule import Stage

PROOFS = (
    "truncated", "save-died", "member-missing", "corrupt", "checksum-mismatch", "line-ends",
    "empty-file", "zero-filled", "web-page", "link-broken", "part-missing",
)  # fmt: skip
# Outside a library's cache, such a file may be meant to be what it is.
POINTERS = ("lfs-pointer", "annex-pointer", "dvc-pointer")
NO_PROOF = "it can't be read here, which doesn't prove that it is damaged"


def is_damage(finding: Finding) -> bool:
    return registry.rule_of(finding.code).stage is Stage.FILE and not finding.fixes


def _flaw_of(file: FileReport, finding: Finding) -> Flaw | None:
    record = library_record(file)
    flaws = record.all_flaws() if record else ()
    for part in file.facts.parts if file.facts else ():
        if part.member == "" and isinstance(part.facts.record, LibraryRecord):
            flaws += part.facts.record.all_flaws()
    return next((flaw for flaw in flaws if flaw.member == (finding.member or "")), None)


def _is_data(file: FileReport, path: str) -> bool:
    record = library_record(file)
    return record is not None and path.endswith(record.data_suffixes)


def _is_proven(entry: Entry, file: FileReport, finding: Finding) -> bool:
    """By the file's own bytes. Another format, or a newer layout, can look like damage."""
    path = place_of(file, finding)
    if finding.code in POINTERS:
        return not entry.kind.is_the_users_own
    if finding.code not in PROOFS:
        return False
    if flaw := _flaw_of(file, finding):
        is_own_data = entry.kind.is_written_as_one and _is_data(file, path)
        return is_own_data or flaw.fault not in (FlawKind.CORRUPT, FlawKind.CUT_SILENTLY)
    has_magic = file.facts is not None and file.facts.format not in (Format.NONE, Format.PICKLE)
    is_named = file_names.implies_loader(os.path.basename(path))
    return has_magic or is_named or isinstance(entry.kind, Download)


def damaged_part(entry: Entry, file: FileReport, finding: Finding) -> str:
    """What has to go, so that the library makes it again or at least says that it is gone."""
    path, flaw = place_of(file, finding), _flaw_of(file, finding)
    is_intact = entry.kind.is_as_published(entry.path, path)
    if is_intact:
        raise Refusal("it matches its hash, so another download would give the same")
    if is_intact is None and not _is_proven(entry, file, finding):
        raise Refusal("it may be meant to be what it is" if finding.code in POINTERS else NO_PROOF)
    if larger := entry.kind.part_to_set_aside(entry.path, path, flaw):
        return larger
    if not os.path.lexists(path) or os.path.isdir(path) or finding.code == "part-missing":
        raise Refusal("what is missing has to be fetched or saved again")
    is_part = path != file.path and not entry.kind.has_published_hashes and not _is_data(file, path)
    if is_part or not tree.is_within(path, entry.path):
        raise Refusal("nothing would make it again; get the folder afresh")
    return path
