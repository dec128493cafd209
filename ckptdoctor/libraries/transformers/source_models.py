"""The source of one release, with stand-ins for what reads files or asks about the machine."""

import re
from dataclasses import replace

from ckptdoctor.environments.constructors import standard
from ckptdoctor.environments.constructors.surroundings import Surroundings
from ckptdoctor.environments.constructors.torch_models import TorchModels
from ckptdoctor.environments.constructors.values import (
    ABSENT,
    UNKNOWN,
    Class,
    ClassMethod,
    Function,
    Instance,
    SourceModule,
    Undecided,
    Value,
    do_nothing,
    first_argument,
    is_instance,
    stand_in_class,
)
from ckptdoctor.libraries.transformers import source_fields
from ckptdoctor.libraries.transformers.source_fields import Field

MODELS = "transformers.models"
CONFIG_CLASSES = ("PretrainedConfig", "PreTrainedConfig")
# These give weights their first values, or prepare what loading doesn't need.
NOT_FOLLOWED = re.compile(
    r"(\w+\.)?(post_init|init_weights|_init_weights|_?reset_parameters)"
    r"|create_sinusoidal_embeddings|resolve_revision|resolve_trust_remote_code|lazy_load_kernel"
    r"|is_(?!torch_available)\w+_(available|enabled)|is_flash_attn_greater_or_equal\w*"
    r"|_?is_remote_url"
)
POSTPONED = "the arguments of a constructor that is not followed yet"
MIXINS = ("GenerationMixin", "PushToHubMixin", "PeftAdapterMixin")
OTHER_MODULES = re.compile(r"\.(?!(configuration|modeling)_(?!tf_|flax_)|auto_)\w+$")


def _refuse_backends(owner: Value, backends: Value) -> None:
    if backends not in ("torch", ["torch"]):
        raise Undecided(f"it needs other packages: {backends}")


