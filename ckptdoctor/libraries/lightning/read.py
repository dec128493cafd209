"""What a Lightning checkpoint holds, as traits of its pickle."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from ckptdoctor.libraries.common import equivalents
from ckptdoctor.libraries.common.equivalents import Remainder
from ckptdoctor.libraries.lightning import LOAD, VERSION_KEY
from ckptdoctor.model.call import MeantFor
from ckptdoctor.model.facts import Global
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import CallNode, Dict, Name, Node, Pickle, class_of, fields, pairs

ARGUMENTS = "hyper_parameters"
# `weights_only` takes what a checkpoint of tensors and plain values imports from these.
TENSOR_MODULES = ("torch", "torch._utils", "torch.storage")
NO_OFFSET = -1


@dataclass(frozen=True)
class Checkpoint:
    keys: frozenset[str]
    version: str | None  # None: it is no text
    has_mapping_of_arguments: bool  # or none at all
    needs_its_types: bool  # Lightning couldn't use what `--plain` would make of it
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


def _is_of_an_object(name: Global) -> bool:
    return name.module not in TENSOR_MODULES and name != ("collections", "OrderedDict")


def _needs_its_types(top: dict[str, Node]) -> bool:
    """Whether a hyperparameter is an object, or the state of a callback lies under its class."""
    holder = top.get(ARGUMENTS)
    arguments = tuple(value for _, value in pairs(holder) or ()) or holder
    keys = tuple(key for key, _ in pairs(top.get("callbacks")) or ())
    for _, node in walk.walk((arguments, keys), lambda node: not equivalents.is_numpy_number(node)):
        if type(node) is Name and _is_of_an_object(node.path):
            return True
    return False


def pickle_traits(pickle: Pickle) -> Iterator[tuple[Hashable, int]]:
    top = fields(pickle.root)
    if VERSION_KEY not in top and "state_dict" not in top:
        return
    holds_objects = any(map(_is_of_an_object, pickle.names))
    version = top.get(VERSION_KEY)
    instantiator = fields(top.get(ARGUMENTS)).get("_instantiator")
    checkpoint = Checkpoint(
        frozenset(top),
        version if isinstance(version, str) else None,
        ARGUMENTS not in top or _may_be_mapping(top[ARGUMENTS]),
        holds_objects and _needs_its_types(top),
        instantiator if isinstance(instantiator, str) else None,
    )
    yield checkpoint, NO_OFFSET
    if VERSION_KEY in top:
        yield MeantFor(LOAD.name), NO_OFFSET
    for path, value in _entries(pickle.root) if holds_objects else ():
        remainder = equivalents.remainder(value)
        if remainder.names:
            yield Entry(path, remainder), NO_OFFSET
