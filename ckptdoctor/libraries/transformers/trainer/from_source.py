"""Gives the answer of `rehearsal.py` from the source of the release, where none can be made."""

from typing import Any

from ckptdoctor.environments.constructors import torch_layers
from ckptdoctor.environments.constructors.surroundings import Surroundings
from ckptdoctor.environments.constructors.values import (
    ABSENT,
    Instance,
    Tensor,
    Undecided,
    Value,
    is_instance,
)
from ckptdoctor.libraries.common.source_loads import returning
from ckptdoctor.libraries.transformers import from_source, source_weights
from ckptdoctor.libraries.transformers.source_models import ModelSource

NORMS = "ALL_LAYERNORM_LAYERS"


class _Training(ModelSource):
    """Trainer looks into a module for the parameters that have weight decay."""

    def attribute(self, owner: Value, name: str, default: Value = ABSENT) -> Value:
        if name == "named_children" and is_instance(owner, "Module"):
            return returning(list(torch_layers.children(owner).items()))
        if name == "_parameters" and is_instance(owner, "Module"):
            own = owner.attributes.items()
            return {
                key: each for key, each in own if type(each) is Tensor and each.role == "parameter"
            }
        return super().attribute(owner, name, default)


def _decayed(source: _Training, model: Instance) -> list[str]:
    for _, module in torch_layers.modules(model):
        for cls in module.cls.lineage:  # a model's file adds its own norms to the list
            source.in_scope(cls.scope.module.scope, NORMS)
    if method := source.attribute(
        source.named("trainer", "Trainer"), "get_decay_parameter_names", None
    ):
        return list(source.call(method, None, model))
    norms = source.named("trainer", NORMS)
    names = source.call(source.named("trainer", "get_parameter_names"), model, norms)
    return [name for name in names if "bias" not in name]  # as in `create_optimizer`


def _describe(source: _Training, name: str) -> dict[str, Any]:
    cls = from_source.model_class(source, name) if name.isidentifier() else None
    if cls is None:
        raise Undecided("the config names no class of this transformers as its architecture")
    model = source.call(cls, from_source.read_config(source, cls))
    keys: dict[int, list[str]] = {}  # a tied weight has several, and one of them fills it
    weights = source_weights.tied_weights(source, model)
    for key, weight in weights.items():
        if weight.role == "parameter":
            keys.setdefault(id(weight), []).append(key)
    decayed = set(_decayed(source, model))
    unsaved = source.attribute(model, "_keys_to_ignore_on_save", None) or ()
    groups: tuple[list[Any], list[Any]] = ([], [])
    for first, *_ in keys.values():
        if (shape := weights[first].shape) is None:
            raise Undecided(f"the shape of {first} is computed")
        groups[first not in decayed].append(list(shape))
    needed = [each for each in keys.values() if each[0] not in unsaved]
    return {"name": name, "keys": needed, "groups": groups, "shapes": groups[0] + groups[1]}


def build_model(surroundings: Surroundings, request: dict[str, Any]) -> dict[str, Any]:
    names = request["config"].get("architectures")
    name = str(names[0]) if isinstance(names, list) and names else ""
    return _describe(_Training(surroundings, request["config"]), name)
