"""Whether a release of diffusers loads a pipeline. Each component is then judged as a part.

Source: `from_pretrained` in pipeline_utils.py, and `load_sub_model` beside it.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from ckptdoctor.knowledge.versions import Release
from ckptdoctor.libraries import tokenizers, transformers
from ckptdoctor.libraries.common.asking import ask
from ckptdoctor.libraries.common.components import foreign_class
from ckptdoctor.libraries.diffusers import INDEX, LIBRARY, LOADER, component_rules, read, settings
from ckptdoctor.libraries.diffusers.component_rules import VARIANT, WEIGHTS_NAME
from ckptdoctor.libraries.diffusers.edits import RenameClass
from ckptdoctor.libraries.diffusers.read import Component, PipelineRecord
from ckptdoctor.libraries.diffusers.settings import CLASS, REFUSED
from ckptdoctor.model.call import LoadCall
from ckptdoctor.model.findings import Evidence, Finding
from ckptdoctor.model.library_records import Flaw, FlawKind
from ckptdoctor.rules import parts
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.evidence import not_checked
from ckptdoctor.rules.checks.library_files import PART_MISSING, no_release, report_flaw
from ckptdoctor.rules.rule import check_record

# The registry looks for checks in this module.
component, weights_read = component_rules.component, component_rules.weights_read

# Classes that moved out of a pipeline's package. Source: `_RELOCATED_PIPELINE_CLASSES` in 0.43.
FORMER_HOMES = {
    "AceStepConditionEncoder": "ace_step",
    "AudioLDM2ProjectionModel": "audioldm2",
    "CLIPImageProjection": "stable_diffusion",
    "LTX2LatentUpsamplerModel": "ltx2",
    "LTX2TextConnectors": "ltx2",
    "LTXLatentUpsamplerModel": "ltx",
    "ReduxImageEncoder": "flux",
    "StableAudio3DurationEmbedder": "stable_audio_3",
    "StableAudioProjectionModel": "stable_audio",
}
# Names of one class in transformers 4 and 5.
SAME_CLASS = {
    "CLIPFeatureExtractor": "CLIPImageProcessor",
    "TokenizersBackend": "PreTrainedTokenizerFast",
}


class Found(NamedTuple):
    """The class that loads a component, under the name that the reader has for it."""

    library: str
    cls: str
    description: dict[str, Any] | None  # None if the reader gave no answer


def _describe(case: Case, library: str, cls: str) -> Found:
    answer = ask(case, LIBRARY, "describe", {"library": library, "cls": cls})
    return Found(library, cls, answer.data)


def _can_read(found: Found, component: Component) -> bool:
    """In transformers 4, a tokenizer's plain name is the slow one, which needs its vocabulary."""
    description = found.description or {}
    vocabulary = description.get("vocabulary")
    lacks_vocabulary = vocabulary and not any(name in component.names for name in vocabulary)
    return "bases" in description and not lacks_vocabulary


def _other_names(component: Component) -> Iterator[tuple[str, str]]:
    library, cls = component.library, component.cls
    if library == "transformers":
        if cls in SAME_CLASS:
            yield library, SAME_CLASS[cls]
        elif cls.endswith("Tokenizer") and tokenizers.FILE_NAME in component.names:
            yield library, f"{cls}Fast"
    elif cls in FORMER_HOMES and library in ("diffusers", FORMER_HOMES[cls]):
        yield FORMER_HOMES[cls] if library == "diffusers" else "diffusers", cls


def _has_own_code(component: Component) -> bool:
    return f"{component.library}.py" in component.names


def _find(case: Case, component: Component) -> Found:
    if _has_own_code(component):
        return Found(component.library, component.cls, {"is_foreign": True})
    found = _describe(case, component.library, component.cls)
    if found.description is not None and not _can_read(found, component):
        for library, cls in _other_names(component):
            if _can_read(other := _describe(case, library, cls), component):
                return other
    return found


def _pipeline(case: Case, record: PipelineRecord) -> tuple[str, dict[str, Any] | None, str]:
    """The pipeline's class, what the reader says of it, and otherwise why it says nothing."""
    index = json.loads(record.index or "{}")
    cls = (
        index.get("_class_name") if case.call.cls in (None, "DiffusionPipeline") else case.call.cls
    )
    if not isinstance(cls, str):
        return "", None, f"{INDEX} names no class of diffusers"
    answer = ask(case, LIBRARY, "describe", {"library": "diffusers", "cls": cls})
    if answer.data and "bases" in answer.data:
        if "DiffusionPipeline" not in answer.data["bases"]:
            return cls, None, f"{cls} is no DiffusionPipeline"
        plain = {key: value for key, value in index.items() if key != "_name_or_path"}
        answer = ask(case, LIBRARY, "pipeline", {"cls": cls, "index": plain})
    return cls, answer.data, answer.why_not


def _loaded(case: Case, record: PipelineRecord) -> list[Component]:
    """The components that the pipeline's class takes; all of them if that is not known."""
    taken = (_pipeline(case, record)[1] or {}).get("components")
    return [each for each in record.components if taken is None or each.name in taken]


