"""Compares the stored keys and shapes with those that a model's constructor gives it."""

import re
from typing import Any

from ckptdoctor.environments.constructors import torch_layers
from ckptdoctor.environments.constructors.values import (
    ABSENT,
    Instance,
    Tensor,
    Undecided,
    Value,
    is_instance,
)
from ckptdoctor.libraries.transformers import source_renaming
from ckptdoctor.libraries.transformers.key_names import NO_WEIGHT
from ckptdoctor.libraries.transformers.source_models import ModelSource
from ckptdoctor.model.facts import TensorHeader

LONGEST_KEY = 400
# A model that has one of these may find weights under other keys.
OWN_LOADING = (
    "from_pretrained",
    "_load_pretrained_model",
    "_fix_state_dict_key_on_load",
    "_load_from_state_dict",
)
# Early releases don't report these as missing, even if nothing is tied to them.
HEAD = re.compile(r"(lm_head|decoder|embed_tokens|embed_out|proj_out)\.weight$")


def tied_weights(source: ModelSource, model: Instance) -> dict[str, Tensor]:
    """The model's weights, of which those that are tied are one object."""
    if source.member(model.cls, "get_expanded_tied_weights_keys") is ABSENT:
        for _, module in list(torch_layers.modules(model))[::-1]:
            if is_instance(module, "PreTrainedModel"):
                source.call_method(module, "tie_weights")
        return torch_layers.state_dict(model)
    weights = torch_layers.state_dict(model)
    ties = source.call_method(model, "get_expanded_tied_weights_keys", all_submodels=True)
    for key, original in ties.items():
        if key not in weights or original not in weights:
            raise Undecided(f"the model lacks {key} or {original}, which it ties")
        weights[key] = weights[original]
    return weights


def _excused(source: ModelSource, model: Instance, kind: str, keys: list[str]) -> set[str]:
    """The keys that the model says may be `missing`, or `unexpected`."""
    patterns: list[str] = []
    gathers = source.find_module("transformers.conversion_mapping")  # from release 5 on
    for _, module in torch_layers.modules(model):
        if module is model or (gathers and is_instance(module, "PreTrainedModel")):
            patterns += source.attribute(module, f"_keys_to_ignore_on_load_{kind}", None) or ()
    return {key for key in keys if any(re.search(pattern, key) for pattern in patterns)}


def _place_of(model: Instance, base: Instance, prefix: str, key: str) -> str:
    """Where a weight would go that the model lacks: into a `layer`, a `module`, or a `head`."""
    place = "head"
    for start, path in ((model, key), (base, key.removeprefix(f"{prefix}."))):
        module: Value = start
        for step in path.split(".")[:-1]:
            module = module.attributes.get(step)
            if not is_instance(module, "Module"):
                break
            if is_instance(module, "ModuleList", "Sequential"):
                return "layer"
        else:
            place = "module"
    return place


def _loads_in_its_own_way(model: Instance) -> bool:
    modules = [module for _, module in torch_layers.modules(model)]
    for cls in {cls for module in modules for cls in module.cls.lineage}:
        names = (*cls.scope.pending, *cls.scope.names)
        if ".models." in cls.scope.module.name and any(name in OWN_LOADING for name in names):
            return True
    return any(torch_layers.HOOKED in module.attributes for module in modules)


def fit(source: ModelSource, model: Instance, headers: list[TensorHeader]) -> dict[str, Any]:
    if any(len(header.key) > LONGEST_KEY for header in headers):
        raise Undecided(f"a key has more than {LONGEST_KEY} characters")
    own = tied_weights(source, model)
    stored = {header.key: tuple(header.shape) for header in headers}
    loaded, unused, wrong_shapes = set(), [], {}
    for key, shape in source_renaming.renamed(source, model, stored, own):
        if key not in own:
            unused.append(key)
            continue
        loaded.add(id(own[key]))
        expected = own[key].shape
        if expected is None and not NO_WEIGHT.fullmatch(key):
            raise Undecided(f"the shape of {key} is computed")
        # torch takes a vector of one number for a scalar.
        if expected is not None and shape != expected and (shape, expected) != ((1,), ()):
            wrong_shapes[key] = [list(shape), list(expected)]
    missing = [key for key in own if id(own[key]) not in loaded]
    excused = {key for key in _excused(source, model, "missing", missing) if not HEAD.search(key)}
    excused |= _excused(source, model, "unexpected", unused)
    missing = sorted(set(missing) - excused)
    lacks_weights = not all(map(NO_WEIGHT.fullmatch, missing))
    if (wrong_shapes or (lacks_weights and unused)) and _loads_in_its_own_way(model):
        raise Undecided(f"{model.cls.name} has its own way to load weights")
    prefix, base = (source.attribute(model, name) for name in ("base_model_prefix", "base_model"))
    return {
        "missing": missing,
        "unused": {k: _place_of(model, base, prefix, k) for k in sorted(set(unused) - excused)},
        "wrong_shapes": wrong_shapes,
        "unaccounted": 0,
        "has_head": base is not model,
    }
