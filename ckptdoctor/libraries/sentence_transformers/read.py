"""`modules.json`, the settings and weights of each module, and the model's own settings."""

import json
import os
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ckptdoctor.formats import layouts, small_files
from ckptdoctor.formats.graph import Reading
from ckptdoctor.formats.small_files import Flaws
from ckptdoctor.libraries import transformers
from ckptdoctor.libraries.common import components, json_fields
from ckptdoctor.libraries.common.json_fields import ANY, LIST, OBJECT, TEXT, Field
from ckptdoctor.libraries.common.weights import Weights, read_weights
from ckptdoctor.libraries.sentence_transformers import CONFIG, LAYOUT, LIBRARY, LOADER, MODULES
from ckptdoctor.model import tree
from ckptdoctor.model.facts import Facts, Part
from ckptdoctor.model.library_records import (
    Flaw,
    JsonStrictness,
    LibraryRecord,
    TrialLoad,
    WrongField,
)
from ckptdoctor.model.limits import Limit

PACKAGE, TRANSFORMER, USUAL_CLASS = "sentence_transformers", "Transformer", "SentenceTransformer"
FLAT_WEIGHTS, PICKLED_WEIGHTS = "model.safetensors", "pytorch_model.bin"
_FAMILIES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
# The modules that are checked, and the names under which each looks for its settings.
SETTINGS_FILES = {
    TRANSFORMER: tuple(f"sentence_{family}_config.json" for family in _FAMILIES),
    "Dense": ("config.json",),
    "Dropout": ("config.json",),
    "LayerNorm": ("config.json",),
    "Normalize": ("config.json",),
    "Pooling": ("config.json",),
    "WeightedLayerPooling": ("config.json",),
}
WITH_WEIGHTS = ("Dense", "LayerNorm", "WeightedLayerPooling")
MAY_LACK_SETTINGS = (TRANSFORMER, "Dropout", "Normalize")
MOST_MODULES = Limit("modules of a sentence-transformers model", 100)
_NAME = Field(TEXT, is_essential=True)
_ENTRY = Field(
    OBJECT,
    is_essential=True,
    keys={"name": Field(ANY), "path": _NAME, "type": _NAME},
    required=("name", "path", "type"),
)
_MODULES = Field(LIST, is_essential=True, items=(_ENTRY,), fewest_items=1)


class Module(NamedTuple):
    """An entry of `modules.json`."""

    position: int
    type: str
    path: str  # empty for the model's own folder
    names: tuple[str, ...] | None = None  # in its folder; None if there is none
    settings_name: str | None = None
    settings: str | None = "{}"  # as JSON, so that the record can be hashed; None if damaged
    weights: tuple[Weights, ...] = ()  # in each format; current releases read the first
    model: Part | None = None  # of a Transformer
    model_type: str | None = None
    is_outside: bool = False

    @property
    def kind(self) -> str:
        """The name of its class, if that belongs to the library."""
        return self.type.rpartition(".")[2] if self.type.startswith(f"{PACKAGE}.") else ""

    def member(self, name: str) -> str:
        return posixpath.join(self.path, name)


@dataclass(frozen=True)
class StackRecord(LibraryRecord):
    modules: tuple[Module, ...] = ()
    config: str | None = None  # as JSON; None if it is absent or damaged
    model_class: str = USUAL_CLASS
    names: tuple[str, ...] = ()
    inner_loaders: tuple[str, ...] = ()  # of the other libraries that read the same folder
    # These don't matter to a call that reads only the transformer.
    module_flaws: tuple[Flaw, ...] = ()
    module_fields: tuple[WrongField, ...] = ()

    def saved_by(self) -> tuple[tuple[str, str], ...]:
        return json_fields.stated_version(
            self.config, LOADER, "__version__", "sentence_transformers"
        )

    def all_flaws(self) -> tuple[Flaw, ...]:
        return self.module_flaws

    def is_read_by(self, loader: str) -> bool:
        return loader in (LOADER, *self.inner_loaders) or components.is_loader_of_files(loader)

    def loaded_weight_files(self) -> tuple[str, ...]:
        return tuple(
            name for each in self.modules if each.weights for name in each.weights[0].files
        )


def readings_of_folder(facts: Facts) -> Iterator[tuple[Part, str]]:
    """Each library's reading of the same folder, with its loader. The outermost comes first."""
    for part in facts.parts:
        if part.member == "" and part.facts.record:
            yield part, part.facts.record.native_loader() or ""
            yield from readings_of_folder(part.facts)


