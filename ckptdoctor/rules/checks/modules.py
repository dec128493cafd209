"""Whole models that load, and then fail or compute something else."""

import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any

from ckptdoctor.environments.symbols import Status
from ckptdoctor.knowledge import profile
from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.model.facts import Global, ModuleShape, PickleFacts, Use
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.model.fixes import Fix, Form, Rewrite, SetAttribute
from ckptdoctor.rules import moved_names
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.rule import Rule, Stage, check_pickle
from ckptdoctor.runtime import wording

MODULE_ATTRIBUTE = Rule(
    "module-attribute",
    Stage.USE,
    Verdict.UNUSABLE,
    "a pickled module lacks an attribute that its class now needs",
    "Unpickling skips `__init__`, so a model has the attributes of the release that saved it. "
    "It loads, and raises when it is called.",
    "`convert` adds the attributes of torch's own classes, and those of a library's whose neutral "
    "value is certain. Otherwise use the release that saved it. Saving a `state_dict` avoids this.",
    (r"'\w+' object has no attribute '\w+'", r"object was created by an older version of PyG"),
    suggests_pin=True,
)
MODULE_SETTING = Rule(
    "module-setting",
    Stage.USE,
    Verdict.UNUSABLE,
    "a pickled module has a setting that this torch can't honour",
    'An older class ignores an attribute that it doesn\'t know, so `GELU(approximate="tanh")` '
    "loads, and computes the exact GELU.",
    "Use a release that has the setting. No conversion can add it.",
)
MODULE_ORDER = Rule(
    "module-order",
    Stage.USE,
    Verdict.UNUSABLE,
    "this Python would shuffle the layers of a pickled model",
    "Newer releases of torch keep a container's layers in a plain dict, which has no order "
    "before Python 3.6. The model loads, and runs its layers in another order.",
    "Run `convert`.",
)
MODULE_UNMEASURED = Rule(
    "module-unmeasured",
    Stage.USE,
    Verdict.LOADS,
    "the attributes that a class of torch needs were not measured",
    "They are measured for the classes of `torch.nn` itself, and not for quantized, parametrized "
    "or distributed modules. Saved by another release, one of those may raise when it is called.",
    "Call the model once after the load.",
)

# Settings that choose an implementation, not a result.
HARMLESS = frozenset({"inplace", "enable_nested_tensor", "mask_check", "_freeze", "training"})
# Values that keep an older model's behaviour, where the constructor's default would not.
KEEPING = {"enable_nested_tensor": "False", "use_nested_tensor": "False", "mask_check": "False"}
# Attributes that a conversion computes from the others.
DERIVED = frozenset({
    "_flat_weights", "_flat_weights_names", "activation_relu_or_gelu",
    "_non_persistent_buffers_set", "_backend", "_size", "_keys", "name",
})  # fmt: skip
# The releases that don't store the padding for it pad by half as much. Source: their conv.py.
CIRCULAR = "padding_mode='circular'"
CONTAINERS = ("Sequential", "ModuleList", "ModuleDict")
Rows = Mapping[str, Mapping[str, Any]]


@functools.cache
def _sections(torch: Profile) -> dict[str, str]:
    """The measured classes by their short names."""
    names = torch.table("modules").sections()
    return {name.rpartition(".")[2]: name for name in names if torch.get("modules", name, ".")}


@functools.cache
def _rows(torch: Profile, short: str) -> Rows:
    section = torch.section("modules", _sections(torch).get(short, ""))
    return {key: json.loads(value) for key, value in section.items() if value.startswith("{")}


@functools.cache
def _defaults(short: str) -> dict[str, set[str]]:
    """The settings that a class has in any release, with their defaults."""
    found: dict[str, set[str]] = {}
    for release in profile.releases("torch"):
        for attribute, row in _rows(release, short).items():
            if "default" in row and attribute not in HARMLESS:
                found.setdefault(attribute, set()).add(row["default"])
    return found


def _labels(shape: ModuleShape, pickle: PickleFacts) -> set[str]:
    """Its settings as `name=value`. A layer hands some on to its parts, so those count too."""
    others = (pair for other, _ in pickle.modules for pair in other.settings)
    handed_on = (
        pair for pair in others if pair[0] not in shape.attributes and pair[0] != "buffers"
    )
    return {f"{key}={value}" for key, value in (*shape.settings, *handed_on)}


def _lacking(shape: ModuleShape, rows: Rows, pickle: PickleFacts) -> Iterator[str]:
    for attribute, row in rows.items():
        if "needed" in row and attribute not in shape.attributes:
            labels = _labels(shape, pickle)
            is_needed = "when" not in row or not labels.isdisjoint(row["when"])
            if is_needed and labels.isdisjoint(row.get("unless", ())):
                yield attribute


