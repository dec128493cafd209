"""Gives the answers of `rehearsal.py` from the source of the release, where none can be made."""

import ast
import json
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from ckptdoctor.environments.constructors import torch_layers, torch_models
from ckptdoctor.environments.constructors.surroundings import Surroundings
from ckptdoctor.environments.constructors.values import (
    ABSENT,
    UNKNOWN,
    Class,
    Instance,
    Raised,
    SourceModule,
    Undecided,
    Value,
)
from ckptdoctor.libraries.common import source_loads
from ckptdoctor.libraries.common.source_loads import (
    FOLDER,
    Answer,
    FolderLoad,
    answer_from,
    returning,
)
from ckptdoctor.libraries.sentence_transformers import spelling
from ckptdoctor.libraries.sentence_transformers.read import PACKAGE, TRANSFORMER, USUAL_CLASS
from ckptdoctor.libraries.sentence_transformers.rehearsal import HOMES

ALIASES = f"{PACKAGE}.util.deprecated_import"  # from 5.4 on, it keeps the former modules importable
# A Transformer's constructor is not followed, and takes any value of these.
PLAIN_SETTINGS = ("max_seq_length", "do_lower_case", "tokenizer_name_or_path")
SIMILARITIES = (None, "cosine", "dot", "euclidean", "manhattan")
MODEL_SETTINGS = ("prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim")


class _Built(Exception):
    """Ends the load before it would read weights."""


class _Load(FolderLoad):
    def __init__(self, surroundings: Surroundings, has_unlisted: bool) -> None:
        super().__init__(surroundings, PACKAGE, has_unlisted)
        self.wanted: Class | None = None
        self.answer: Answer = {}
        self.outside |= torch_models.stand_ins()
        self.replaced |= {
            "load_file_path": self._file_path,
            "load_dir_path": returning(FOLDER),
            "import_from_string": lambda name: self.module(f"torch.nn.{name.rpartition('.')[2]}"),
        }
        self.outside["inspect.isclass"] = lambda value: type(value) is Class

    def _file_path(self, *given: str, **named: Value) -> str | None:
        name = named.get("filename") or given[1]
        return f"{FOLDER}/{name}" if name in self.files else None

    def initialize(self, instance: Instance, /, *arguments: Value, **named: Value) -> None:
        cls = instance.cls
        if cls is not self.wanted:
            super().initialize(instance, *arguments, **named)
            return
        self.check_keywords(cls, named)
        if cls.name != TRANSFORMER:
            super().initialize(instance, *arguments, **named)
            weights = torch_layers.state_dict(instance)
            if any(tensor.shape is None for tensor in weights.values()):
                raise Undecided("the shape of a weight is computed")
            self.answer["expected"] = {key: weights[key].shape for key in weights}
        self.answer["taken"] = [*self.attribute(cls, "config_key_renames", ()), *named]
        raise _Built

    def check_keywords(self, cls: Class, named: Mapping[str, Value]) -> None:
        refused = [name for name in named if name not in self.parameters(cls)]
        if refused and self.member(cls, "__init__").node.args.kwarg:
            raise Undecided(f"{cls.name} passes {refused[0]} on")
        if refused:
            said = f"{cls.name}.__init__() got an unexpected keyword argument {refused[0]!r}"
            raise Raised("TypeError", said)

    def real_module(self, name: str) -> str:
        if self.find_module(ALIASES):
            return str(
                self.attribute(self.module(ALIASES), "DEPRECATED_MODULE_PATHS").get(name, name)
            )
        return name

    def find_class(self, dotted_name: str) -> Class:
        """Raises what the import would."""
        module, _, name = dotted_name.rpartition(".")
        steps = self.real_module(module).split(".")
        for count in range(1, len(steps) + 1):
            if not self.find_module(path := ".".join(steps[:count])):
                raise Raised("ModuleNotFoundError", f"No module named {path!r}")
        found = self.in_module(self.module(path), name)
        if found is ABSENT and self.find_module(f"{path}.{name}"):
            found = self.module(f"{path}.{name}")
        if type(found) is SourceModule:  # it has the name of its class
            found = self.in_module(found, name)
        if found is ABSENT and not re.search(rf"\b{re.escape(name)}\b", self.module(path).text):
            raise Raised("ImportError", f'Module "{module}" does not define "{name}"')
        if type(found) is not Class or not found.derives_from("Module", "Sequential"):
            raise Undecided(f"{dotted_name} may be no module")
        return found


