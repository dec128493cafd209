"""Gives the answers of `rehearsal.py` from the source of the release, where none can be made."""

import contextlib
import re
from typing import Any

from ckptdoctor.environments.constructors import standard, torch_layers
from ckptdoctor.environments.constructors.surroundings import Surroundings
from ckptdoctor.environments.constructors.values import (
    Class,
    Instance,
    Raised,
    SourceModule,
    Undecided,
    Value,
)
from ckptdoctor.libraries.common.source_loads import error_text
from ckptdoctor.libraries.common.source_parameters import NoValue
from ckptdoctor.libraries.diffusers import source_of_transformers
from ckptdoctor.libraries.diffusers.source_models import ModelSource

Answer = dict[str, Any]
# Source: `_fix_state_dict_keys_on_load`, which had another name before.
EARLY_ATTENTION = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}


def _mentions(module: SourceModule, name: str) -> bool:
    return re.search(rf"\b{re.escape(name)}\b", module.text) is not None


def _home(source: ModelSource, library: str, name: str) -> SourceModule | None:
    """The package of diffusers that a pipeline means by a library. None for any other."""
    if source.find_module("diffusers.utils.deprecation_utils"):
        table = source.module("diffusers.utils.deprecation_utils")
        if (library, name) in source.attribute(table, "_RELOCATED_PIPELINE_CLASSES", ()):
            library = "diffusers"
    package = "diffusers" if library == "diffusers" else f"diffusers.pipelines.{library}"
    if library.isidentifier() and library[0].isalpha() and source.find_module(package):
        home: SourceModule = source.module(package)
        return home
    return None


def _class_in(source: ModelSource, home: SourceModule, name: str) -> Class | None:
    if not _mentions(home, name):
        return None
    found = source.in_scope(home.scope, name)
    if type(found) is not Class:
        raise Undecided(f"{name} is no class, or needs a package that the target doesn't list")
    return found


def _class(source: ModelSource, request: Answer) -> Class:
    home = _home(source, request.get("library", "diffusers"), request["cls"])
    found = _class_in(source, home, request["cls"]) if home else None
    if found is None:
        raise Undecided(f"{request['cls']} was not found")
    return found


def describe(surroundings: Surroundings, request: Answer) -> Answer:
    name = request["cls"]
    if request["library"] == "transformers":
        return source_of_transformers.describe(surroundings.package("transformers"), name)
    source = ModelSource(surroundings)
    home = _home(source, request["library"], name)
    if home is None:
        return {"is_foreign": True}
    cls = _class_in(source, home, name)
    if cls is None:
        return {"error": f"AttributeError: module {home.name} has no attribute {name}"}
    bases = [each.name for each in cls.lineage]
    return {"bases": bases, "config_name": source.attribute(cls, "config_name", None)}


def _relatives(source: ModelSource, cls: Class, config: Answer) -> list[Class]:
    """The classes whose settings are dropped without a warning."""
    names = [config.get("_class_name")]
    if source.attribute(cls, "has_compatibles", False):
        with contextlib.suppress(Undecided):  # early releases list them through an enum
            names += source.attribute(cls, "_compatibles", ())
    found = []
    for name in names:
        if isinstance(name, str) and name != cls.name:
            with contextlib.suppress(Undecided):  # it needs a package that is not there
                found.append(_class_in(source, source.module("diffusers"), name))
    return list(filter(None, found))


def _ignored(source: ModelSource, cls: Class, config: Answer) -> dict[str, bool]:
    skipped = (*source.settings_of(cls), *_left_to_defaults(config))
    ignored = [key for key in config if key not in skipped and not key.startswith("_")]
    relatives = _relatives(source, cls, config) if ignored else []
    theirs = {name for each in relatives for name in source.parameters(each).defaults}
    return {key: key in theirs or key == "quantization_config" for key in ignored}


def _left_to_defaults(config: Answer) -> list[Any]:
    listed = config.get("_use_default_values", [])
    if not isinstance(listed, list):
        raise Undecided("_use_default_values is no list")
    return listed


def pipeline(surroundings: Surroundings, request: Answer) -> Answer:
    source = ModelSource(surroundings)
    cls = _class(source, request)
    optional = source.attribute(cls, "_optional_components", [])
    defaults = source.parameters(cls).defaults
    taken = [name for name in defaults if defaults[name] is NoValue.REQUIRED or name in optional]
    return {
        "components": sorted(taken),
        "optional": list(optional),
        "ignored": _ignored(source, cls, request["index"]),
        "is_connected": source.attribute(cls, "_load_connected_pipes", False),
    }


def _as_loaded(model: Instance, stored: dict[str, Any]) -> dict[str, Any]:
    renamed = {}
    for path, module in torch_layers.modules(model):
        if module.attributes.get("_from_deprecated_attn_block") is True:
            for old, new in EARLY_ATTENTION.items():
                for end in ("weight", "bias"):
                    renamed[f"{path}.{old}.{end}"] = f"{path}.{new}.{end}"
    return {renamed.get(key, key): shape for key, shape in stored.items()}


def _successor(source: ModelSource, cls: Class, config: Answer) -> Class:
    """The class that is built in place of one which was split up."""
    if not cls.derives_from("LegacyConfigMixin"):
        return cls
    loading = source.module("diffusers.models.model_loading_utils")
    found: Class = source.call_method(loading, "_fetch_remapped_cls_from_config", config, cls)
    return found


def component(surroundings: Surroundings, request: Answer) -> Answer:
    source = ModelSource(surroundings)
    config = request["config"]
    cls = _successor(source, _class(source, request), config)
    taken = {*source.settings_of(cls), *source.attribute(cls, "_deprecated_kwargs", ())}
    taken.difference_update(name for name in _left_to_defaults(config) if isinstance(name, str))
    settings: Value = standard.copied({key: config[key] for key in config if key in taken}, {})
    try:
        built = source.call(cls, **settings)
    except Raised as error:
        return {"error": error_text(error)}
    answer = {"cls": cls.name, "ignored": _ignored(source, cls, config)}
    if request["stored"] is not None:
        answer["expected"] = source.weights_of(built)
        answer["stored"] = _as_loaded(built, request["stored"])
        unused = source.attribute(cls, "_keys_to_ignore_on_load_unexpected", None)
        answer["may_be_unused"] = unused or []
    return answer
