"""The source of one release, with stand-ins for its config machinery and its look at the machine.

Source: `register_to_config` and `extract_init_dict` in configuration_utils.py.
"""

import ast
import operator
import re

from ckptdoctor.environments.constructors import torch_layers
from ckptdoctor.environments.constructors.surroundings import Surroundings
from ckptdoctor.environments.constructors.torch_models import TorchModels
from ckptdoctor.environments.constructors.values import (
    ABSENT,
    UNKNOWN,
    Class,
    Function,
    Instance,
    Undecided,
    Value,
    do_nothing,
    stand_in_class,
)
from ckptdoctor.libraries.common.source_parameters import Parameters, function_parameters

# These give weights their first values, or only warn.
NOT_FOLLOWED = re.compile(r"(\w+\.)?(_?init(ialize)?_weights?|_?reset_parameters)|deprecate")
ASKS_ABOUT_PACKAGE = re.compile(r"is_(\w+)_(available|version)")
# These add methods for use after the load, and their modules are large.
MIXINS = re.compile(r"\w*(Loader|Adapter|PushToHub|FromSingleFile|FromOriginal\w+|Cache)Mixin")
SIGNS = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    ">=": operator.ge,
    ">": operator.gt,
}
SETTINGS = stand_in_class(
    "FrozenDict",
    get=lambda self, *more: self.attributes.get(*more),
    __getitem__=lambda self, key: self.attributes[key],
    __contains__=lambda self, key: key in self.attributes,
)


class ModelSource(TorchModels):
    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings, "diffusers")
        self.replaced: dict[str, Value] = {
            "logger": UNKNOWN,
            "USE_PEFT_BACKEND": True,  # without it, the layers are others of the same shapes
            "DIFFUSERS_SLOW_IMPORT": True,
            "ConfigMixin.register_to_config": self._register,
            "ConfigMixin.__getattr__": self._setting,
            "ModelMixin.__getattr__": self._setting,
        }

    def _is_version(self, package: str, sign: str, other: str) -> bool:
        is_there = bool(self.surroundings.has(package))
        return is_there and SIGNS[sign](self.surroundings.order(package, other), 0)

    def stand_in(self, name: str) -> Value:
        if asked := ASKS_ABOUT_PACKAGE.fullmatch(name):
            package = asked[1].replace("_", "-")
            if asked[2] == "version":
                return lambda sign, other: self._is_version(package, sign, other)
            return lambda: bool(self.surroundings.has(package))
        if MIXINS.fullmatch(name):
            return stand_in_class(name)
        return self.replaced.get(name, do_nothing if NOT_FOLLOWED.fullmatch(name) else ABSENT)

    def is_read(self, module: str) -> bool:
        return ".dummy_" not in module

    def parameters(self, cls: Class) -> Parameters:
        constructor = self.member(cls, "__init__")
        if type(constructor) is not Function or not isinstance(constructor.node, ast.FunctionDef):
            raise Undecided(f"the constructor of {cls.name} is not in its source")
        return function_parameters(constructor.node, skipped=1)

    def settings_of(self, cls: Class) -> list[str]:
        """The names that a class takes from its config."""
        left_out = self.attribute(cls, "ignore_for_config", ())
        return [name for name in self.parameters(cls).defaults if name not in left_out]

    def _register(self, owner: Instance, **settings: Value) -> None:
        owner.attributes.setdefault("config", Instance(SETTINGS)).attributes.update(settings)

    def _setting(self, owner: Instance, name: str) -> Value:
        config = owner.attributes.get("config")
        return config.attributes.get(name, ABSENT) if config else ABSENT

    def enter(self, function: Function, arguments: list[Value], named: dict[str, Value]) -> Value:
        if "register_to_config" in function.decorators:
            given = self._parameters(function, arguments, dict(named))
            self._register(arguments[0], **{key: given[key] for key in given if key != "self"})
        return super().enter(function, arguments, named)

    def weights_of(self, model: Instance) -> dict[str, list[int]]:
        shapes = {}
        for key, tensor in torch_layers.state_dict(model).items():
            if tensor.shape is None:
                raise Undecided(f"the shape of {key} is computed")
            shapes[key] = list(tensor.shape)
        return shapes
