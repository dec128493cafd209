"""The findings of a rehearsal: a config that is refused, and weights that don't suit the model."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ckptdoctor.knowledge.versions import Release
from ckptdoctor.libraries.common.asking import ask
from ckptdoctor.libraries.transformers import (
    CONFIG,
    LIBRARY,
    key_names,
    meanings,
    rotary,
    scaling,
    settings,
    weight_files,
)
from ckptdoctor.libraries.transformers.edits import Respell
from ckptdoctor.libraries.transformers.key_names import NO_WEIGHT
from ckptdoctor.libraries.transformers.read import GENERATION_CONFIG, ModelRecord
from ckptdoctor.libraries.transformers.request import QUANTIZATION, Cleaned
from ckptdoctor.libraries.transformers.settings import Section
from ckptdoctor.model.errors import LimitExceeded
from ckptdoctor.model.facts import TensorHeader
from ckptdoctor.model.findings import Evidence, Finding, Severity, Verdict
from ckptdoctor.model.fixes import RenameKeys
from ckptdoctor.model.library_records import Refused
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks import weight_fit
from ckptdoctor.rules.checks.damage import LIMIT
from ckptdoctor.rules.checks.evidence import checked, not_checked
from ckptdoctor.rules.checks.weight_fit import WEIGHTS_MISSING, WEIGHTS_UNUSED, Fit
from ckptdoctor.rules.rule import Rule, Stage
from ckptdoctor.runtime import wording

CONFIG_REFUSED = Rule(
    "config-refused",
    Stage.NAMES,
    Verdict.FAILS,
    "this transformers refuses the model's settings",
    "The release raised an error when it was asked to build the config or the model from it. It "
    "may lack a choice that came later, check types more strictly, or need another package.",
    "`convert` respells a setting where the value stays the same. Otherwise use the release that "
    "saved the model.",
    (
        r"`rope_scaling` must be a dictionary",
        r"StrictDataclass\w+Error",
        r"Validation error for field",
        r"Unrecognized configuration class",
    ),
    suggests_pin=True,
)
QUESTION = "whether the settings and the weights suit the model"
WRAPPED_FLOAT = "__float__"  # release 5 stores an infinite number in an object with this key


def _sections(config: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[Section]:
    """For what can be said without the release's view of them."""
    yield Section(path, "", config, [], {})
    for name, value in config.items():
        if isinstance(value, dict) and name.endswith("config"):
            yield from _sections(value, (*path, name))


def _respellings(config: dict[str, Any], error: str) -> Iterator[Respell]:
    """The same values in another form, for the setting that an error names."""
    wanted = re.search(r"[Ff]ield '(\w+)' expected (float|int)\b", error)
    for section in _sections(config):
        value = section.given.get(wanted[1]) if wanted else None
        if wanted and wanted[2] == "float" and type(value) is int:
            yield section.respell(wanted[1], float(value))
        elif wanted and type(value) is float and value.is_integer():
            yield section.respell(wanted[1], int(value))
        stored = section.given.get("rope_scaling")
        if "rope_scaling" in error and isinstance(stored, dict) and "rope_theta" not in stored:
            if (old := rotary.old_scaling(stored, section.given)) != stored:
                yield section.respell("rope_scaling", old)


def _refused(refusal: dict[str, str], config: dict[str, Any], reader: Release) -> Finding:
    member = GENERATION_CONFIG if refusal["step"] == "generation" else CONFIG
    verb = "can't build the model of" if refusal["step"] == "model" else "refuses"
    return CONFIG_REFUSED.finding(
        f"{reader} {verb} {member}",
        error_text=refusal["error"],
        member=member,
        fixes=tuple(_respellings(config, refusal["error"])) if member == CONFIG else (),
        advice=("use the release that saved the model",),
        evidence=Evidence.REHEARSAL,
    )


def _unwrapped(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unwrapped, value))
    is_wrapped = isinstance(value, dict) and list(value) == [WRAPPED_FLOAT]
    if is_wrapped and value[WRAPPED_FLOAT] in ("Infinity", "-Infinity", "NaN"):
        return float(value[WRAPPED_FLOAT])
    return value


def _wrapped_floats(section: Section, reader: Release) -> Iterator[Finding]:
    for name, value in section.given.items():
        plain = _unwrapped(value)
        if reader.numbers < rotary.FIRST_RELEASE and json.dumps(plain) != json.dumps(value):
            yield CONFIG_REFUSED.finding(
                f"{reader} takes the number in {section.spell(name)} for a dict",
                effect=Verdict.UNUSABLE,
                member=CONFIG,
                fixes=(section.respell(name, plain),),
            )


def _settings(answer: dict[str, Any], config: dict[str, Any], reader: Release) -> Iterator[Finding]:
    writer = settings.writer_of(config)
    for seen in answer.get("sections", ()):
        given = config
        for step in seen["path"]:
            given = given[step]
        section = Section(tuple(seen["path"]), seen["type"], given, seen["ignored"], seen["rotary"])
        yield from settings.ignored(section, writer, reader)
        yield from rotary.findings(section, writer, reader)
        yield from scaling.findings(section, writer, reader)
        yield from meanings.findings(section, writer, reader)
        yield from _wrapped_floats(section, reader)


def _unused(places: dict[str, str], config: dict[str, Any], model: str) -> Iterator[Finding]:
    """Some models store layers that predict further tokens, which no release builds."""
    for finding in weight_fit.report_fit(Fit(unused=list(places)), model):
        if set(places.values()) == {"head"}:
            note = "they belong to another head, which does no harm"
            yield replace(finding, effect=Verdict.LOADS, severity=Severity.NOTE, notes=(note,))
        elif "layer" in places.values() and not config.get("num_nextn_predict_layers"):
            advice = (WEIGHTS_UNUSED.cure,)
            yield replace(finding, effect=Verdict.UNUSABLE, severity=Severity.ERROR, advice=advice)
        else:
            yield finding