class ModelSource(TorchModels):
    def __init__(self, surroundings: Surroundings, config: dict[str, Value]) -> None:
        super().__init__(surroundings, "transformers")
        self.config = config
        self.outside["dataclasses.field"] = lambda default=ABSENT, **named: Field(
            default, named.get("default_factory", ABSENT), named.get("init", True)
        )
        self.replaced: dict[str, Value] = {
            "logger": UNKNOWN,
            "is_torch_available": lambda: True,
            "is_torch_greater_or_equal": lambda least, **_: surroundings.order("torch", least) >= 0,
            "requires_backends": _refuse_backends,
            "auto_class_update": first_argument,
            "get_fusion_weight_transforms": lambda model: [],
            "__version__": UNKNOWN,
            "ModuleUtilsMixin.dtype": UNKNOWN,
            "ModuleUtilsMixin.device": UNKNOWN,
            "PreTrainedModel.__init__": self._start_model,
            "PreTrainedModel.is_custom_code": ClassMethod(do_nothing),
            "PreTrainedModel._from_config": ClassMethod(self._from_config),
            "_BaseAutoModelClass.from_config": ClassMethod(self._from_config),
            "PreTrainedModel._tie_or_clone_weights": self._tie,
            **{name: stand_in_class(name) for name in MIXINS},
        }
        for name in CONFIG_CLASSES:
            self.replaced[f"{name}.get_config_dict"] = ClassMethod(self._config_file)
            self.replaced[f"{name}.__getattribute__"] = self._setting
            self.replaced[f"{name}.__setattr__"] = self._set_setting

    def stand_in(self, name: str) -> Value:
        if name.endswith("._init_weight"):  # it fills a table of positions, and returns it
            return lambda *arguments: arguments[-1]
        return self.replaced.get(name, do_nothing if NOT_FOLLOWED.fullmatch(name) else ABSENT)

    def is_read(self, module: str) -> bool:
        return not OTHER_MODULES.search(module)

    def named(self, module: str, name: str) -> Value:
        """None if the module lacks it."""
        return self.attribute(self.module(f"transformers.{module}"), name, None)

    def _names_in(self, package: str) -> list[str]:
        found = self.find_module(package)
        return sorted(self.finder.names(found.folders[0])) if found and found.folders else []

    def modules_in(self, package: str, kind: str) -> list[str]:
        """Those for torch, of the kind `modeling` or `configuration`."""
        pattern = re.compile(rf"{kind}_(?!tf_|flax_)\w+\.py")
        return [f"{package}.{n[:-3]}" for n in self._names_in(package) if pattern.fullmatch(n)]

    def exported(self, name: str, *likely: str) -> Value:
        """A model or a config, or ABSENT. `XLMRobertaModel` is looked for in `xlm_roberta`."""
        start, packages = name.lower().replace("_", ""), list(likely)
        own = str(self.config.get("model_type")).replace("-", "_")
        for each in sorted(self._names_in(MODELS), key=len, reverse=True):
            if start.startswith(each.replace("_", "")) or each == own:
                packages.append(f"{MODELS}.{each}")
        for package in packages:
            kind = "configuration" if name.endswith("Config") else "modeling"
            for module in self.modules_in(package, kind):
                if (found := self.in_module(self.module(module), name)) is not ABSENT:
                    return found
        return ABSENT

    def in_module(self, module: SourceModule, name: str) -> Value:
        """The top module imports from hundreds of others, which are not all read."""
        if module.name not in (self.package, MODELS) or name in module.scope.pending:
            return super().in_module(module, name)
        found = module.scope.names.get(name) and self.in_scope(module.scope, name)
        if (found := found or self.exported(name)) is ABSENT:
            raise Undecided(f"{name} was not found")
        return found

    def config_class(self, model: Class) -> Value:
        """From 4.54 on, a model names it in the annotation of `config`."""
        for each in model.lineage:
            if (named := self.in_scope(each.scope, "config_class")) is not ABSENT:
                return named
            if annotation := source_fields.own_annotations(each).get("config"):
                return self.value_of(annotation, each.scope)
        return None

    def class_by_auto(self, auto: Class, config: Instance) -> Class | None:
        mapping = self.attribute(auto, "_model_mapping")
        if not self.call_method(mapping, "__contains__", config.cls):
            return None
        choose = self.named("models.auto.auto_factory", "_get_model_class")
        found: Class = self.call(choose, config, mapping)
        return found

    def enter(self, function: Function, arguments: list[Value], named: dict[str, Value]) -> Value:
        if "as_validated_field" in function.decorators:
            return replace(
                Field(*arguments, **named), validator=Function(function.node, function.scope)
            )
        return super().enter(function, arguments, named)

    def initialize(self, instance: Instance, /, *arguments: Value, **named: Value) -> None:
        if is_instance(instance, "WeightTransform"):  # there are thousands, and few are needed
            instance.entries[POSTPONED] = arguments, named
            return
        if is_instance(instance, "PreTrainedModel"):
            instance.attributes["config_class"] = self.config_class(instance.cls)
        self._complete_sub_configs(instance.cls)
        self._construct(instance, arguments, named)
        if strict := source_fields.strict_class(instance):
            source_fields.validate(self, instance, strict)

    def _construct(
        self, instance: Instance, arguments: tuple[Value, ...], named: dict[str, Value]
    ) -> None:
        has_constructor = self.member(instance.cls, "__init__") is not ABSENT
        if not has_constructor and source_fields.annotations(instance.cls):
            source_fields.initialize(self, instance, arguments, named)
        else:
            super().initialize(instance, *arguments, **named)

    def _complete_sub_configs(self, cls: Class) -> None:
        """`__init_subclass__` of a config does this."""
        specs = self.member(cls, "sub_configs_defaults")
        for name, spec in specs.items() if type(specs) is dict else ():
            if type(spec) is Class:
                specs[name] = self.call(self.named("configuration_utils", "SubConfigSpec"), spec)

    def _catch_up(self, instance: Instance) -> None:
        if postponed := instance.entries.pop(POSTPONED, None):
            self._construct(instance, *postponed)

    def own_attribute(self, instance: Instance, name: str) -> Value:
        self._catch_up(instance)
        found = super().own_attribute(instance, name)
        return found.default if type(found) is Field else found  # as `dataclass` leaves the class

    def set_own_attribute(self, instance: Instance, name: str, value: Value) -> None:
        self._catch_up(instance)
        super().set_own_attribute(instance, name, value)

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
