"""Whether a release of diffusers loads a model's or a scheduler's folder.

Source of the boundaries: `from_pretrained`, `load_state_dict` and `_add_variant`, in the releases
on both sides of each.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from ckptdoctor.knowledge.versions import Release, spelled
from ckptdoctor.libraries.common.asking import ask
from ckptdoctor.libraries.common.weights import Weights
from ckptdoctor.libraries.diffusers import LIBRARY, STEM, settings
from ckptdoctor.libraries.diffusers.edits import CopyIndex
from ckptdoctor.libraries.diffusers.read import INDEX_OF_0_30, OWN_LOADERS, WEIGHTS, ComponentRecord
from ckptdoctor.model.call import SAFETENSORS_LOAD, TORCH_LOAD, LoadCall
from ckptdoctor.model.facts import TensorHeader
from ckptdoctor.model.findings import Evidence, Finding, Verdict
from ckptdoctor.model.fixes import AddPickledWeights, AddSafetensors
from ckptdoctor.rules import parts
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks import weight_fit
from ckptdoctor.rules.checks.evidence import checked, not_checked
from ckptdoctor.rules.checks.library_files import no_release, report_flaw
from ckptdoctor.rules.rule import Rule, Stage, check_record

WEIGHTS_NAME = Rule(
    "diffusers-weights",
    Stage.CONTAINER,
    Verdict.FAILS,
    "this diffusers doesn't find the weights under their name",
    "diffusers reads safetensors from 0.10 on, variants from 0.13, and shards from 0.29. Release "
    "0.30 has its own name for the index of a variant's shards. No release looks for `.bin` shards "
    "unless it is given `use_safetensors=False`. One call reads one variant for all components.",
    "`convert` adds the weights or their index under the name that the reader looks for. "
    "Otherwise upgrade.",
    (r"no file named diffusion_pytorch_model",),
)
VARIANT = Rule(
    "diffusers-variant",
    Stage.CONTAINER,
    Verdict.LOADS,
    "the folder holds only a variant of the weights",
    "diffusers reads a file such as `diffusion_pytorch_model.fp16.safetensors` only if it is given "
    "that variant. The verdict is for that call; without the argument, it finds no weights.",
    'Pass the variant, as in `from_pretrained(folder, variant="fp16")`.',
)
SAFETENSORS_FROM, VARIANTS_FROM, SHARDS_FROM, BOTH_INDEXES_FROM = (0, 10), (0, 13), (0, 29), (0, 31)
WEIGHTS_ONLY_FROM = (0, 28)
MISSING_ALLOWED_FROM = (0, 33)  # before, a load through accelerate raised for a missing weight
_NAMES_A_PLACE = re.compile(r"[^_].*(_path|_repo|repo_id)")
FIT = "whether the settings and the weights suit the class"


@parts.reads(ComponentRecord)
def weights_read(case: Case, record: ComponentRecord) -> parts.PartCalls:
    reader = case.environment.release_of("diffusers")
    for part in record.weights.parts_in(case.facts) if record.weights else ():
        if (part.member or "").endswith(".safetensors"):
            yield part, LoadCall(SAFETENSORS_LOAD, ".safetensors")
        elif reader is None or reader.numbers >= WEIGHTS_ONLY_FROM:
            yield part, parts.restricted_load(case, ".bin")
        else:
            yield part, LoadCall(TORCH_LOAD, ".bin", "cpu")


def _too_old(reader: Release, what: str, first: tuple[int, ...], **more: Any) -> Finding:
    advice = (f"use diffusers>={spelled(first)}",)
    return WEIGHTS_NAME.finding(f"{reader} {what}", advice=advice, evidence=Evidence.TABLE, **more)


def _weights_name(record: ComponentRecord, weights: Weights, reader: Release) -> Iterator[Finding]:
    version, is_flat = reader.numbers, ".safetensors" in weights.name
    if weights.is_sharded and version < SHARDS_FROM:
        yield _too_old(reader, "reads no shards", SHARDS_FROM)
    elif weights.variant and version < VARIANTS_FROM:
        yield _too_old(reader, "reads no variant", VARIANTS_FROM)
    elif is_flat and version < SAFETENSORS_FROM and f"{STEM}.bin" in record.names:
        yield WEIGHTS_NAME.doubt(f"{reader} reads {STEM}.bin, and the safetensors were checked")
    elif is_flat and version < SAFETENSORS_FROM:
        fixes = (AddPickledWeights(),)
        yield _too_old(reader, "reads no safetensors", SAFETENSORS_FROM, fixes=fixes)
    elif weights.is_sharded and not is_flat:
        yield WEIGHTS_NAME.finding(
            f"{reader} doesn't look for {weights.name}",
            advice=("pass use_safetensors=False to from_pretrained",),
            fixes=(AddSafetensors(),) if not weights.variant else (),
        )
    elif weights.is_sharded and weights.variant and version < BOTH_INDEXES_FROM:
        pattern = INDEX_OF_0_30 if version[:2] == (0, 30) else WEIGHTS[0]
        if (wanted := pattern.format(f".{weights.variant}")) not in record.names:
            copy = (CopyIndex(weights.name, wanted),)
            yield _too_old(reader, f"looks for {wanted}", BOTH_INDEXES_FROM, fixes=copy)


def _fit(
    case: Case, answer: dict[str, Any], prefix: str | None, reader: Release
) -> Iterator[Finding]:
    cls, expected = answer["cls"], answer["expected"]
    is_strict = (
        reader.numbers < MISSING_ALLOWED_FROM and "accelerate" in case.environment.libraries()
    )
    effect = Verdict.FAILS if is_strict else Verdict.UNUSABLE
    stored = answer["stored"]
    if prefix and not any(key in expected for key in stored):
        yield weight_fit.prefixed(prefix, cls, effect)
        stored = {key.removeprefix(prefix): shape for key, shape in stored.items()}
    headers = [TensorHeader(key, None, tuple(shape)) for key, shape in stored.items()]
    fit = weight_fit.compare(headers, expected)
    patterns = answer["may_be_unused"]
    unused = [key for key in fit.unused if not any(re.search(each, key) for each in patterns)]
    findings = list(weight_fit.report_fit(fit._replace(unused=unused), cls, effect))
    yield from findings or [checked(f"the weights suit {cls}", Evidence.REHEARSAL)]


def _why_not_built(config: dict[str, Any]) -> str | None:
    if config.get("quantization_config"):
        return "the model is quantized"
    for key, value in config.items():
        if _NAMES_A_PLACE.fullmatch(key) and isinstance(value, str):
            return f"{key} names another model"
    return None


def _built(
    case: Case,
    record: ComponentRecord,
    config: dict[str, Any],
    names: dict[str, str],
    reader: Release,
) -> Iterator[Finding]:
    if reason := _why_not_built(config):
        yield not_checked(case, FIT, reason)
        return
    headers = record.weights.headers_in(case.facts) if record.weights else None
    stored = None if headers is None else {header.key: header.shape for header in headers}
    plain = {key: value for key, value in config.items() if key != "_name_or_path"}
    plain.pop("auto_map", None)
    answer = ask(case, LIBRARY, "component", {**names, "config": plain, "stored": stored})
    member = record.config_name
    if answer.data is None:
        yield not_checked(case, FIT, answer.why_not)
    elif error := answer.data.get("error"):
        message = f"{names['cls']} of {reader} refuses these settings"
        yield settings.report_error(settings.REFUSED, message, error, config, reader, member)
    else:
        cls, ignored = answer.data["cls"], answer.data["ignored"]
        yield from settings.report_ignored(cls, ignored, config, reader, member)
        if headers is not None:
            yield from _fit(case, answer.data, weight_fit.wrapper_prefix(headers), reader)
        elif record.weights and not record.weights.flaws:
            if not any(part.facts.damage for part in case.facts.parts):
                yield not_checked(case, FIT, "the weights are no dict of tensors")


def _class(case: Case, record: ComponentRecord, text: str, reader: Release) -> Iterator[Finding]:
    """A pipeline names the class, with its library. A folder alone has it in its config."""
    config, member = json.loads(text), record.config_name
    named = case.call.cls or config.get("_class_name")
    if not isinstance(named, str):
        yield not_checked(case, FIT, f"{member} names no class")
        return
    library, _, cls = named.rpartition(".") if case.call.cls else ("", "", named)
    names = {"library": library or "diffusers", "cls": cls}
    answer = ask(case, LIBRARY, "describe", names)
    has_code = "auto_map" in config or any(name.endswith(".py") for name in record.names)
    if answer.data is None:
        yield not_checked(case, FIT, answer.why_not)
    elif "error" in answer.data and has_code:
        yield settings.CLASS.doubt(f"{cls} comes with its own code, which is not checked")
    elif error := answer.data.get("error"):
        message = f"{reader} has no usable class {cls}"
        yield settings.report_error(settings.CLASS, message, error, config, reader, member)
    elif answer.data.get("config_name") != member:
        yield not_checked(case, FIT, f"{cls} is not built from {member}")
    else:
        yield from _built(case, record, config, names, reader)


@check_record(ComponentRecord)
def component(case: Case, record: ComponentRecord) -> Iterator[Finding]:
    reader, weights = case.environment.release_of("diffusers"), record.weights
    if weights:
        yield from map(report_flaw, weights.flaws)
    is_in_pipeline = "." in (case.call.cls or "")  # which speaks of the variant itself
    if weights and weights.variant and not is_in_pipeline:
        yield VARIANT.finding(
            f"the folder has only a variant of the weights: {weights.name}",
            advice=(f"pass variant={weights.variant!r} to from_pretrained",),
        )
    if case.call.loader not in OWN_LOADERS:
        return
    if reader is None:
        yield no_release(case, "diffusers")
        return
    if weights:
        yield from _weights_name(record, weights, reader)
    if record.config:
        yield from _class(case, record, record.config, reader)
