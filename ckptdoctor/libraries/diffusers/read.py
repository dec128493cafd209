"""A pipeline's `model_index.json`, and the config and weights of each of its components."""

import json
import os
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from ckptdoctor.formats import small_files
from ckptdoctor.formats.graph import Reading
from ckptdoctor.formats.small_files import Flaws
from ckptdoctor.libraries import transformers
from ckptdoctor.libraries.common import components, json_fields
from ckptdoctor.libraries.common.weights import Weights, read_weights
from ckptdoctor.libraries.diffusers import INDEX, LOADER, MODEL_CONFIG, SCHEDULER_CONFIG, STEM
from ckptdoctor.model import tree
from ckptdoctor.model.facts import Part
from ckptdoctor.model.library_records import Flaw, FlawKind, LibraryRecord, TrialLoad

OWN_LOADERS = (LOADER, transformers.LOADER)  # both libraries call it `from_pretrained`
INDEX_OF_0_30 = STEM + ".safetensors{}.index.json"  # that release puts a variant elsewhere
# In the order in which diffusers looks for them. A variant such as `.fp16` fills the braces.
WEIGHTS = (
    STEM + ".safetensors.index{}.json",
    INDEX_OF_0_30,
    STEM + "{}.safetensors",
    STEM + "{}.bin",
    STEM + ".bin.index{}.json",
)
# transformers' weights, in a pipeline's text encoder, have their variant in the same places.
_WEIGHTS_NAME = re.compile(
    r"(?:(?:diffusion_)?pytorch_)?model"
    r"(?:\.(\w+))?\.(?:safetensors|bin)(?:(?:\.(\w+))?\.index(?:\.(\w+))?\.json)?"
)


@dataclass(frozen=True)
class DiffusersRecord(LibraryRecord):
    def is_read_by(self, loader: str) -> bool:
        return loader in OWN_LOADERS or components.is_loader_of_files(loader)


@dataclass(frozen=True)
class ComponentRecord(DiffusersRecord):
    """The folder of a model or of a scheduler."""

    config_name: str = MODEL_CONFIG
    config: str | None = None  # as JSON, so that the record can be hashed; None if it is damaged
    weights: Weights | None = None
    names: tuple[str, ...] = ()

    def saved_by(self) -> tuple[tuple[str, str], ...]:
        return json_fields.stated_version(self.config, "diffusers", "_diffusers_version")

    def all_flaws(self) -> tuple[Flaw, ...]:
        return self.flaws + (self.weights.flaws if self.weights else ())

    def loaded_weight_files(self) -> tuple[str, ...]:
        return self.weights.files if self.weights else ()


class Component(NamedTuple):
    """An entry of `model_index.json`."""

    name: str
    library: str
    cls: str
    names: tuple[str, ...]  # in its folder or, if it has none, in the pipeline's
    part: Part | None


@dataclass(frozen=True)
class PipelineRecord(DiffusersRecord):
    index: str | None = None  # as JSON; None if it is damaged
    components: tuple[Component, ...] = ()
    names: tuple[str, ...] = ()

    def saved_by(self) -> tuple[tuple[str, str], ...]:
        return json_fields.stated_version(self.index, "diffusers", "_diffusers_version")


def variants_in(names: tuple[str, ...]) -> list[str]:
    """Those of the weights among some names. The plain weights come first, as the empty one."""
    found = set()
    for match in filter(None, map(_WEIGHTS_NAME.fullmatch, names)):
        found.add(match[1] or match[2] or match[3] or "")
    return sorted(found)


def variants_for_all(listed: tuple[Component, ...]) -> list[str] | None:
    """The variants with which one call finds all weights. None if it needs no variant."""
    offered = [variants_in(component.names) for component in listed]
    needy = [set(variants) for variants in offered if variants and "" not in variants]
    return sorted(set.intersection(*needy)) if needy else None


