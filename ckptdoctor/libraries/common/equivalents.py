"""The values that have a form which `weights_only` accepts, and which code reads in the same way.

Settings such as a `Namespace` become an `OrderedDict` that has each entry as an attribute too, so
both `settings.rate` and `settings["rate"]` work. `weights_only` sets the attributes of an
`OrderedDict` in every release, because a state_dict has one.
"""

from collections import OrderedDict
from dataclasses import replace
from typing import NamedTuple

from ckptdoctor.formats import elements
from ckptdoctor.libraries.common import configs
from ckptdoctor.libraries.common.plain_forms import NoPlainForm, PlainForm
from ckptdoctor.model import dtypes
from ckptdoctor.model.facts import Global
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import (
    ABSENT,
    CallNode,
    Dict,
    Name,
    Node,
    call,
    callee_of,
    class_of,
    named,
    pairs,
)

NAMESPACES = (Global("argparse", "Namespace"), Global("types", "SimpleNamespace"))
# The key under which Lightning stores the class of the mapping that holds the hyperparameters.
# For any text in its place, it takes its own AttributeDict. Source: `_convert_loaded_hparams`.
HOLDER_CLASS_KEY = "hparams_type"
AS_ATTRIBUTES = "an OrderedDict that has each entry as an attribute too"


class Remainder(NamedTuple):
    """What a value still imports once its parts have their equivalents."""

    names: frozenset[Global]
    reason: str | None = None  # why one of the settings in it has no equivalent


def _is_attribute_dict(cls: Global | None) -> bool:
    return cls is not None and "lightning" in cls.package and cls.name == "AttributeDict"


def is_holder_class(node: Node) -> bool:
    cls = named(node)
    return cls == ("omegaconf.dictconfig", "DictConfig") or _is_attribute_dict(cls)


def is_numpy_number(node: Node) -> bool:
    callee = callee_of(node)
    if callee is None or callee.package != "numpy" or callee.name != "scalar":
        return False
    match node.arguments:
        case (CallNode(arguments=(str(code), *_)), _) if code in dtypes.BY_NUMPY:
            return dtypes.BY_NUMPY[code].name in elements.LETTERS
    return False


def _can_be_attribute(key: Node) -> bool:
    return isinstance(key, str) and not key.startswith("__") and not hasattr(OrderedDict, key)


def _with_attributes(entries: list[tuple[Node, Node]]) -> CallNode:
    items: list[Node] = []
    attributes: list[Node] = []
    for key, value in entries:
        items += (key, value)
        if _can_be_attribute(key):
            attributes += (key, value)
    state = Dict(attributes) if attributes else ABSENT
    return replace(call("collections.OrderedDict"), items=items, state=state)


def settings_form(node: Node) -> PlainForm | None:
    """Returns None for a value that is no settings object. Raises NoPlainForm."""
    cls = class_of(node) if type(node) is CallNode else None
    if cls is None:
        return None
    if configs.is_config(node):
        form = configs.convert(node, cls)
        if type(form.value) is not Dict:
            return form
        entries = pairs(form.value) or []
    elif cls in NAMESPACES and (node.state is ABSENT or type(node.state) is Dict):
        entries = pairs(node.state) or []
        for key, _ in entries:
            if not _can_be_attribute(key):
                spelled = walk.step_for(key).removeprefix(".")
                raise NoPlainForm(f"an OrderedDict can't have the attribute {spelled}")
    elif _is_attribute_dict(cls) and node.state is ABSENT:
        entries = pairs(node) or []
    else:
        return None
    return PlainForm(_with_attributes(entries), f"the {cls} becomes {AS_ATTRIBUTES}")


def remainder(value: Node) -> Remainder:
    names: set[Global | None] = set()
    reason = None
    pending = [value]
    seen: dict[int, Node] = {}
    while pending:
        node = pending.pop()
        if id(node) in seen or is_numpy_number(node):
            continue
        seen[id(node)] = node
        if type(node) is Name:
            names.add(node.path)
        try:
            form = settings_form(node)
        except NoPlainForm as error:
            names.add(class_of(node))
            reason = reason or error.why
            continue
        if form:
            pending.append(form.value)
        else:
            pending += [child for _, child in walk.children(node)]
    return Remainder(frozenset(filter(None, names)), reason)
