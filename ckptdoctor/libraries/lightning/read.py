"""What a Lightning checkpoint holds, as traits of its pickle."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from ckptdoctor.libraries.common import equivalents
from ckptdoctor.libraries.common.equivalents import Remainder
from ckptdoctor.libraries.lightning import LOAD, VERSION_KEY
from ckptdoctor.model.call import MeantFor
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import CallNode, Dict, Node, Pickle, class_of, fields, pairs

ARGUMENTS = "hyper_parameters"
# `weights_only` takes what a checkpoint of tensors and plain values imports from these.
TENSOR_MODULES = ("torch", "torch._utils", "torch.storage")
NO_OFFSET = -1


@dataclass(frozen=True)
class Checkpoint:
    keys: frozenset[str]
    version: str | None  # None: it is no text
    has_mapping_of_arguments: bool  # or none at all
    instantiator: str | None  # the function with which LightningCLI had the model built


@dataclass(frozen=True)
class Entry:
    """A hyperparameter or another part of the checkpoint, and what it needs to be unpickled."""

    key_path: str
    remainder: Remainder


def _may_be_mapping(node: Node) -> bool:
    if type(node) is CallNode:
        return class_of(node) not in equivalents.NAMESPACES
    return type(node) is Dict


def _entries(root: Node) -> Iterator[tuple[str, Node]]:
    """A hyperparameter stands for itself where it is an argument of its own."""
    are_keywords = fields(root).get("hparams_name") in (None, "kwargs")
    for key, value in pairs(root) or ():
        path = walk.step_for(key).removeprefix(".")
        if key == equivalents.HOLDER_CLASS_KEY and equivalents.is_holder_class(value):
            continue
        if key == ARGUMENTS and type(value) is Dict and are_keywords:
            for inner, argument in pairs(value) or ():
                yield path + walk.step_for(inner), (inner, argument)
        else:
            yield path, (key, value)


def _holds_objects(pickle: Pickle) -> bool:
    names = pickle.names.keys() - {("collections", "OrderedDict")}
    return any(name.module not in TENSOR_MODULES for name in names)


def pickle_traits(pickle: Pickle) -> Iterator[tuple[Hashable, int]]:
    top = fields(pickle.root)
    if VERSION_KEY not in top and "state_dict" not in top:
        return
    version = top.get(VERSION_KEY)
    instantiator = fields(top.get(ARGUMENTS)).get("_instantiator")
    checkpoint = Checkpoint(
        frozenset(top),
        version if isinstance(version, str) else None,
        ARGUMENTS not in top or _may_be_mapping(top[ARGUMENTS]),
        instantiator if isinstance(instantiator, str) else None,
    )
    yield checkpoint, NO_OFFSET
    if VERSION_KEY in top:
        yield MeantFor(LOAD.name), NO_OFFSET
    for path, value in _entries(pickle.root) if _holds_objects(pickle) else ():
        remainder = equivalents.remainder(value)
        if remainder.names:
            yield Entry(path, remainder), NO_OFFSET
