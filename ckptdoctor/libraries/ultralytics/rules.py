"""Whether `YOLO(path)` gives a model. All of torch's rules apply to the call that it makes."""

from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.environments.symbols import Status, Symbol
from ckptdoctor.formats import registry
from ckptdoctor.knowledge.versions import numbers
from ckptdoctor.libraries.common import torch_calls
from ckptdoctor.libraries.ultralytics import LIBRARY, LOAD, installed
from ckptdoctor.libraries.ultralytics.read import Layout
from ckptdoctor.model.call import OWN_LOADER, TORCH_LOAD, LoadCall
from ckptdoctor.model.facts import Format, Global, PickleFacts
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.rules import moved_names
from ckptdoctor.rules.case import PICKLED, Amendment, Case, NameLookup
from ckptdoctor.rules.checks.evidence import checked, not_checked
from ckptdoctor.rules.checks.names import FOREIGN_PATH, NAME_MISSING
from ckptdoctor.rules.rule import Rule, Stage, check
from ckptdoctor.runtime import wording

LAYOUT = Rule(
    "ultralytics-layout",
    Stage.VALUES,
    Verdict.FAILS,
    "ultralytics finds no model in the file",
    "`YOLO(path)` unpickles only a file whose name ends in `.pt`, and takes a whole model from "
    "under `ema` or `model`. A state_dict won't do. Of a model that was saved with no dict around "
    "it, it takes only the layers, which can't run by themselves.",
    "Save it with `YOLO.save`. For a state_dict, build the model from its YAML file, and call "
    "`load_state_dict` on its `model`.",
    (
        r"KeyError: 'model'|references types outside the supported Ultralytics checkpoint format",
        r"is not a supported model format",
        r"'(collections\.)?OrderedDict' object has no attribute '(to|float)'",
    ),
)
SUFFIX = ".pt"
YOLOV5_NOTE = "the yolov5 repository saved this model, and only that code can run it"
SHEDDING_FLAGS = ("--state-dict", "--plain")  # they would leave it no model


def inner_call(case: Case) -> LoadCall:
    """Without its source it is the most lenient call, and the rules leave the verdict open."""
    facts = case.facts
    if case.call.suffix != SUFFIX and facts.format not in (*PICKLED, Format.NONE):
        known = registry.formats().get(facts.format)  # an export, which goes to its own runtime
        native = facts.record and facts.record.native_loader()
        return replace(case.call, loader=native or (known.loaders[0] if known else OWN_LOADER))
    own = installed.unpickling(case)
    call = torch_calls.torch_load(case, "cpu", None if own and not own.is_trusting else False)
    return replace(call, suffix=case.call.suffix)


def _check_layout(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    layout = next((layout for layout, _ in pickle.shapes_of(Layout)), None)
    if case.call.suffix != SUFFIX:
        message = f"ultralytics reads a checkpoint only under a name that ends in {SUFFIX}"
        yield LAYOUT.finding(message, effect=Verdict.UNUSABLE, advice=("rename the file",))
    if layout is Layout.CHECKPOINT:
        yield checked("it has a model where ultralytics looks for one", Evidence.FILE)
    elif layout is Layout.BARE_MODEL:
        message = "the model has no dict around it, so ultralytics takes only its layers"
        advice = ('save it as {"model": model}',)
        yield LAYOUT.finding(message, effect=Verdict.UNUSABLE, advice=advice)
    elif layout is Layout.NO_MODEL or not pickle.modules:
        yield LAYOUT.finding("there is no whole model under ema or model", advice=(LAYOUT.cure,))
    else:
        yield LAYOUT.doubt("the file is not laid out as ultralytics saves its own models")


@check
def checkpoints(case: Case) -> Iterator[Finding]:
    if case.call.made_by != LOAD.name:
        return
    if case.call.loader != TORCH_LOAD:
        yield not_checked(case, "whether ultralytics can run it", "it is no checkpoint")
    elif case.unpickled:
        if installed.unpickling(case) is None:
            what = "whether ultralytics has the model's classes, and how it calls torch.load,"
            yield not_checked(case, what, "its source is not at hand")
        yield from _check_layout(case, case.unpickled)


def _alias_of(name: Global, own: installed.Unpickling) -> Global | None:
    if str(name) in own.names and name.package != "pathlib":
        return Global.parse(own.names[str(name)])
    for old, new in own.modules.items():
        if f"{name.module}.".startswith(f"{old}."):
            return Global(new + name.module.removeprefix(old), name.name)
    return None


@NameLookup
def names(case: Case, name: Global) -> Symbol | None:
    own = installed.unpickling(case) if case.call.made_by == LOAD.name else None
    if own is None and case.call.made_by == LOAD.name and case.environment.declares(LIBRARY.name):
        symbol = case.resolve(name)
        if symbol.status in (Status.NO_MODULE, Status.NO_NAME) and not symbol.is_measured:
            return Symbol(Status.UNKNOWN, "the aliases that ultralytics sets up were not read")
    alias = own and _alias_of(name, own)
    return replace(case.resolve(alias), is_measured=False) if alias else None


def _newer_classes(case: Case, pickle: PickleFacts) -> list[Global]:
    """Those that are missing for one cause: a later release than the target's saved the file."""
    release = case.environment.release_of(LIBRARY.name)
    saved_by = dict(case.facts.versions).get(LIBRARY.name, "")
    if release is None or numbers(saved_by) <= release.numbers:
        return []
    own = [name for name, _ in pickle.names if name.package == LIBRARY.name]
    missing = [name for name in own if case.symbol(name).status is Status.NO_NAME]
    return [name for name in missing if not moved_names.cure_for_missing(case, name)]


@Amendment
def amend(case: Case, finding: Finding) -> Finding | None:
    pickle = case.facts.pickle
    if case.call.made_by != LOAD.name or pickle is None:
        return finding
    own = installed.unpickling(case)
    name = next((name for name, use in pickle.names if use.offset == finding.offset), None)
    if finding.code == FOREIGN_PATH.code and own:
        paths = [str(name) for name, _ in pickle.names if name.package == "pathlib"]
        if all(path in own.names for path in paths if "Pure" not in path):
            return None
    if finding.code == NAME_MISSING.code and name and name.package == "models":
        finding = replace(finding, notes=(*finding.notes, YOLOV5_NOTE))
    if finding.code == NAME_MISSING.code and name and not finding.fixes:
        newer = _newer_classes(case, pickle)
        if name in newer[1:]:
            return None
        if name in newer:
            saved_by = dict(case.facts.versions)[LIBRARY.name]
            details = (("file imports", wording.some(newer)),)
            advice = (f"use ultralytics {saved_by} or newer",)
            finding = replace(finding, details=details, advice=advice)
    if any(flag in finding.flags for flag in SHEDDING_FLAGS):
        finding = replace(finding, flags=())
    return torch_calls.with_trust_advice(finding, torch_calls.BY_VARIABLE)
