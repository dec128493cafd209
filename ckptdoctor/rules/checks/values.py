"""Forms of tensors and numpy values that a release refuses, or loads as something else."""

import functools
from collections.abc import Iterator

from ckptdoctor.environments.symbols import Status
from ckptdoctor.knowledge import profile
from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.model.call import TORCH_LOAD
from ckptdoctor.model.facts import Format, PickleFacts
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.model.fixes import ChangeContainer, Container, Fix, Form, Rewrite
from ckptdoctor.rules.case import Case, error_of
from ckptdoctor.rules.rule import Rule, Stage, check_pickle

VALUE_UNSUPPORTED = Rule(
    "value-unsupported",
    Stage.VALUES,
    Verdict.FAILS,
    "a value is stored in a form that this release can't rebuild",
    "The names exist, but the layout or the arguments are of another release. Some values can't "
    "come from the legacy format at all, because it fills the storages only after it has built "
    "the tensors; such a load fails by chance.",
    "Run `convert`, or use a release that the finding names.",
    (
        r"too many values to unpack|rebuilding sparse tensor for layout|KeyError: 'torch\.sparse",
        r"size is inconsistent with indices|found negative index",
        r"is not a known BitGenerator",
    ),
)
VALUE_CHANGED = Rule(
    "value-changed",
    Stage.VALUES,
    Verdict.UNUSABLE,
    "a value loads as something else",
    "torch 1.10 to 1.13 silently drop the attributes of a tensor that 2.x saved, and 1.4 copies "
    "a quantized tensor's scales before a legacy file has filled them.",
    "Run `convert`, or use a release that the finding names.",
    (r"'Tensor' object has no attribute", r"zero_point ?\d* ?is out of range"),
)

# Forms with an equal one that other releases take.
_REWRITTEN = (
    "sparse coo with flag",
    "subclass without state",
    "quantized per channel, tensors",
    "storage of cuda type",
    "storage Untyped",
)
# Checked as they are built, which in the legacy format is before their bytes are read. A
# measurement of these depends on what the memory held.
_READ_TOO_EARLY = ("nested tensor", "generator")
_UNTYPED = ("storage Untyped", "tensor of untyped storage")  # the experiment for that form
_PHRASES = {
    "sparse coo with flag": "a sparse tensor with its is_coalesced flag",
    "subclass without state": "a tensor subclass without attributes",
    "subclass attributes": "a tensor subclass",
    "tensor attributes": "a tensor's attributes",
    "storage Untyped": "a tensor of a newer dtype",
    "generator": "a torch.Generator",
}
# Errors that the checks of names and signatures report.
_REPORTED_BY_NAME = ("Can't get attribute", "No module named", "positional argument", "module '")


def _outcome(torch: Profile, container: str, form: str) -> str | None:
    outcome = torch.loading(f"values in {container}", form.replace(*_UNTYPED))
    if container == "zip" or any(text in (outcome or "") for text in _REPORTED_BY_NAME):
        return outcome
    validates_late = torch.has("torch._utils", "_validate_loaded_sparse_tensors")
    if form in _READ_TOO_EARLY or (form == "sparse coo" and not validates_late):
        return "fails"
    return outcome


def _fixes(case: Case, torch: Profile, container: str, form: str) -> tuple[Fix, ...]:
    has_function = torch.has("torch._utils", "_rebuild_sparse_csr_tensor")
    if form in _REWRITTEN or (form == "sparse csr" and has_function):
        return (Rewrite(Form(form)),)
    can_change = container == "legacy" and case.call.loader == TORCH_LOAD
    if can_change and _outcome(torch, "zip", form) == "ok":
        return (ChangeContainer(case.containers - {Container.LEGACY}),)
    return ()


def _check_form(case: Case, torch: Profile, form: str) -> Iterator[Finding]:
    # In a plain pickle each storage is whole before its tensor is built, as in a zip.
    is_legacy = case.facts.format is Format.LEGACY or not torch.section("loading", "values in zip")
    container = "legacy" if is_legacy else "zip"
    outcome = _outcome(torch, container, form) or "ok"
    if outcome == "ok" or any(text in outcome for text in _REPORTED_BY_NAME):
        return
    if form == "storage of cuda type" and case.environment.devices("cuda"):
        return
    phrase = _PHRASES.get(form) or f"a tensor of the form '{form}'"
    readers = profile.spans("torch", lambda other: _outcome(other, container, form) == "ok")
    fixes = _fixes(case, torch, container, form)
    if outcome.startswith("fails"):
        source = " from the legacy format" if any(type(f) is ChangeContainer for f in fixes) else ""
        rule, message = VALUE_UNSUPPORTED, f"{torch} can't rebuild {phrase}{source}"
    else:
        rule, message = VALUE_CHANGED, f"{torch} doesn't keep {phrase}"
    yield rule.finding(
        message,
        offset=case.forms[form].offset,
        error_text=error_of(outcome),
        advice=(f"use torch {readers}",) if readers else (),
        fixes=fixes,
        flags=("--plain",) if form == "tensor attributes" else (),
    )


@check_pickle
def tensors(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    torch = case.torch
    if torch is None:
        return
    for form, use in case.forms.items():
        kind = form.rpartition(" ")[2]
        lacks_layout = form.startswith("layout ") and not torch.has("torch", kind.partition(".")[2])
        lacks_device = form.startswith("device object ") and not case.environment.devices(kind)
        if lacks_device and torch.loading("devices", f"object {kind}") == "fails":
            message = f"{torch} doesn't know the device type {kind}"
            yield VALUE_UNSUPPORTED.finding(message, offset=use.offset)
        elif lacks_layout and kind.replace("torch.sparse_", "sparse ") not in case.forms:
            yield VALUE_UNSUPPORTED.finding(f"{torch} has no layout {kind}", offset=use.offset)
        elif form == "foreign reference" and case.facts.format is not Format.PICKLE:
            message = "the pickle has a reference that only another loader can resolve"
            yield VALUE_UNSUPPORTED.finding(message, offset=use.offset)
        elif form != _UNTYPED[1]:
            yield from _check_form(case, torch, form)


def _rebuilds(form: str, numpy: Profile) -> bool:
    return numpy.loading("values", form) == "ok"


@check_pickle
def generators(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    numpy = case.environment.numpy
    helpers = (name for name, _ in pickle.names if name.module == "numpy.random._pickle")
    if numpy is None or any(case.symbol(name).status is not Status.FOUND for name in helpers):
        return
    for form, use in case.forms.items():
        if (outcome := numpy.loading("values", form) or "ok") != "ok":
            readers = profile.spans("numpy", functools.partial(_rebuilds, form))
            yield VALUE_UNSUPPORTED.finding(
                f"{numpy} can't rebuild a random generator in this form",
                offset=use.offset,
                error_text=error_of(outcome),
                advice=(f"use numpy {readers}",),
                fixes=(Rewrite(Form.NUMPY_GENERATOR),),
            )
            return
