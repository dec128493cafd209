"""Gives the answer of a rehearsal from the source of the release, where none can be made."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ckptdoctor.environments.constructors import standard
from ckptdoctor.environments.constructors.surroundings import Surroundings
from ckptdoctor.environments.constructors.values import (
    Class,
    Instance,
    Raised,
    Undecided,
    is_instance,
)
from ckptdoctor.libraries.common.source_loads import error_text
from ckptdoctor.libraries.transformers import source_fields, source_weights
from ckptdoctor.libraries.transformers.rehearsal import READ_IN_A_CONFIG, READ_IN_A_MODEL
from ckptdoctor.libraries.transformers.source_models import CONFIG_CLASSES, ModelSource
from ckptdoctor.model.facts import TensorHeader


def _package_of(cls: Class) -> str:
    return cls.scope.module.name.rpartition(".")[0]


def _names_in(text: str, pattern: re.Pattern[str]) -> set[str]:
    return {first or second for first, second in pattern.findall(text)}


def _settings_read(source: ModelSource, config: Instance) -> set[str]:
    """The names that the config's class takes, and those that its models look up."""
    names = set(source.attribute(config.cls, "attribute_map", {}))
    for cls in config.cls.lineage:
        names.update(cls.scope.pending, cls.scope.names)
        names |= _names_in(cls.scope.module.text, READ_IN_A_CONFIG)
        if cls.node and "__init__" in cls.scope.names:
            arguments = cls.scope.names["__init__"].node.args
            names.update(each.arg for each in (*arguments.args, *arguments.kwonlyargs))
    for module in source.modules_in(_package_of(config.cls), "modeling"):
        names |= _names_in(source.module(module).text, READ_IN_A_MODEL)
    return names | set(source_fields.annotations(config.cls))


def _sections(
    source: ModelSource, config: Instance, given: dict[str, Any], path: list[str]
) -> Iterator[dict[str, Any]]:
    """For the config and each one inside it: what it ignores, and its rotary settings."""
    read, rotary = _settings_read(source, config), {}
    for name in read:
        if re.search("rope|rotary", name) and name.isidentifier():
            value = source.attribute(config, name, NotImplemented)
            if isinstance(value, int | float | str | list | dict | None):
                rotary[name] = json.loads(json.dumps(value, default=repr))
    kind, ignored = source.attribute(config.cls, "model_type"), [n for n in given if n not in read]
    yield {"path": path, "type": kind, "ignored": ignored, "rotary": rotary}
    for name, value in given.items():
        if isinstance(value, dict) and is_instance(config.attributes.get(name), *CONFIG_CLASSES):
            yield from _sections(source, config.attributes[name], value, [*path, name])


def model_class(source: ModelSource, name: str, *packages: str) -> Class | None:
    found = source.exported(name, *packages)
    return found if type(found) is Class and found.derives_from("PreTrainedModel") else None


def read_config(source: ModelSource, cls: Class | None) -> Instance:
    auto = ("models.auto.configuration_auto", "AutoConfig")
    reader = source.config_class(cls) if cls else source.named(*auto)
    config: Instance = source.call_method(reader, "from_pretrained", "")
    return config


def _choose_class(source: ModelSource, request: dict[str, Any], config: Instance) -> Class | None:
    if not request["class"] and request["architecture"]:
        cls = model_class(source, request["architecture"], _package_of(config.cls))
        if cls and source.config_class(cls) in (None, *config.cls.lineage):
            return cls
    auto = source.named("models.auto.modeling_auto", request["class"] or "AutoModel")
    return source.class_by_auto(auto, config) if auto else None


def _generates(cls: Class) -> bool:
    for each in cls.lineage:
        if ".models." in each.scope.module.name:
            if "prepare_inputs_for_generation" in (*each.scope.pending, *each.scope.names):
                return True
            if any(base.name == "GenerationMixin" for base in each.bases):
                return True
    return False


def _add_model(
    source: ModelSource, request: dict[str, Any], answer: dict[str, Any], steps: list[str]
) -> None:
    """Fills the answer as far as it gets. The last of `steps` is the one that it got to."""
    name, cls = request["class"], None
    if "per_layer_config" in json.dumps(request["config"]):
        raise Undecided("its layers have settings of their own")
    if name and not name.startswith("Auto") and not (cls := model_class(source, name)):
        raise Undecided(f"{name} was not found")
    config = read_config(source, cls)
    answer["sections"] = list(_sections(source, config, request["config"], []))
    steps.append("model")
    cls = cls or _choose_class(source, request, config)
    answer["class"] = cls and cls.name
    if cls and request["weights"] is not None:
        headers = [TensorHeader(*each) for each in request["weights"]]
        model = source.call(cls, config)
        try:
            answer["fit"] = source_weights.fit(source, model, headers)
        except Raised as error:  # only parts of the load are followed, so this proves no refusal
            raise Undecided(f"it may raise {error}") from None
        has_class = source.find_module("transformers.generation.configuration_utils")
        if has_class and _generates(cls) and request["generation"] is not None:
            steps.append("generation")
            generation = source.named("generation.configuration_utils", "GenerationConfig")
            source.call(generation, **standard.copied(request["generation"], {}))


def load_model(surroundings: Surroundings, request: dict[str, Any]) -> dict[str, Any]:
    """The answer has `undecided`, with the reason, if only its first parts could be given."""
    answer: dict[str, Any] = {}
    steps = ["config"]
    try:
        try:
            _add_model(ModelSource(surroundings, request["config"]), request, answer, steps)
        except Raised as error:
            answer["refusal"] = {"step": steps[-1], "error": error_text(error)}
    except Undecided as doubt:
        if "class" not in answer:
            raise
        answer["undecided"] = f"the source of transformers doesn't settle it: {doubt}"
    return answer
