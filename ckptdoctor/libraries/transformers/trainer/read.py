"""A Trainer's checkpoint. Its record stands for the model or adapter unless Trainer is the call."""

import json
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from ckptdoctor.formats import detect, layouts, small_files
from ckptdoctor.formats.graph import Graph, Reading
from ckptdoctor.formats.small_files import Flaws
from ckptdoctor.libraries import peft, transformers
from ckptdoctor.libraries.common import json_fields
from ckptdoctor.libraries.common.json_fields import INTEGER, LIST, NULL, OBJECT, Field, usually
from ckptdoctor.libraries.common.weights import Weights, read_weights
from ckptdoctor.libraries.transformers.trainer import (
    ARGUMENTS,
    LAYOUT,
    LOADER,
    OPTIMIZER,
    RANDOM_STATE,
    SCALER,
    SCHEDULER,
    STATE,
)
from ckptdoctor.model import tree
from ckptdoctor.model.facts import Part
from ckptdoctor.model.library_records import Flaw, JsonStrictness, LibraryRecord, WrongField
from ckptdoctor.model.source import File
from ckptdoctor.pickles.nodes import Node, fields, pairs, sequence

READER = JsonStrictness("transformers", refuses_from=(4,))
STATE_FIELDS = Field(
    OBJECT,
    is_essential=True,
    required=("global_step",),
    keys={
        "global_step": usually(INTEGER),
        "train_batch_size": usually(INTEGER | NULL),
        "log_history": usually(LIST | NULL),
        "best_metric": usually(json_fields.NUMBER | NULL),
        "stateful_callbacks": usually(OBJECT | NULL),
        **dict.fromkeys(("logging_steps", "save_steps"), usually(json_fields.NUMBER)),
    },
)
INTERVALS = ("logging_steps", "eval_steps", "save_steps")
# In the order in which Trainer looks for them, which is not that of `from_pretrained`.
WEIGHTS = (*transformers.WEIGHTS[::2], *peft.WEIGHTS, *transformers.WEIGHTS[1::2])
ENGINES = {
    "DeepSpeed": re.compile(r"global_step\d+|zero_to_fp32\.py"),
    "FSDP": re.compile(r"pytorch_model_fsdp.*|optimizer\.bin|rank\d+-of-\d+-optimizer\.pt"),
    "SageMaker": re.compile(r"user_content\.pt|optimizer\.pt_.*"),
}
_ADAM_STATE = {"step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq"}


class Optimizer(NamedTuple):
    # By group and parameter, the shape of Adam's first moment; None where there is none.
    groups: tuple[tuple[tuple[int, ...] | None, ...], ...]
    is_torch_adam: bool  # as opposed to the AdamW that transformers once had
    is_split_by_decay: bool  # as Trainer's own: two groups, the last without weight decay


@dataclass(frozen=True)
class CheckpointRecord(LibraryRecord):
    inner: LibraryRecord | None = None
    names: frozenset[str] = frozenset()
    state: str | None = None  # as JSON, without the log; None if it is absent or faulty
    config: str | None = None  # the model's, likewise
    resume_flaws: tuple[Flaw, ...] = ()  # these matter to Trainer alone
    resume_fields: tuple[WrongField, ...] = ()
    weights: Weights | None = None
    adapter_folders: tuple[str, ...] = ()
    saved_keys: tuple[tuple[str, frozenset[str]], ...] = ()  # of each file that holds a state
    optimizer: Optimizer | None = None
    from_arguments: tuple[tuple[str, int], ...] = ()  # fields of the state that the arguments give
    engine: str | None = None

    names_files_beside_it = True

    def is_read_by(self, loader: str) -> bool:
        return loader == LOADER or self.inner is not None  # which then answers for itself

    def all_flaws(self) -> tuple[Flaw, ...]:
        return self.inner.all_flaws() if self.inner else self.resume_flaws

    def loaded_weight_files(self) -> tuple[str, ...]:
        if self.inner:
            return self.inner.loaded_weight_files()
        return self.weights.files if self.weights else ()

    def state_files(self) -> tuple[str, ...]:
        return tuple(filter(_is_state, sorted(self.names)))


def _is_state(name: str) -> bool:
    return name in (OPTIMIZER, SCHEDULER, SCALER) or bool(RANDOM_STATE.fullmatch(name))


def _moment_shape(graph: Graph, state: Node) -> tuple[int, ...] | None:
    values = fields(state)
    tensor = graph.tensor(values.get("exp_avg")) if values.keys() <= _ADAM_STATE else None
    return tensor.shape if tensor else None


