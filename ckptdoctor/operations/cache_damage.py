"""Decides what `cache --fix` may set aside: only what is proven to be damaged."""

import os

from ckptdoctor.caches import arrow_files, datasets, hub, parts
from ckptdoctor.diagnosis import file_names
from ckptdoctor.diagnosis.entries import Entry, Kind
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.model import tree
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.facts import Format
from ckptdoctor.model.findings import Finding
from ckptdoctor.model.library_records import Fault, Flaw, LibraryRecord, ModelRecord
from ckptdoctor.operations.cache_health import place_of
from ckptdoctor.rules.rule import RULES, Stage

PROOFS = (
    "truncated", "save-died", "member-missing", "corrupt", "checksum-mismatch", "line-ends",
    "empty-file", "zero-filled", "web-page", "link-broken", "part-missing",
)  # fmt: skip
# Outside a library's cache, such a file may be meant to be what it is.
POINTERS = ("lfs-pointer", "annex-pointer", "dvc-pointer")
DATASETS = (Kind.BUILT, Kind.SAVED)
NO_PROOF = "it can't be read here, which doesn't prove that it is damaged"


def is_damage(finding: Finding) -> bool:
    return RULES[finding.code].stage is Stage.FILE and not finding.fixes


def is_saved_data(path: str) -> bool:
    """Whether it is, or holds, a whole file that a `state.json` names."""
    for file in tree.files_under(path) if os.path.isdir(path) else [path]:
        folder, name = os.path.split(file)
        with parts.Flaws().of(name):
            state = parts.json_object(os.path.join(folder, datasets.STATE))
            if name in datasets.named_files(state):
                arrow_files.whole(file)
                return True
    return False


def with_blob(path: str, repository: str) -> list[str]:
    """A damaged file of a snapshot, its blob, the shared store's copy, and the other links."""
    real = os.path.realpath(path)
    if not os.path.exists(path):
        return [path]
    found = [each for each in tree.files_under(repository) if os.path.realpath(each) == real]
    store = os.path.join(os.path.dirname(os.path.abspath(repository)), "blobs")
    if tree.is_within(real, os.path.realpath(store)):
        found.append(os.path.join(store, os.path.relpath(real, os.path.realpath(store))))
    return found


def _flaw_of(file: FileReport, finding: Finding) -> Flaw | None:
    record = file.facts and file.facts.record
    flaws = record.flaws if isinstance(record, LibraryRecord) else ()
    if isinstance(record, ModelRecord):
        for weights in filter(None, (record.named_weights, record.usual_weights)):
            flaws += weights.flaws
    return next((flaw for flaw in flaws if flaw.member == (finding.member or "")), None)


def _is_proven(entry: Entry, file: FileReport, finding: Finding) -> bool:
    """By the file's own bytes. Another format, or a newer layout, can look like damage."""
    path = place_of(file, finding)
    if finding.code in POINTERS:
        return entry.kind not in (Kind.FILE, Kind.FOLDER)
    if finding.code not in PROOFS:
        return False
    if flaw := _flaw_of(file, finding):
        is_of_dataset = entry.kind in DATASETS and path.endswith(".arrow")
        return is_of_dataset or flaw.fault not in (Fault.CORRUPT, Fault.CUT_SILENTLY)
    has_magic = file.facts is not None and file.facts.format not in (Format.NONE, Format.PICKLE)
    is_named = file_names.implies_loader(os.path.basename(path))
    return has_magic or is_named or entry.kind is Kind.DOWNLOAD


def damaged_part(entry: Entry, file: FileReport, finding: Finding) -> str:
    """What has to go, so that the library makes it again or at least says that it is gone."""
    path, flaw = place_of(file, finding), _flaw_of(file, finding)
    is_intact = hub.is_as_published(entry.path, path) if entry.kind is Kind.HUB else None
    if is_intact:
        raise Refusal("it matches its hash, so another download would give the same")
    if is_intact is None and not _is_proven(entry, file, finding):
        raise Refusal("it may be meant to be what it is" if finding.code in POINTERS else NO_PROOF)
    if entry.kind is Kind.RESULTS:
        return os.path.dirname(path)
    if entry.kind is Kind.BUILT and (flaw is None or flaw.is_needed):
        return entry.path
    if not os.path.lexists(path) or os.path.isdir(path) or finding.code == "part-missing":
        raise Refusal("what is missing has to be fetched or saved again")
    is_part = path != file.path and entry.kind is not Kind.HUB and not path.endswith(".arrow")
    if is_part or not tree.is_within(path, entry.path):
        raise Refusal("nothing would make it again; get the folder afresh")
    return path
