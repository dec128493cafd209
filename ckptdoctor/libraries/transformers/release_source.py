"""The source of one release, with stand-ins for what reads files or asks about the machine."""

import re

from ckptdoctor.environments.constructors import standard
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
    first_argument,
    is_instance,
    stand_in_class,
)
from ckptdoctor.environments.finder import ModulePath
from ckptdoctor.knowledge.versions import Version
from ckptdoctor.libraries.transformers import source_fields
from ckptdoctor.libraries.transformers.source_fields import Field

CONFIG_CLASSES = ("PretrainedConfig", "PreTrainedConfig")
# These give weights their first values, or prepare what loading doesn't need.
NOT_FOLLOWED = re.compile(
    r"(\w+\.)?(post_init|init_weights|_init_weights?|_?reset_parameters)"
    r"|create_sinusoidal_embeddings|resolve_revision|resolve_trust_remote_code|lazy_load_kernel"
    r"|is_(?!torch_available)\w+_(available|enabled)|is_flash_attn_greater_or_equal\w*"
    r"|_?is_remote_url"
)
MIXINS = ("GenerationMixin", "PushToHubMixin", "PeftAdapterMixin")
OTHER_MODULES = re.compile(r"\.(?!(configuration|modeling)_(?!tf_|flax_)|auto_)\w+$")


def _refuse_backends(owner: Value, backends: Value) -> None:
    if backends not in ("torch", ["torch"]):
        raise Undecided(f"it needs other packages: {backends}")


class ReleaseSource(TorchModels):
    def __init__(self, folder: ModulePath, torch: Version, config: dict[str, Value]) -> None:
        super().__init__("transformers", folder, torch)
        self.config = config
        self.outside["dataclasses.field"] = lambda default=ABSENT, **named: Field(
            default, named.get("default_factory", ABSENT)
        )
        self.replaced: dict[str, Value] = {
            "logger": UNKNOWN,
            "is_torch_available": lambda: True,
            "requires_backends": _refuse_backends,
            "auto_class_update": first_argument,
            "get_fusion_weight_transforms": lambda model: [],
            "__version__": UNKNOWN,
            "PreTrainedModel.__init__": self._start_model,
            "PreTrainedModel.is_custom_code": classmethod(do_nothing),
            "PreTrainedModel._from_config": classmethod(self._from_config),
            "_BaseAutoModelClass.from_config": classmethod(self._from_config),
            "PreTrainedModel._tie_or_clone_weights": self._tie,
            **{name: stand_in_class(name) for name in MIXINS},
        }
        for name in CONFIG_CLASSES:
            self.replaced[f"{name}.get_config_dict"] = classmethod(self._config_file)
            self.replaced[f"{name}.__getattribute__"] = self._setting
            self.replaced[f"{name}.__setattr__"] = self._set_setting

    def stand_in(self, name: str) -> Value:
        return self.replaced.get(name, do_nothing if NOT_FOLLOWED.fullmatch(name) else ABSENT)

    def is_read(self, module: str) -> bool:
        return not OTHER_MODULES.search(module)

    def named(self, module: str, name: str) -> Value:
        """None if the module lacks it."""
        return self.attribute(self.module(f"transformers.{module}"), name, None)

    def class_by_auto(self, auto: Class, config: Instance) -> Class | None:
        mapping = self.attribute(auto, "_model_mapping")
        if not self.call_method(mapping, "__contains__", config.cls):
            return None
        choose = self.named("models.auto.auto_factory", "_get_model_class")
        found: Class = self.call(choose, config, mapping)
        return found

    def enter(self, function: Function, arguments: list[Value], named: dict[str, Value]) -> Value:
        if "as_validated_field" in function.decorators:
            return Field(*arguments, validator=Function(function.node, function.scope), **named)
        return super().enter(function, arguments, named)

    def initialize(self, instance: Instance, /, *arguments: Value, **named: Value) -> None:
        has_constructor = self.member(instance.cls, "__init__") is not ABSENT
        if not has_constructor and not arguments and source_fields.annotations(instance.cls):
            source_fields.initialize(self, instance, named)
        else:
            super().initialize(instance, *arguments, **named)
        if strict := source_fields.strict_class(instance):
            source_fields.validate(self, instance, strict)

    def _config_file(self, cls: Class, path: str, **options: Value) -> tuple[Value, Value]:
        content = standard.copied(self.config, {})
        if decode := self.attribute(cls, "_decode_special_floats", None):
            content = self.call(decode, content)
        return content, {}

    def _real_name(self, config: Instance, name: str) -> Value:
        aliases = self.own_attribute(config, "attribute_map")
        return aliases.get(name, name) if type(aliases) is dict else name

    def _setting(self, config: Instance, name: str) -> Value:
        return self.own_attribute(config, self._real_name(config, name))

    def _set_setting(self, config: Instance, name: str, value: Value) -> None:
        strict = source_fields.strict_class(config)
        if strict and (kind := source_fields.annotations(strict).get(name)):
            source_fields.check(self, strict, name, kind, value)
        self.set_own_attribute(config, self._real_name(config, name), value)

    def _start_model(self, model: Instance, config: Value, *more: Value, **named: Value) -> None:
        if not is_instance(config, *CONFIG_CLASSES):
            raise Undecided(f"{model.cls.name} gets no config")
        model.attributes["config"] = config
        config.attributes["_attn_implementation_internal"] = "eager"

    def _from_config(self, cls: Class, config: Instance, **options: Value) -> Value:
        chosen = cls if cls.derives_from("PreTrainedModel") else self.class_by_auto(cls, config)
        for name in ("attn_implementation", "torch_dtype", "dtype", "trust_remote_code"):
            options.pop(name, None)
        return self.call(chosen, config, **options)

    def _tie(self, model: Instance, output: Instance, source: Instance) -> None:
        self.set_attribute(output, "weight", self.attribute(source, "weight"))