def _optimizer(graph: Graph) -> Optimizer | None:
    content = fields(graph.pickle.root)
    groups = [fields(group) for group in sequence(content.get("param_groups")) or ()]
    if not groups:
        return None
    states = {key: state for key, state in pairs(content.get("state")) or () if type(key) is int}
    shapes = []
    for group in groups:
        numbers = [number for number in sequence(group.get("params")) or () if type(number) is int]
        shapes.append(tuple(_moment_shape(graph, states.get(number)) for number in numbers))
    is_split = len(groups) == 2 and groups[1].get("weight_decay") == 0
    return Optimizer(tuple(shapes), "amsgrad" in groups[0], is_split)


def saved_arguments(folder: str) -> dict[str, Node]:
    path = os.path.join(folder, ARGUMENTS)
    if not os.path.isfile(path):
        return {}
    with File.open(path) as file:
        graph = detect.read(file).graph
        return fields(getattr(graph.pickle.root, "state", None)) if graph else {}


def _from_arguments(folder: str) -> dict[str, int]:
    """Newer releases copy these from the training arguments into the state."""
    values = saved_arguments(folder)
    numbers = {name: value for name, value in values.items() if type(value) is int}
    found = {name: numbers[name] for name in INTERVALS if name in numbers}
    size = numbers.get("per_gpu_train_batch_size") or numbers.get("per_device_train_batch_size")
    if size and "_n_gpu" in numbers:
        found["train_batch_size"] = size * max(1, numbers["_n_gpu"])
    return found


def _state(folder: str, flaws: Flaws) -> str | None:
    with flaws.noting(STATE):
        state = json_fields.read(os.path.join(folder, STATE), STATE_FIELDS, READER)
        return json.dumps({name: value for name, value in state.items() if name != "log_history"})
    return None


def _config(folder: str) -> str | None:
    with Flaws().noting(transformers.CONFIG):  # the model's own reader reports its faults
        return json.dumps(small_files.json_object(os.path.join(folder, transformers.CONFIG)))
    return None


def _engine(names: Collection[str]) -> str | None:
    for engine, pattern in ENGINES.items():
        if any(map(pattern.fullmatch, names)):
            return engine
    return None


def _adapter_folders(folder: str, names: Collection[str]) -> list[Part]:
    """PEFT saves each adapter that isn't called `default` in a folder of its name."""
    found = []
    for name in sorted(names):
        path = os.path.join(folder, name)
        is_adapter = any(os.path.isfile(os.path.join(path, each)) for each in peft.WEIGHTS)
        if is_adapter and not os.path.islink(path) and not name.startswith("checkpoint-"):
            found.append(Part(name, peft.LAYOUT.read(path).facts))
    return found


def read(folder: str) -> Reading:
    names, flaws = tree.names_in(folder), Flaws()
    inner = layouts.read_inner(folder, outer=LAYOUT)
    adapters = _adapter_folders(folder, names)
    parts = [inner, *adapters] if inner else [*adapters]
    present = [name for name in WEIGHTS if name in names]
    weights = read_weights(folder, present[0], parts, "Trainer") if present else None
    saved_keys, optimizer = {}, None
    for name in sorted(names):
        if _is_state(name):
            with flaws.noting(name):
                small_files.require(os.path.join(folder, name))
                with File.open(os.path.join(folder, name)) as file:
                    reading = detect.read(file)
                    parts.append(Part(name, reading.facts))
                    if reading.graph and not reading.facts.damage:
                        saved_keys[name] = frozenset(fields(reading.graph.pickle.root))
                        optimizer = _optimizer(reading.graph) if name == OPTIMIZER else optimizer
    state = _state(folder, flaws) if STATE in names else None
    held = inner.facts.record if inner and isinstance(inner.facts.record, LibraryRecord) else None
    record = CheckpointRecord(
        held.label if held else "Trainer checkpoint",
        held.loader if held else LOADER,
        trial=held.trial if held else None,
        inner=held,
        names=frozenset(names),
        state=state,
        config=_config(folder),
        resume_flaws=tuple(flaws),
        resume_fields=flaws.wrong_fields,
        weights=weights,
        adapter_folders=tuple(part.member or "" for part in adapters),
        saved_keys=tuple(saved_keys.items()),
        optimizer=optimizer,
        from_arguments=tuple(_from_arguments(folder).items()),
        engine=_engine(names),
    )
    return small_files.reading(folder, record, tuple(parts))
