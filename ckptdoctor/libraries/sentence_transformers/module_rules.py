"""Whether a release of sentence-transformers has a module, and takes its settings and weights."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ckptdoctor.knowledge.versions import Release
from ckptdoctor.libraries.common.asking import ask
from ckptdoctor.libraries.common.components import foreign_class
from ckptdoctor.libraries.common.weights import Weights
from ckptdoctor.libraries.sentence_transformers import LIBRARY, MODULES, spelling
from ckptdoctor.libraries.sentence_transformers.edits import RenameModule, Respell
from ckptdoctor.libraries.sentence_transformers.read import (
    SETTINGS_FILES,
    Module,
    StackRecord,
)
from ckptdoctor.model.findings import Evidence, Finding, Severity, Verdict
from ckptdoctor.model.fixes import AddPickledWeights
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks import weight_fit
from ckptdoctor.rules.checks.evidence import checked, not_checked
from ckptdoctor.rules.rule import Rule, Stage
from ckptdoctor.runtime import wording

MODULE = Rule(
    "sentence-module",
    Stage.NAMES,
    Verdict.FAILS,
    "this sentence-transformers lacks a module, or can't read its weights",
    "`modules.json` names each module's class by the place where the saving release had it. Later "
    "releases moved the classes out of `sentence_transformers.models`, and added some. Before "
    "3.0.1, a module such as Dense reads no safetensors.",
    "`convert` names each class as the reader does, and adds `.bin` weights. Otherwise upgrade.",
    (
        r"No module named 'sentence_transformers\.\w+",
        r'Module "sentence_transformers[\w.]*" does not define',
        r"references the module class .*, which is not part of Sentence Transformers",
    ),
)
REFUSED = Rule(
    "sentence-setting",
    Stage.VALUES,
    Verdict.FAILS,
    "this sentence-transformers refuses a setting",
    "A module passes its settings to its constructor, which raises for one that it doesn't know. "
    "Later releases renamed those of Pooling, and save more of them for Transformer and Dense.",
    "`convert` respells the settings, and drops one only if it has its neutral value. Otherwise "
    "upgrade.",
    (
        r"(Transformer|Pooling|Dense)\.__init__\(\) got an unexpected keyword argument",
        r"Default prompt name '.*' not found in the configured prompts",
    ),
)
IGNORED = Rule(
    "sentence-setting-ignored",
    Stage.VALUES,
    Verdict.UNKNOWN,
    "this sentence-transformers ignores a setting",
    "The load succeeds without a setting that can change the embeddings or their scores, such as a "
    "default prompt, `truncate_dim` or the similarity function.",
    "Upgrade, or pass the setting yourself.",
    (r"Ignoring unrecognized \w+ config key",),
)
SAFETENSORS_FROM = (3, 0, 1)  # Source: `Dense.load` in 3.0.0 and 3.0.1.
_TORCH_ACTIVATION = re.compile(r"torch\.nn(\.modules\.[a-z]+)?\.[A-Z]\w*")
# These go on to transformers, or name another folder. A rehearsal gets them empty.
_PASSED_ON = re.compile(r"(model|tokenizer|processor|config)_(kw)?args|tokenizer_name_or_path")


def locate(case: Case, module: Module) -> tuple[dict[str, Any] | None, str]:
    answer = ask(case, LIBRARY, "locate", {"type": module.type})
    return answer.data, answer.why_not


def _build(case: Case, module: Module, name: str, settings: dict[str, Any]) -> Any:
    harmless = dict(settings)
    for key in filter(_PASSED_ON.fullmatch, settings):
        harmless[key] = None if key.endswith("path") else {}
    request = {
        "type": name,
        "is_in_root": not module.path,
        "has_folder": module.names is not None,
        "settings_name": module.settings_name,
        "settings": harmless,
    }
    return ask(case, LIBRARY, "module", request)


def _ignored(module: Module, settings: dict[str, Any], taken: list[str]) -> list[str]:
    """A release that lacks the flags of Pooling turns them into a mode."""
    understood = {*taken, *filter(_PASSED_ON.fullmatch, settings)}
    if module.kind == "Pooling" and "pooling_mode" in taken:
        understood.update(spelling.POOLING_FLAGS.values())
    others = {key: value for key, value in settings.items() if key not in understood}
    return [
        key for key, value in others.items() if not spelling.is_neutral(module.kind, key, value)
    ]


def weights_read(module: Module, reader: Release | None) -> Weights | None:
    is_early = reader is not None and reader.numbers < SAFETENSORS_FROM
    return module.weights[-1 if is_early else 0] if module.weights else None


def _weights(
    case: Case, module: Module, expected: dict[str, list[int]], reader: Release
) -> Iterator[Finding]:
    """These modules load strictly, so an unused weight is an error too."""
    weights = weights_read(module, reader)
    if weights is None:
        return
    member = weights.name
    if weights.files and member.endswith(".safetensors") and reader.numbers < SAFETENSORS_FROM:
        yield MODULE.finding(
            f"{module.kind} of {reader} reads no safetensors",
            member=member,
            fixes=(AddPickledWeights(),),
            evidence=Evidence.TABLE,
        )
    headers = weights.headers_in(case.facts)
    if headers is None:
        if not any(part.facts.damage for part in weights.parts_in(case.facts)):
            if weights is not module.weights[0] or not weights.flaws:
                yield not_checked(case, member, "it holds no dict of tensors")
        return
    fit = weight_fit.compare(headers, expected)
    for finding in weight_fit.report_fit(fit, module.kind, Verdict.FAILS):
        yield replace(finding, member=member, effect=Verdict.FAILS, severity=Severity.ERROR)


def _settings(
    case: Case, module: Module, place: dict[str, Any], text: str, reader: Release
) -> Iterator[Finding]:
    settings, kind, member = (
        json.loads(text),
        module.kind,
        module.member(module.settings_name or ""),
    )
    activation = settings.get("activation_function", "torch.nn.Tanh")
    if not _TORCH_ACTIVATION.fullmatch(str(activation)):
        yield MODULE.doubt(f"the activation {activation} is not torch's own", member=member)
        return
    answer = _build(case, module, place["type"], settings)
    if answer.data and (error := answer.data.get("error")):
        settings = spelling.respelled(kind, settings, place["parameters"])
        answer = _build(case, module, place["type"], settings)
        remaining = (answer.data or {"error": error}).get("error")
        unknown = [key for key in json.loads(text) if key not in place["parameters"]]
        unknown = [key for key in unknown if not remaining or key in settings]
        yield REFUSED.finding(
            f"{kind} of {reader} refuses {wording.some(unknown) or 'its settings'}",
            member=member,
            error_text=remaining or error,
            fixes=() if remaining else (Respell(member, json.dumps(settings)),),
            evidence=Evidence.REHEARSAL,
        )
        if remaining:
            return
    if answer.data is None:
        yield not_checked(case, f"the module {kind}", answer.why_not)
        return
    if ignored := _ignored(module, settings, answer.data["taken"]):
        message = f"{kind} of {reader} ignores {wording.some(ignored)}"
        yield IGNORED.finding(message, member=member, evidence=Evidence.REHEARSAL)
    for key in filter(_PASSED_ON.fullmatch, settings):
        if settings[key]:
            yield not_checked(case, f"{key} in {member}", "it changes how transformers loads")
    yield from _weights(case, module, answer.data.get("expected", {}), reader)


def _has_own_code(record: StackRecord, module: Module) -> bool:
    """A class in the folder is named as `file.Class`, and one on the hub as `repo--file.Class`."""
    return "--" in module.type or f"{module.type.partition('.')[0]}.py" in record.names


def _module(
    case: Case, record: StackRecord, module: Module, reader: Release, moved: list[Finding]
) -> Iterator[Finding]:
    """Adds to `moved` what a new name cures."""
    if not module.kind:
        yield foreign_class(case, MODULE, module.type, MODULES, _has_own_code(record, module))
        return
    place, why_not = locate(case, module)
    if place is None:
        yield not_checked(case, "whether the modules take their settings and weights", why_not)
        return
    if place["error"]:
        missing = MODULE.finding(
            f"{reader} has no module {module.type}",
            member=MODULES,
            error_text=place["error"],
            evidence=Evidence.REHEARSAL,
        )
        if place["type"] is None:
            yield missing
            return
        moved.append(replace(missing, fixes=(RenameModule(module.position, place["type"]),)))
    if module.is_outside:
        yield not_checked(case, f"the module {module.kind}", "its path leads out of the folder")
    elif module.kind not in SETTINGS_FILES:
        yield not_checked(case, f"the module {module.kind}", "its files are not read")
    elif module.settings is not None:
        yield from _settings(case, module, place, module.settings, reader)


def report_modules(case: Case, record: StackRecord, reader: Release) -> Iterator[Finding]:
    findings: list[Finding] = []
    moved: list[Finding] = []
    for module in record.modules:
        findings += _module(case, record, module, reader, moved)
    if moved:  # they have one cause
        others = f", and {len(moved) - 1} more have moved too" if moved[1:] else ""
        fixes = tuple(fix for finding in moved for fix in finding.fixes)
        findings.insert(0, replace(moved[0], message=moved[0].message + others, fixes=fixes))
    if record.modules and not findings:
        yield checked("the modules take their settings and weights", Evidence.REHEARSAL)
    yield from findings
