"""Gives the answers of `rehearsal.py` from the source of the release, where none can be made."""

import ast
import functools
from collections.abc import Mapping
from typing import Any

from ckptdoctor.environments.constructors.surroundings import Surroundings
from ckptdoctor.environments.constructors.values import (
    Class,
    Raised,
    Undecided,
    stand_in_class,
)
from ckptdoctor.libraries.common.source_loads import (
    FOLDER,
    Answer,
    FolderLoad,
    annotated,
    answer_from,
    error_text,
    returning,
)
from ckptdoctor.libraries.common.source_parameters import literal
from ckptdoctor.libraries.peft import CONFIG, source_weights
from ckptdoctor.model.syntax import dotted, parse

CONFIGS = "PEFT_TYPE_TO_CONFIG_MAPPING"
OLD_PREFIXES = {"LORA": "lora_", "ADALORA": "lora_", "IA3": "ia3_"}  # before classes named them


class Peft(FolderLoad):
    def __init__(self, surroundings: Surroundings, has_unlisted: bool) -> None:
        super().__init__(surroundings, "peft", has_unlisted)
        self.outside["transformers.utils.PushToHubMixin"] = stand_in_class("PushToHubMixin")
        self.replaced["PeftConfigMixin._get_peft_version"] = returning("")

    def _nodes(self, path: str) -> list[ast.AST]:
        tree = parse(self.folder.child(*path.split("/")).read() or b"")
        return list(ast.walk(tree)) if tree else []

    def _listed(self, module: str, table: str) -> dict[str, str]:
        """The names of the classes in a table that the source spells out, by kind."""
        for node in self._nodes(f"{module}.py"):
            match node:
                case ast.Assign([name], ast.Dict(keys, values)) | ast.AnnAssign(
                    name, _, ast.Dict(keys, values)
                ) if dotted(name) == table:
                    kinds = (
                        key and (dotted(key).rpartition(".")[2] or literal(key)) for key in keys
                    )
                    return dict(zip(map(str, kinds), map(dotted, values), strict=True))
        return {}

    def _registered(self, kind: str) -> tuple[Class, Any] | None:
        """Newer releases call `register_peft_method` in the package of each method."""
        if self.attribute(self.named("utils.peft_types", "PeftType"), kind, None) is None:
            return None
        packages = sorted(
            self.folder.child("tuners").names(), key=lambda each: each != kind.lower()
        )
        for package in packages:
            for node in self._nodes(f"tuners/{package}/__init__.py"):
                if isinstance(node, ast.Call) and dotted(node.func) == "register_peft_method":
                    given = {each.arg: each.value for each in node.keywords}
                    if "name" in given and literal(given["name"]) == kind.lower():
                        scope = self.module(f"peft.tuners.{package}").scope
                        config, model = (given[f"{each}_cls"] for each in ("config", "model"))
                        return self.value_of(config, scope), self.value_of(model, scope)
        raise Undecided(f"the classes of {kind} were not found")

    def named(self, module: str, name: str) -> Any:
        return self.attribute(self.module(f"peft.{module}"), name)

    def classes_of(self, kind: str) -> tuple[Class, Any] | None:
        """Those of the settings and of the model. None if the release lacks the kind."""
        configs = self._listed("mapping", CONFIGS)
        if not configs:
            return self._registered(kind)
        if kind not in configs:
            return None
        model = self._listed("peft_model", "PEFT_TYPE_TO_MODEL_MAPPING").get(kind)
        return self.named("mapping", configs[kind]), model and self.named("peft_model", model)

    def error_of(self, cls: Class, settings: Mapping[str, Any]) -> str | None:
        self.files, self.replaced[CONFIGS] = {CONFIG: settings}, {settings["peft_type"]: cls}
        try:
            self.call_method(cls, "from_pretrained", FOLDER)
        except Raised as error:
            return error_text(error)
        return None

    def takes_full_keys(self) -> bool | None:
        """Older releases put the adapter's name into each key; newer ones look the key up."""
        text = self.source_of("peft.utils.save_and_load").decode(errors="replace")
        if "_remap_adapter_state_dict_for_load" not in text:
            return False
        return b"checkpoint_key_to_model_key" in self.source_of("peft.tuners.tuners_utils")


def _read(settings: Mapping[str, Any], source: Peft) -> Answer:
    kind = settings["peft_type"]
    classes = source.classes_of(kind)
    if classes is None:
        return {"has_kind": False, "takes_full_keys": source.takes_full_keys()}
    cls, model = classes
    known = {name: value for name, value in settings.items() if name in annotated(cls)}
    prefix = model and source.attribute(model, "prefix", None)
    return {
        "has_kind": True,
        "unknown": [name for name in settings if name not in known],
        "error": source.error_of(cls, settings),
        "error_of_known": source.error_of(cls, known),
        "prefix": prefix if isinstance(prefix, str) else OLD_PREFIXES.get(kind),
        "takes_full_keys": source.takes_full_keys(),
    }


def read_settings(surroundings: Surroundings, request: Answer) -> Answer:
    make = functools.partial(Peft, surroundings)
    return answer_from(make, functools.partial(_read, request["settings"]))


def build_adapter(surroundings: Surroundings, request: Answer) -> Answer:
    folder = surroundings.package("peft")
    return source_weights.expected_shapes(folder, request["settings"], request["layers"])