def _call_for(component: Component, found: Found) -> LoadCall | None:
    """None if the component's folder was not read as one of this class."""
    record = component.part.facts.record if component.part else None
    loader = record.native_loader() if record else None
    if loader is None or _has_own_code(component):
        return None
    description = found.description
    bases = (description or {}).get("bases", ())
    if loader == LOADER and (description is None or "ConfigMixin" in bases):
        return LoadCall(LOADER, cls=f"{found.library}.{found.cls}")
    if loader == transformers.LOADER and found.library == "transformers":
        if (description is None or bases) and not _absent_file(component, found):
            return LoadCall(loader, cls=found.cls)
    return None


@parts.reads(PipelineRecord)
def components_read(case: Case, record: PipelineRecord) -> parts.PartCalls:
    for each in _loaded(case, record) if case.call.loader in read.OWN_LOADERS else ():
        if each.part and (call := _call_for(each, _find(case, each))):
            yield each.part, call


def _absent_file(each: Component, found: Found) -> str | None:
    """A file without which the class can't load, if the component lacks it."""
    description = found.description or {}
    bases, is_in_root = description.get("bases", ()), INDEX in each.names
    needed = description.get("config_name") or read.usual_config(found.library, found.cls)
    if "PreTrainedModel" in bases:
        needed = transformers.CONFIG
        if needed in each.names and not read.variants_in(each.names):
            return transformers.WEIGHTS[0]
    elif "ImageProcessingMixin" in bases or "FeatureExtractionMixin" in bases:
        needed = None if "processor_config.json" in each.names else "preprocessor_config.json"
    elif "PreTrainedTokenizerBase" in bases and (is_in_root or not each.names):
        needed = "tokenizer_config.json"
    return needed if needed and needed not in each.names else None


def _renamed(each: Component, found: Found) -> Finding:
    return CLASS.finding(
        f"{each.name} needs {found.library}.{found.cls} here, not {each.library}.{each.cls}",
        member=INDEX,
        fixes=(RenameClass(each.name, found.library, found.cls),),
        evidence=Evidence.REHEARSAL,
    )


def _component(
    case: Case, each: Component, index: dict[str, Any], reader: Release | None
) -> Iterator[Finding]:
    found = _find(case, each)
    description, name = found.description or {}, f"{each.library}.{each.cls}"
    if (found.library, found.cls) != (each.library, each.cls):
        yield _renamed(each, found)
    if description.get("is_foreign"):
        yield foreign_class(case, CLASS, name, INDEX, _has_own_code(each))
    elif reader and (error := description.get("error")):
        message = f"the target has no usable class {name}, for {each.name}"
        yield settings.report_error(CLASS, message, error, index, reader, INDEX)
    elif absent := _absent_file(each, found):
        what = f"{INDEX} names the component {each.name}"
        yield report_flaw(Flaw(FlawKind.MISSING, f"{each.name}/{absent}", what))
    elif _call_for(each, found) is None:
        yield not_checked(case, f"the component {each.name}", f"the files of {name} are not read")


def _variants(case: Case, loaded: list[Component]) -> Iterator[Finding]:
    variants = read.variants_for_all(tuple(loaded))
    if variants == []:
        yield WEIGHTS_NAME.finding(
            "the components have different variants of their weights, and no plain ones",
            advice=("get the same variant for each, or load them one by one",),
        )
    elif variants:
        yield VARIANT.finding(
            f"some components have only a variant of their weights: {variants[0]}",
            advice=(f"pass variant={variants[0]!r} to from_pretrained",),
        )
        for each in loaded:
            if variants[0] in read.variants_in(each.names)[1:]:
                what = f"the variant {variants[0]} of {each.name}"
                yield not_checked(case, what, "its other weights were read")


def _whole(case: Case, record: PipelineRecord, text: str, reader: Release) -> Iterator[Finding]:
    index, (cls, answer, why_not) = json.loads(text), _pipeline(case, record)
    if answer is None:
        yield not_checked(case, "whether the pipeline's class takes the components", why_not)
    elif "error" in answer and any(name.endswith(".py") for name in record.names):
        yield CLASS.doubt(f"{cls} comes with its own code, which is not checked", member=INDEX)
    elif "error" in answer:
        message = f"{reader} has no usable class {cls}"
        yield settings.report_error(CLASS, message, answer["error"], index, reader, INDEX)
    else:
        yield from settings.report_ignored(cls, answer["ignored"], index, reader, INDEX)
        listed = {each.name for each in record.components}
        for name in sorted(set(answer["components"]) - listed):
            if index.get(name, [None, None]) != [None, None]:
                yield REFUSED.finding(f"{name} is no pair of a library and a class", member=INDEX)
            elif name not in answer["optional"]:
                yield PART_MISSING.finding(
                    f"{cls} of {reader} needs the component {name}, which {INDEX} lacks",
                    advice=(*settings.use_writer(index, reader), f"pass {name} to from_pretrained"),
                    evidence=Evidence.REHEARSAL,
                )
        if answer["is_connected"]:
            yield not_checked(case, "the connected pipeline", "it lies in another repository")


@check_record(PipelineRecord)
def pipeline(case: Case, record: PipelineRecord) -> Iterator[Finding]:
    reader = case.environment.release_of("diffusers")
    if record.index is None or case.call.loader not in read.OWN_LOADERS:
        return
    if reader:
        yield from _whole(case, record, record.index, reader)
    else:
        yield no_release(case, "diffusers")
    loaded, index = _loaded(case, record), json.loads(record.index)
    yield from _variants(case, loaded)
    for each in loaded:
        yield from _component(case, each, index, reader)
