"""Whether a release of sentence-transformers loads a model's folder.

Source: `_load_sbert_model` in 3.0.1 and 5.1.1, and `_load_config_modules` in 6.3.0.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ckptdoctor.knowledge.versions import Release, numbers, spelled
from ckptdoctor.libraries import tokenizers, transformers
from ckptdoctor.libraries.common.asking import ask
from ckptdoctor.libraries.sentence_transformers import (
    CONFIG,
    LIBRARY,
    LOADER,
    MODULES,
    module_rules,
    read,
)
from ckptdoctor.libraries.sentence_transformers.module_rules import IGNORED, REFUSED
from ckptdoctor.libraries.sentence_transformers.read import Module, StackRecord
from ckptdoctor.model.call import SAFETENSORS_LOAD, TORCH_LOAD, LoadCall
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.model.library_records import Flaw, FlawKind
from ckptdoctor.rules import parts
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.evidence import not_checked
from ckptdoctor.rules.checks.library_files import PART_MISSING, no_release, report_flaw
from ckptdoctor.rules.checks.wrong_fields import report_wrong_field
from ckptdoctor.rules.rule import check_record
from ckptdoctor.runtime import wording

WEIGHTS_ONLY_FROM = (3, 1)  # Source: `Dense.load` in 3.0.1 and 3.1.0.
# Of these, only the encoder is loaded. Later releases have a table of more, and are asked for it.
ENCODERS = {"t5": "T5EncoderModel", "mt5": "MT5EncoderModel"}
TOKENIZER_FILES = (
    tokenizers.FILE_NAME,
    "vocab.txt",
    "vocab.json",
    "processor_config.json",
    ".model",
)
ADAPTER_CONFIG = "adapter_config.json"
DESCRIPTIONS = ("__version__", "model_type", "requirements")  # they change no result


def _letters(model_type: str | None) -> str:
    return (model_type or "").replace("_", "").replace("-", "")


def _model_call(case: Case, record: StackRecord, module: Module) -> LoadCall:
    task = json.loads(module.settings or "{}").get("transformer_task", "feature-extraction")
    if record.model_class != read.USUAL_CLASS or task != "feature-extraction":
        return LoadCall(transformers.LOADER)  # by the class that its config names
    place, _ = module_rules.locate(case, module)
    encoders = ENCODERS | (place or {}).get("encoders", {})
    alike = (cls for kind, cls in encoders.items() if _letters(kind) == _letters(module.model_type))
    return LoadCall(transformers.LOADER, cls=next(alike, "AutoModel"))


def _weights_call(case: Case, member: str) -> LoadCall:
    reader = case.environment.release_of(LIBRARY.name)
    if member.endswith(".safetensors"):
        return LoadCall(SAFETENSORS_LOAD, ".safetensors")
    if reader is None or reader.numbers >= WEIGHTS_ONLY_FROM:
        return parts.restricted_load(case, ".bin")
    return LoadCall(TORCH_LOAD, ".bin", "cpu")


@parts.reads(StackRecord)
def modules_read(case: Case, record: StackRecord) -> parts.PartCalls:
    readings = list(read.readings_of_folder(case.facts))
    if case.call.loader != LOADER:  # the user names another call, as for the transformer alone
        named = [part for part, loader in readings if loader == case.call.loader]
        for part in (named or [part for part, _ in readings])[:1]:
            yield part, case.call
        return
    for module in record.modules:
        if module.model:
            yield module.model, _model_call(case, record, module)
        weights = module_rules.weights_read(module, case.environment.release_of(LIBRARY.name))
        for part in weights.parts_in(case.facts) if weights else ():
            yield part, _weights_call(case, part.member or "")
    if not any(module.model for module in record.modules):
        for part, loader in readings[:1]:
            if not record.modules or ADAPTER_CONFIG in record.names:
                yield part, LoadCall(loader)


def _transformer_files(case: Case, module: Module) -> Iterator[Finding]:
    names, absent = module.names or (), None
    if ADAPTER_CONFIG in names:
        yield not_checked(case, "the adapter's base model", "it lies outside the folder")
    elif transformers.CONFIG not in names:
        absent = transformers.CONFIG
    elif not any(name in names for name in transformers.WEIGHTS):
        absent = transformers.WEIGHTS[0]
    elif module.model is None:
        yield not_checked(case, "the transformer", "its folder was not read as a model's")
    elif not any(name.endswith(TOKENIZER_FILES) for name in names):
        if "tokenizer_config.json" in names:
            yield not_checked(case, "the tokenizer", "it has no vocabulary under a usual name")
        else:
            absent = tokenizers.FILE_NAME
    if absent:
        what = f"{MODULES} names a Transformer there"
        yield report_flaw(Flaw(FlawKind.MISSING, module.member(absent), what))


def _is_lost(key: str, value: Any, in_effect: dict[str, Any]) -> bool:
    if key in DESCRIPTIONS or value is None or (key, value) == ("similarity_fn_name", "cosine"):
        return False
    if key == "prompts" and isinstance(value, dict):
        prompts = in_effect[key] or {}
        return any(text and prompts.get(name) != text for name, text in value.items())
    return bool(in_effect.get(key) != value)


def _config(case: Case, config: dict[str, Any], reader: Release) -> Iterator[Finding]:
    answer = ask(case, LIBRARY, "model", {"config": config})
    if answer.data is None:
        yield not_checked(
            case, "whether the modules take their settings and weights", answer.why_not
        )
    elif error := answer.data.get("error"):
        message = f"{reader} refuses the model's settings"
        yield REFUSED.finding(message, member=CONFIG, error_text=error, evidence=Evidence.REHEARSAL)
    elif lost := [key for key in config if _is_lost(key, config[key], answer.data["in_effect"])]:
        message = f"{reader} ignores {wording.some(lost)}"
        yield IGNORED.finding(message, member=CONFIG, evidence=Evidence.REHEARSAL)


def _use_writer(config: dict[str, Any], reader: Release) -> tuple[str, ...]:
    """The advice, if a later release saved the model."""
    match config:
        case {"__version__": {"sentence_transformers": str(version)}}:
            if numbers(version)[:2] > reader.numbers[:2]:
                return (f"use sentence-transformers>={spelled(numbers(version))}",)
    return ()


def _in_release(case: Case, record: StackRecord, reader: Release) -> Iterator[Finding]:
    config = json.loads(record.config or "{}")
    findings = list(module_rules.report_modules(case, record, reader))
    if config and record.modules:
        findings += _config(case, config, reader)
    advice = _use_writer(config, reader)
    for finding in findings:
        is_of_release = finding.code in (module_rules.MODULE.code, REFUSED.code, IGNORED.code)
        if is_of_release and finding.evidence and not finding.advice:
            finding, advice = replace(finding, advice=advice), ()  # it is given once
        yield finding


@check_record(StackRecord)
def stack(case: Case, record: StackRecord) -> Iterator[Finding]:
    reader = case.environment.release_of(LIBRARY.name)
    if case.call.loader != LOADER:
        return
    yield from map(report_flaw, record.module_flaws)
    yield from (report_wrong_field(case, wrong) for wrong in record.module_fields)
    if MODULES not in record.names:
        yield PART_MISSING.finding(
            f"{MODULES} is missing, so the load skips the saved modules and settings",
            effect=Verdict.UNUSABLE,
            member=MODULES,
            notes=("it raises no error, and takes the mean of the transformer's output",),
            advice=(PART_MISSING.cure,),
        )
    for module in record.modules:
        if module.kind == read.TRANSFORMER and not module.is_outside:
            yield from _transformer_files(case, module)
    if reader is None:
        missing = no_release(case, LIBRARY.name)
        alone = ("for the transformer alone, pass --loader transformers",)
        yield replace(
            missing, advice=missing.advice + alone * record.is_read_by(transformers.LOADER)
        )
    elif record.model_class != read.USUAL_CLASS:
        yield not_checked(case, "the modules", f"the folder is for {record.model_class}")
    else:
        yield from _in_release(case, record, reader)
