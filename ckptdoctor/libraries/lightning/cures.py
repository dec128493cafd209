"""What helps where an object in a Lightning checkpoint is refused, or its class is missing."""

from dataclasses import replace

from ckptdoctor.environments.symbols import Status
from ckptdoctor.libraries.common import torch_calls
from ckptdoctor.libraries.lightning import LOAD, VERSION_KEY, releases
from ckptdoctor.libraries.lightning.read import ARGUMENTS, TENSOR_MODULES, Checkpoint, Entry
from ckptdoctor.model.facts import Global, PickleFacts
from ckptdoctor.model.findings import Finding
from ckptdoctor.model.fixes import UseEquivalents
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.names import NAME_MISSING
from ckptdoctor.rules.checks.weights_only import WEIGHTS_ONLY, names_without_equal_form
from ckptdoctor.runtime import wording


def _with_cure(finding: Finding, pickle: PickleFacts, unwanted: set[Global]) -> Finding:
    """The names go when their values get equivalents, or else when their entries are dropped."""
    entries = [entry for entry, _ in pickle.shapes_of(Entry) if entry.remainder.names & unwanted]
    if not entries:
        return replace(finding, fixes=(UseEquivalents(),), flags=())
    flags: list[str] = []
    notes = []
    for entry in entries:
        held = wording.some(sorted(entry.remainder.names & unwanted))
        reason = entry.remainder.reason or f"no plain value is read in the same way as {held}"
        notes.append(f"at {entry.key_path}: {reason}")
        flags += ("--drop", entry.key_path)
    if any(entry.key_path.startswith(ARGUMENTS) for entry in entries):
        notes.append("pass a hyperparameter that you drop to load_from_checkpoint yourself")
    is_needed = any(entry.key_path in ("state_dict", VERSION_KEY) for entry in entries)
    can_drop = not is_needed and not any("[...]" in entry.key_path for entry in entries)
    return replace(finding, notes=(*finding.notes, *notes), flags=tuple(flags) if can_drop else ())


def _missing_settings(case: Case, pickle: PickleFacts, finding: Finding) -> Finding:
    """A class of settings that the target lacks is not needed once it has its equivalent."""
    packages = {name.package for name, use in pickle.names if use.offset == finding.offset}
    absent = (Status.NO_MODULE, Status.NO_NAME)
    missing = {
        n for n, _ in pickle.names if n.package in packages and case.symbol(n).status in absent
    }
    if not missing or any(name.module in TENSOR_MODULES for name in missing):
        return finding
    cured = _with_cure(finding, pickle, missing)
    return cured if cured.fixes or cured.flags else replace(finding, flags=())


def _refused_settings(case: Case, pickle: PickleFacts, finding: Finding) -> Finding:
    refused = names_without_equal_form(case)
    is_about_names = finding.error_text is not None
    if is_about_names and not any(name.module in TENSOR_MODULES for name in refused):
        return _with_cure(finding, pickle, refused)
    return finding


def _instead_of_plain(case: Case, pickle: PickleFacts, finding: Finding) -> Finding:
    """For `torch.load` itself: Lightning's loader has the cure, if it refuses the file too."""
    finding = replace(finding, flags=())
    if replace(case, call=releases.inner_call(case)).is_restricted:
        cured = _refused_settings(case, pickle, finding)
        if cured.fixes or cured.flags:
            return replace(cured, fixes=(), flags=("--loader", LOAD.name, *cured.flags))
    return finding


def amend(case: Case, finding: Finding) -> Finding:
    pickle, is_its_call = case.facts.pickle, releases.is_its_call(case)
    release = releases.release_in(case) if is_its_call else None
    if release and release.numbers < releases.FIRST_WITH_ARGUMENT:
        finding = torch_calls.with_trust_advice(finding, torch_calls.BY_VARIABLE)
    if finding.fixes or pickle is None or not (found := pickle.shapes_of(Checkpoint)):
        return finding
    if is_its_call and finding.code == NAME_MISSING.code:
        return _missing_settings(case, pickle, finding)
    if is_its_call and finding.code == WEIGHTS_ONLY.code:
        return _refused_settings(case, pickle, finding)
    checkpoint = found[0][0]
    if "--plain" in finding.flags and VERSION_KEY in checkpoint.keys and checkpoint.needs_its_types:
        return _instead_of_plain(case, pickle, finding)
    return finding