def _settings(folder: str, member: str, flaws: Flaws) -> dict[str, Any] | None:
    with flaws.noting(member):
        settings = small_files.json_object(os.path.join(folder, member))
        components.check_counts(settings)
        return settings
    return None


def _with_settings(folder: str, module: Module, flaws: Flaws) -> Module:
    present = [name for name in SETTINGS_FILES[module.kind] if name in (module.names or ())]
    if not present and module.kind in MAY_LACK_SETTINGS:
        return module
    name = (*present, *SETTINGS_FILES[module.kind])[0]
    settings = _settings(folder, module.member(name), flaws)
    text = None if settings is None else json.dumps(settings)
    return module._replace(settings_name=name, settings=text)


def _with_weights(folder: str, module: Module, parts: list[Part]) -> Module:
    present = [name for name in (FLAT_WEIGHTS, PICKLED_WEIGHTS) if name in (module.names or ())]
    members = [module.member(name) for name in present or [FLAT_WEIGHTS]]
    weights = [read_weights(folder, member, parts, MODULES) for member in members]
    return module._replace(weights=tuple(weights))


def _with_model(folder: str, module: Module, parts: list[Part], inner: list[Part]) -> Module:
    """`inner` holds the readings of the model's own folder."""
    names = module.names or ()
    if transformers.CONFIG not in names or not any(name in names for name in transformers.WEIGHTS):
        return module
    if module.path:
        inner = list(filter(None, [components.read_component(folder, module.path)]))
        parts += inner
    config = _settings(folder, module.member(transformers.CONFIG), Flaws()) or {}
    model_type = config.get("model_type")
    for part in inner:
        if part.facts.record and part.facts.record.native_loader() == transformers.LOADER:
            return module._replace(model=part, model_type=str(model_type))
    return module


def _module(
    folder: str, module: Module, flaws: Flaws, parts: list[Part], inner: list[Part]
) -> Module:
    steps = module.path.replace("\\", "/").split("/")
    if ".." in steps or "\0" in module.path or ":" in module.path or module.path[:1] in ("/", "\\"):
        return module._replace(is_outside=True)
    module = module._replace(path="/".join(step for step in steps if step not in ("", ".")))
    if os.path.isdir(path := os.path.join(folder, module.path)):
        module = module._replace(names=tuple(tree.names_in(path)))
    if module.kind in SETTINGS_FILES:
        module = _with_settings(folder, module, flaws)
    if module.kind in WITH_WEIGHTS and module.names is not None:
        module = _with_weights(folder, module, parts)
        flaws += module.weights[0].flaws
    return _with_model(folder, module, parts, inner) if module.kind == TRANSFORMER else module


def _entries(folder: str, flaws: Flaws) -> list[Module]:
    with flaws.noting(MODULES):
        path, reader = os.path.join(folder, MODULES), JsonStrictness(LIBRARY.name, (0,))
        entries = json_fields.read(path, _MODULES, reader)
        MOST_MODULES.check(len(entries))
        return [Module(n, entry["type"], entry["path"]) for n, entry in enumerate(entries)]
    return []


def _trial(modules: list[Module], model_class: str) -> TrialLoad | None:
    """None where the load would import a name that was not checked, or leave the folder."""
    for module in modules:
        activation = json.loads(module.settings or "{}").get("activation_function", "torch.nn.")
        if module.kind not in SETTINGS_FILES or module.is_outside:
            return None
        if not str(activation).startswith("torch.nn."):
            return None
    if model_class != USUAL_CLASS:
        return None
    return TrialLoad((f"{PACKAGE}.{USUAL_CLASS}",), (("device", "cpu"),), needs=LIBRARY.name)


def read(folder: str) -> Reading:
    names, flaws = tuple(tree.names_in(folder)), Flaws()
    parts = list(filter(None, [layouts.read_inner(folder, outer=LAYOUT)]))
    readings = list(readings_of_folder(Facts("", 0, parts=tuple(parts))))
    inner = [part for part, _ in readings]
    entries = _entries(folder, flaws) if MODULES in names else []
    modules = [_module(folder, entry, flaws, parts, inner) for entry in entries]
    config = _settings(folder, CONFIG, flaws) if CONFIG in names else None
    model_class = str((config or {}).get("model_type", USUAL_CLASS))
    record = StackRecord(
        "sentence-transformers model",
        LOADER,
        module_flaws=tuple(flaws),
        module_fields=flaws.wrong_fields,
        trial=_trial(modules, model_class),
        modules=tuple(modules),
        config=None if config is None else json.dumps(config),
        model_class=model_class,
        names=names,
        inner_loaders=tuple(loader for _, loader in readings),
    )
    return small_files.reading(folder, record, tuple(parts))