def _fit(
    case: Case, answer: dict[str, Any], headers: list[TensorHeader], config: dict[str, Any]
) -> Iterator[Finding]:
    seen, model = answer["fit"], answer["class"]
    missing = [key for key in seen["missing"] if not NO_WEIGHT.fullmatch(key)]
    unused = {key: place for key, place in seen["unused"].items() if not NO_WEIGHT.fullmatch(key)}
    if missing and (prefix := weight_fit.wrapper_prefix(headers)):
        yield weight_fit.prefixed(prefix, model)
        return
    if renames := key_names.renames([header.key for header in headers], missing, unused):
        yield WEIGHTS_MISSING.finding(
            f"{model} looks for weights under other keys, and would start them at random",
            details=(("stored as", renames[0][0]), ("expected as", renames[0][1])),
            fixes=(RenameKeys(tuple(renames)),),
            evidence=Evidence.REHEARSAL,
        )
        return
    if missing and not seen["has_head"] and all("pooler" in key.split(".") for key in missing):
        message = f"the files have no pooler, so the pooler_output of {model} is random"
        yield replace(WEIGHTS_MISSING.doubt(message), effect=Verdict.LOADS)
        missing = []
    if missing or seen["wrong_shapes"]:
        yield from weight_fit.report_fit(Fit(missing, list(unused), seen["wrong_shapes"]), model)
    elif seen["unaccounted"]:
        why = f"{model} has {wording.count(seen['unaccounted'], 'number')} more than the files"
        yield not_checked(case, "whether every weight is there", why)
    else:
        findings = list(_unused(unused, config, model))
        yield from findings
        if all(finding.effect is Verdict.LOADS for finding in findings):
            yield checked(f"the weights suit {model}", Evidence.REHEARSAL)


def _class(case: Case, answer: dict[str, Any], named: str, reader: Release) -> Iterator[Finding]:
    """A config may name the user's own subclass, or a class that was renamed long ago."""
    if answer["class"] is None and case.call.cls:
        yield CONFIG_REFUSED.finding(
            f"{reader} has no {case.call.cls} for this kind of model", evidence=Evidence.REHEARSAL
        )
    elif answer["class"] is None:
        why = f"{reader} has neither {named or 'a named class'} nor an AutoModel for it"
        yield not_checked(case, QUESTION, why)
    elif not case.call.cls and answer["class"] != named and re.search("[a-z0-9]For[A-Z]", named):
        if "head" in answer.get("fit", {}).get("unused", {}).values():
            why = f"{reader} has no such class for it; {answer['class']} leaves its head out"
            yield not_checked(case, f"whether {named} loads", why)


def _architecture(config: dict[str, Any]) -> str:
    match config.get("architectures"):
        case [str(name), *_] if name.isidentifier():
            return name
    return ""


def findings(case: Case, record: ModelRecord, reader: Release) -> Iterator[Finding]:
    config = json.loads(record.config or "{}")
    is_wrong = any(w.member == CONFIG and w.refused is Refused.BY_ALL for w in record.wrong_fields)
    if not config or is_wrong:
        return
    try:
        cleaned = Cleaned(config)
        generation = record.generation_config and Cleaned(json.loads(record.generation_config))
    except LimitExceeded as error:
        yield LIMIT.finding(f"{CONFIG} is past a limit: {error}", member=CONFIG)
        return
    for name in dict.fromkeys(cleaned.implementations):
        why = "it is another package's code, or is fetched from the hub"
        yield not_checked(case, f"whether the implementation {name!r} is there", why)
    weights = weight_files.chosen(case, record, reader)
    headers = weights.headers_in(case.facts) if weights else None
    if config.get(QUANTIZATION) is not None:
        yield not_checked(case, QUESTION, "the model is quantized, which takes other packages")
        headers = None
    elif weights and headers is None and not weights.flaws and not weights.wrong_fields:
        if not any(part.facts.damage for part in weights.parts_in(case.facts)):
            yield not_checked(case, QUESTION, f"{weights.name} holds no dict of tensors")
    if headers and (others := [header.key for header in headers if header.dtype is None]):
        why = f"the weights hold values that are no tensors: {wording.some(others)}"
        yield not_checked(case, QUESTION, why)
        headers = None
    request = {
        "config": cleaned.config,
        "generation": generation.config if generation else None,
        "class": case.call.cls,
        "architecture": _architecture(config),
        "weights": headers,
    }
    rehearsed = ask(case, LIBRARY, "load_model", request)
    if (answer := rehearsed.data) is None:
        yield not_checked(case, QUESTION, rehearsed.why_not)
        return
    found = list(_settings(answer, config, reader))
    if (refusal := answer.get("refusal")) and cleaned.places and refusal["step"] == "model":
        found.append(
            not_checked(case, QUESTION, f"{cleaned.places[0]} names a path or a repository")
        )
    elif refusal:
        found.append(_refused(refusal, config, reader))
    else:
        found = found or [checked(f"{reader} reads the settings that matter", Evidence.REHEARSAL)]
        found += _class(case, answer, _architecture(config), reader)
        found += _fit(case, answer, headers or [], config) if "fit" in answer else ()
    if why := answer.get("undecided"):
        found.append(not_checked(case, "whether the weights suit the model", why))
    yield from found