def _settings(folder: str, name: str, flaws: Flaws) -> dict[str, Any] | None:
    with flaws.noting(name):
        settings = small_files.json_object(os.path.join(folder, name))
        components.check_counts(settings)
        return settings
    return None


def _trial(cls: object, variant: str | None) -> TrialLoad | None:
    if not (isinstance(cls, str) and cls.isidentifier() and cls[0].isupper()):
        return None
    options = (("local_files_only", True), *([("variant", variant)] if variant else []))
    return TrialLoad((f"diffusers.{cls}.from_pretrained",), options, needs="diffusers")


def _weights(folder: str, names: tuple[str, ...], parts: list[Part]) -> Weights | None:
    """The plain weights or, in a folder without them, those of the first variant."""
    for variant in variants_in(names):
        for pattern in WEIGHTS:
            name = pattern.format(f".{variant}" if variant else "")
            if name in names and not os.path.isdir(os.path.join(folder, name)):
                return read_weights(folder, name, parts)._replace(variant=variant or None)
    return None


def _read_component(folder: str, config_name: str) -> Reading:
    names, flaws, weights = tuple(tree.names_in(folder)), Flaws(), None
    config, is_model = _settings(folder, config_name, flaws), config_name == MODEL_CONFIG
    parts: list[Part] = []
    if is_model and not (weights := _weights(folder, names, parts)):
        what = "the folder has no weights, and no index of shards"
        flaws.append(Flaw(FlawKind.MISSING, f"{STEM}.safetensors", what))
    record = ComponentRecord(
        "diffusers model" if is_model else "diffusers scheduler",
        LOADER,
        tuple(flaws),
        trial=_trial((config or {}).get("_class_name"), weights.variant if weights else None),
        config_name=config_name,
        config=None if config is None else json.dumps(config),
        weights=weights,
        names=names,
    )
    return small_files.reading(folder, record, tuple(parts))


def read_model(folder: str) -> Reading:
    return _read_component(folder, MODEL_CONFIG)


def read_scheduler(folder: str) -> Reading:
    return _read_component(folder, SCHEDULER_CONFIG)


def usual_config(library: str, cls: str) -> str | None:
    """The config of a class of diffusers, as far as its name tells."""
    if library != "diffusers" or "Guid" in cls or cls.startswith(("Multi", "Onnx")):
        return None
    return SCHEDULER_CONFIG if "Scheduler" in cls else MODEL_CONFIG


def _component(folder: str, name: str, library: str, cls: str) -> Component:
    """Without a folder of its own, it is loaded from the pipeline's, as in early pipelines."""
    member = name if os.path.isdir(os.path.join(folder, name)) else ""
    path = os.path.join(folder, member) if member else folder
    names, config_name = tuple(tree.names_in(path)), usual_config(library, cls)
    if config_name and config_name in names:
        part: Part | None = Part(member, _read_component(path, config_name).facts)
    else:
        part = components.read_component(folder, member) if member else None
    return Component(name, library, cls, names, part)


def read_pipeline(folder: str) -> Reading:
    flaws, listed = Flaws(), []
    index = _settings(folder, INDEX, flaws)
    for name, value in (index or {}).items():
        match value:
            case [str(library), str(cls)] if name.isidentifier() and not name.startswith("_"):
                listed.append(_component(folder, name, library, cls))
    variants = variants_for_all(tuple(listed))
    has_own_code = index is not None and not isinstance(index.get("_class_name"), str)
    for component in listed:
        has_own_code |= f"{component.library}.py" in component.names
    record = PipelineRecord(
        "diffusers pipeline",
        LOADER,
        tuple(flaws),
        trial=None if has_own_code else _trial("DiffusionPipeline", min(variants or [""])),
        index=None if index is None else json.dumps(index),
        components=tuple(listed),
        names=tuple(tree.names_in(folder)),
    )
    parts = tuple(component.part for component in listed if component.part)
    return small_files.reading(folder, record, parts)