def _fix(cls: Global, attribute: str, rows: Rows) -> Fix | None:
    if attribute in DERIVED or attribute.endswith("_hooks"):
        return SetAttribute(cls, attribute, None)
    value = KEEPING.get(attribute) or rows[attribute].get("default")
    return SetAttribute(cls, attribute, value) if value else None


def _check_attributes(case: Case, shape: ModuleShape, rows: Rows, use: Use) -> Iterator[Finding]:
    pickle, short = case.facts.pickle, shape.cls.name
    if lacking := list(_lacking(shape, rows, pickle)) if pickle else []:
        fixes = [_fix(shape.cls, attribute, rows) for attribute in lacking]
        at_load = any(rows[attribute]["needed"] == "load" for attribute in lacking)
        yield MODULE_ATTRIBUTE.finding(
            f"{short} needs {wording.some(lacking)} in {case.torch}, "
            "and the saved one doesn't have that",
            effect=Verdict.FAILS if at_load else Verdict.UNUSABLE,
            offset=use.offset,
            error_text=f"AttributeError: '{short}' object has no attribute '{lacking[0]}'",
            raised_by=None if at_load else f"{short}.forward",
            fixes=tuple(filter(None, fixes)) if all(fixes) else (),
            flags=() if all(fixes) else ("--state-dict",),
        )


def _was_honoured(shape: ModuleShape) -> bool:
    """The releases that honour a convolution's `padding_mode` store the padding for it."""
    return any(attribute.endswith("padding_repeated_twice") for attribute in shape.attributes)


def _check_settings(torch: Profile, shape: ModuleShape, short: str, use: Use) -> Iterator[Finding]:
    section = torch.section("modules", _sections(torch).get(short, ""))
    if section.get(".") != "measured":
        return
    settings, defaults = dict(shape.settings), _defaults(short)
    for attribute in sorted(shape.attributes):
        label = f"{attribute}={settings.get(attribute, '...')}"
        is_unknown = attribute in defaults and attribute not in section
        is_ignored = is_unknown and settings.get(attribute) not in defaults[attribute]
        outcome = section.get(label, "ok")
        if label == CIRCULAR and not any("padding_repeated_twice" in key for key in section):
            outcome = "ignored" if outcome == "ok" else outcome
        if is_ignored or outcome == "fails" or (outcome != "ok" and _was_honoured(shape)):
            key = attribute if is_ignored else label
            readers = profile.spans("torch", functools.partial(_honours, short, key))
            verb = "can't run" if section.get(label) == "fails" else "silently ignores"
            yield MODULE_SETTING.finding(
                f"{torch} {verb} {short}({label})",
                offset=use.offset,
                advice=(f"use torch {readers}",),
                flags=("--state-dict",),
            )


def _honours(short: str, key: str, torch: Profile) -> bool:
    measured = torch.get("modules", _sections(torch).get(short, ""), key)
    stores_padding = "_reversed_padding_repeated_twice" in _rows(torch, short)
    return measured not in (None, "fails", "ignored") and (key != CIRCULAR or stores_padding)


@check_pickle
def modules(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    findings: dict[str, Finding] = {}
    unmeasured: dict[Global, None] = {}
    for shape, use in pickle.modules:
        symbol = case.symbol(shape.cls)
        if case.torch is None or symbol.status is not Status.FOUND:
            continue
        short = symbol.torch_base or ""
        if symbol.is_measured and _sections(case.torch).get(short) != str(shape.cls):
            # It lies elsewhere in torch, like a quantized one, or is a private alias.
            short = (
                moved_names.NEW_NAMES[shape.cls].name if shape.cls in moved_names.NEW_NAMES else ""
            )
            unmeasured |= {} if short else {shape.cls: None}
        rows = {**_rows(case.torch, "Module"), **_rows(case.torch, short)}
        found = (
            *_check_attributes(case, shape, rows, use),
            *_check_settings(case.torch, shape, short, use),
        )
        if case.environment.python.minor < (3, 6) and ("_modules", "dict") in shape.settings:
            if short in CONTAINERS:
                message = f"{case.environment.python} doesn't keep the order of a {short}'s layers"
                fixes = (Rewrite(Form.UNORDERED_LAYERS),)
                found += (MODULE_ORDER.finding(message, offset=use.offset, fixes=fixes),)
        for finding in found:
            findings.setdefault(finding.message, finding)
    yield from findings.values()
    if unmeasured:
        yield MODULE_UNMEASURED.finding(f"what {wording.some(unmeasured)} needs was not measured")
