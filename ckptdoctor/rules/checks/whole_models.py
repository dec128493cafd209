"""Pickled models and data whose classes are a library's, or the user's own."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from ckptdoctor.model.facts import Global, PickleFacts
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.evidence import checked
from ckptdoctor.rules.checks.modules import MODULE_ATTRIBUTE
from ckptdoctor.rules.rule import Rule, Stage, check_pickle
from ckptdoctor.runtime import wording

if TYPE_CHECKING:
    from ckptdoctor.environments.tracing.gaps import Gap
    from ckptdoctor.rules.object_fit import Fit

_REBUILD = "Build the model with today's code, and load the weights from `convert --state-dict`."
ATTRIBUTE_DOUBT = Rule(
    "module-attribute-doubt",
    Stage.USE,
    Verdict.LOADS,
    "a pickled object lacks an attribute that its class may read",
    "The file doesn't have it, and whether it is read depends on the arguments of the call, on "
    "`training`, or on code that could not be followed. For a class of an installed library, the "
    "verdict is `unknown`.",
    _REBUILD,
)
METHOD_MISSING = Rule(
    "method-missing",
    Stage.NAMES,
    Verdict.FAILS,
    "the file refers to a method that the class doesn't have",
    "A hook that is a method of its module is pickled by its name, and the load looks that up.",
    _REBUILD,
    (r"'\w+' object has no attribute '\w+_hook'",),
    suggests_pin=True,
)
LAYER_KIND = Rule(
    "module-layer-kind",
    Stage.USE,
    Verdict.UNUSABLE,
    "a pickled module has a layer of another kind than its class uses",
    "`forward` calls what the file has as a `ModuleList` or a number, or loops over what it has "
    "as a single layer. The model loads, and raises when it is called.",
    _REBUILD,
    (
        r'Module \[Module(List|Dict)\] is missing the required "forward"',
        r"'Identity' object is not iterable",
    ),
    suggests_pin=True,
)
WEIGHTS_UNUSED = Rule(
    "module-weights-unused",
    Stage.USE,
    Verdict.UNKNOWN,
    "a pickled module has weights that its class never mentions",
    "The release that saved the model had a layer that this one lacks, or that it names "
    "otherwise. The model may run without that layer, and compute something else.",
    "Use the release that saved the model.",
    suggests_pin=True,
)
MOST_CLASSES = 8  # that a finding lists
Pairs = list[tuple[Global, str]]
Details = tuple[tuple[str, str], ...]


def _by_class(pairs: Iterable[tuple[Global, str]]) -> dict[Global, list[str]]:
    found: dict[Global, list[str]] = {}
    for cls, attribute in dict.fromkeys(pairs):
        found.setdefault(cls, []).append(attribute)
    return found


def _rows(classes: list[tuple[Global, list[str]]], label: str) -> Details:
    return tuple((f"{c.name} {label}", wording.some(names)) for c, names in classes[:MOST_CLASSES])


def _describe(pairs: Pairs, label: str) -> tuple[Global, str, Details]:
    """The first class, its attributes, and a row of details for each other class."""
    (cls, names), *others = _by_class(pairs).items()
    return cls, wording.some(names), _rows(others, label)


def _code(case: Case, fit: "Fit", cls: Global) -> str:
    """The release that has a class, or else its file."""
    release = case.environment.release_of(cls.package.replace("_", "-"))
    is_named = release and fit.model.is_installed(cls)
    return str(release) if is_named else fit.model.resolve(cls).where


def _advice(fit: "Fit", cls: Global) -> tuple[str, ...]:
    is_installed = fit.model.is_installed(cls)
    return (f"use the release of {cls.package} that saved the file",) if is_installed else ()


def _lacking(case: Case, pickle: PickleFacts, fit: "Fit", gaps: list["Gap"]) -> Finding:
    objects, first = fit.model.objects, gaps[0]
    pairs: Pairs = []
    others: Pairs = []
    for gap in gaps:
        listed = pairs if gap.is_certain == first.is_certain else others
        listed.append((objects[gap.position].cls, gap.attribute))
    cls, names, details = _describe(pairs, "lacks")
    details += _rows(
        list(_by_class(pair for pair in others if pair not in pairs).items()), "may read"
    )
    fixes = tuple(dict.fromkeys(fit.fixes.values())) if fit.is_curable else ()
    parts = {"details": details, "evidence": Evidence.SOURCE, "fixes": fixes}
    if not first.is_certain:
        message = f"{cls.name} may read {names} in {_code(case, fit, cls)}, "
        message += "and the saved one doesn't have that"
        if any(fit.model.is_installed(each) for each, _ in pairs):
            return ATTRIBUTE_DOUBT.doubt(message, advice=_advice(fit, cls), **parts)
        return ATTRIBUTE_DOUBT.finding(message, **parts)
    error = f"AttributeError: '{cls.name}' object has no attribute '{first.attribute}'"
    is_in_model = objects[first.position].is_in_model
    return MODULE_ATTRIBUTE.finding(
        f"{cls.name} needs {names} in {_code(case, fit, cls)}, and the saved one doesn't have that",
        error_text=error if is_in_model else None,
        raised_by="the model's forward" if is_in_model else None,
        advice=_advice(fit, cls),
        flags=("--state-dict",) if pickle.modules and not fixes else (),
        **parts,
    )


def _lost_method(case: Case, pickle: PickleFacts, fit: "Fit") -> Finding:
    cls, names, details = _describe(fit.lost_methods, "has no")
    return METHOD_MISSING.finding(
        f"{cls.name} has no method {names} in {_code(case, fit, cls)}",
        details=details,
        error_text=f"AttributeError: '{cls.name}' object has no attribute "
        f"'{fit.lost_methods[0][1]}'",
        advice=_advice(fit, cls),
        flags=("--state-dict",) if pickle.modules else (),
        evidence=Evidence.SOURCE,
    )


def _other_kind(case: Case, fit: "Fit", pairs: Pairs) -> Finding:
    cls, names, details = _describe(pairs, "differs in")
    return LAYER_KIND.finding(
        f"the saved {cls.name} has another kind of {names} than {_code(case, fit, cls)} uses",
        details=details,
        advice=_advice(fit, cls),
        flags=("--state-dict",),
        evidence=Evidence.SOURCE,
    )


def _unused(case: Case, fit: "Fit") -> Finding:
    cls, names, details = _describe(fit.unused, "ignores")
    return WEIGHTS_UNUSED.finding(
        f"the saved {cls.name} has weights in {names}, which {_code(case, fit, cls)} doesn't use",
        details=details,
        advice=_advice(fit, cls),
        evidence=Evidence.SOURCE,
    )


@check_pickle
def objects(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    classes = {saved.cls for saved in pickle.objects}
    if not pickle.names_torch or not any(case.symbol(cls).definition for cls in classes):
        return
    from ckptdoctor.rules import object_fit

    fit = object_fit.examine(case, pickle)
    if fit.lost_methods:
        yield _lost_method(case, pickle, fit)
    lacking = [gap for gap in fit.gaps if not gap.is_saved]
    if lacking:
        yield _lacking(case, pickle, fit, lacking)
    if saved := [(pickle.objects[g.position].cls, g.attribute) for g in fit.gaps if g.is_saved]:
        yield _other_kind(case, fit, saved)
    if fit.unused:
        yield _unused(case, fit)
    is_read = all(cls in fit.model.classes or cls.package == "torch" for cls in classes)
    if pickle.modules and is_read and not (fit.moves or fit.gaps or fit.unused or fit.lost_methods):
        yield checked("the model has the attributes that its code reads", Evidence.SOURCE)