def _encoders(cls: Class) -> dict[str, str]:
    """The table names each model by its config's class, as `LongT5Config` for the type `longt5`."""
    found = {}
    for statement in cls.scope.module.scope.pending.get("_ENCODER_ONLY_MODELS", ()):
        for config, encoder in re.findall(
            r"\((\w+)Config, '[\w.]+', '(\w+)'\)", ast.unparse(statement)
        ):
            found[config.lower()] = encoder
    return found


def _locate(request: Answer, load: _Load) -> Answer:
    name, error = request["type"], None
    for candidate in (name, *(f"{PACKAGE}.{home}.{name.rpartition('.')[2]}" for home in HOMES)):
        try:
            cls = load.find_class(candidate)
        except Raised as raised:
            error = error or source_loads.error_text(raised)
            continue
        parameters = list(load.parameters(cls))
        return {
            "type": candidate,
            "error": error,
            "parameters": parameters,
            "encoders": _encoders(cls),
        }
    return {"type": None, "error": error}


def _load_transformer(load: _Load, cls: Class, settings: dict[str, Any]) -> None:
    """Every release passes the settings on to the constructor."""
    renames = load.attribute(cls, "config_key_renames", {})
    renames = (
        dict(spelling.SAME_SETTING) | renames if "model_kwargs" in load.parameters(cls) else {}
    )
    load.check_keywords(cls, {renames.get(key, key): UNKNOWN for key in settings})
    for key, value in settings.items():
        if (
            key not in PLAIN_SETTINGS
            and value != {}
            and not spelling.is_neutral(cls.name, key, value)
        ):
            raise Undecided(f"only the model shows whether {key} suits it")
    load.answer["taken"] = list(settings)


def _module(request: Answer, load: _Load) -> Answer:
    cls = load.wanted = load.find_class(request["type"])
    if request["settings_name"]:
        load.files = {request["settings_name"]: request["settings"]}
    try:
        if cls.name == TRANSFORMER:
            _load_transformer(load, cls, request["settings"])
        else:
            load.call_method(cls, "load", FOLDER)
    except _Built:
        pass
    except Raised as error:
        return {"error": source_loads.error_text(error)}
    if not load.answer:
        raise Undecided(f"the load builds no {cls.name}")
    return load.answer


def _model(request: Answer, load: _Load) -> Answer:
    """A setting is in effect if the model's class looks it up in the config."""
    config, cls = request["config"], load.find_class(f"{PACKAGE}.{USUAL_CLASS}")
    text = "".join(each.scope.module.text for each in cls.lineage)
    read = re.findall(r"""model_config\.get\(\s*["'](\w+)""", text)
    in_effect = {key: config.get(key) if key in read else None for key in MODEL_SETTINGS}
    prompts, default = config.get("prompts", {}), in_effect["default_prompt_name"]
    if "requirements" in read and config.get("requirements"):
        raise Undecided("the model has requirements of its own")
    if not isinstance(prompts, dict) or in_effect["similarity_fn_name"] not in SIMILARITIES:
        raise Undecided(f"its settings are unusual: {json.dumps(in_effect)[:100]}")
    if default in ("query", "document") and default not in prompts:
        raise Undecided("some releases have the default prompt by themselves")
    if default is not None and default not in list(prompts):
        return {"error": f"ValueError: Default prompt name {default!r} not found"}
    return {"in_effect": in_effect}


def locate(surroundings: Surroundings, request: Answer) -> Answer:
    return answer_from(partial(_Load, surroundings), partial(_locate, request))


def module(surroundings: Surroundings, request: Answer) -> Answer:
    return answer_from(partial(_Load, surroundings), partial(_module, request))


def model(surroundings: Surroundings, request: Answer) -> Answer:
    return answer_from(partial(_Load, surroundings), partial(_model, request))
