"""The plain form of an object of any class, from the way that pickle takes it apart."""

from ckptdoctor.conversion.graph_editor import in_turn
from ckptdoctor.libraries.common.plain_forms import NoPlainForm, PlainForm, becoming
from ckptdoctor.model.facts import Global
from ckptdoctor.pickles.nodes import (
    ABSENT,
    RECONSTRUCTOR,
    CallNode,
    Dict,
    List,
    Name,
    Node,
    call,
    fields,
    named,
    pairs,
)
from ckptdoctor.runtime import wording

# The attributes that say whether a yacs CfgNode may be changed. They hold no settings.
YACS_FLAGS = ("__immutable__", "__deprecated_keys__", "__renamed_keys__", "__new_allowed__")
# The dicts of these packages pickle a copy of their entries as their state.
SELF_COPYING = ("munch", "addict")
PYDANTIC_PARTS = ("__dict__", "__pydantic_extra__", "__pydantic_private__")
Attributes = list[tuple[Node, Node]]


def _attributes(node: CallNode, cls: Global) -> Attributes:
    state = node.state
    if state is ABSENT or state is None or state is node:
        return []
    if type(state) is tuple and len(state) == 2 and type(state[1]) is Dict:  # with slots
        if state[0] is None or type(state[0]) is Dict:
            return [*(pairs(state[0]) or ()), *(pairs(state[1]) or ())]
    if type(state) is tuple and node in state:
        raise NoPlainForm(f"this {cls} is made of itself")
    entries = pairs(state)
    if entries is None:
        raise NoPlainForm(f"this {cls} keeps its state in a form that only its class can read")
    parts = fields(state)
    if "__dict__" in parts and parts.keys() & {"__pydantic_fields_set__", "__fields_set__"}:
        names = (*PYDANTIC_PARTS, "__private_attribute_values__")
        return [entry for name in names for entry in pairs(parts.get(name)) or ()]
    return entries


def _is_same(one: Node, other: Node) -> bool:
    if type(one) in (int, float, str, bytes) and type(one) is type(other):
        return bool(one == other or (one != one and other != other))
    return one is other


def _refuse_attributes(cls: Global, attributes: Attributes, kind: str) -> None:
    if attributes:
        names = wording.some(key if isinstance(key, str) else "..." for key, _ in attributes)
        raise NoPlainForm(
            f"this {cls} has attributes that a {kind} can't keep: {names}", "--drop them"
        )


def _convert_dict(node: CallNode, cls: Global, items: list[Node]) -> PlainForm:
    """A subclass of dict. An attribute that repeats an entry, as in EasyDict, says nothing more."""
    if cls.package in SELF_COPYING:
        return becoming(Dict(items), cls, "dict")
    entries = fields(Dict(items))
    own = [
        (key, value)
        for key, value in _attributes(node, cls)
        if not isinstance(key, str)
        or not (key in YACS_FLAGS or _is_same(value, entries.get(key, ABSENT)))
    ]
    if [key for key, _ in own] == ["_metadata"]:  # as a state_dict has it
        ordered = call("collections.OrderedDict")
        ordered.items, ordered.state = items, Dict(in_turn(own))
        return becoming(ordered, cls, "collections.OrderedDict")
    _refuse_attributes(cls, own, "dict")
    return becoming(Dict(items), cls, "dict")


def _convert_builtin(node: CallNode, cls: Global) -> PlainForm:
    """Protocols 0 and 1 store a subclass with its value as the built-in type."""
    _, base, value = node.arguments
    if type(value) is Dict:
        return _convert_dict(node, cls, value.items)
    kind = builtin.name if (builtin := named(base)) else "plain value"
    _refuse_attributes(cls, _attributes(node, cls), kind)
    return becoming(value, cls, kind)


def _convert_arguments(node: CallNode, cls: Global) -> PlainForm:
    """Only a named tuple and an enum's member are known to be the same as their arguments."""
    if node.state is ABSENT and node.how == "new" and len(node.arguments) > 1:
        return becoming(node.arguments, cls, "tuple")
    if node.state is ABSENT and node.how == "call" and len(node.arguments) == 1:
        if cls.package != "builtins":
            return becoming(node.arguments[0], cls, "plain value")
    raise NoPlainForm(f"this {cls} is made from arguments that only its class can read")


def _is_class(node: CallNode, cls: Global) -> bool:
    """A file doesn't say whether it calls a class or a function, so the spelling must."""
    if node.how != "call" or named(node.callee) == RECONSTRUCTOR:
        return True
    return cls.name.rpartition(".")[2].lstrip("_")[:1].isupper()


def convert(node: CallNode, cls: Global) -> PlainForm:
    arguments = node.arguments
    if named(node.callee) == RECONSTRUCTOR and len(arguments) == 3:
        if arguments[2] is not None:
            return _convert_builtin(node, cls)
        arguments = ()
    if not _is_class(node, cls):
        raise NoPlainForm(f"no plain value is known to mean the same as the result of {cls}")
    if pairs(node.keywords) or (node.items is not None and node.appends is not None):
        raise NoPlainForm(f"this {cls} is made from parts that no plain value holds together")
    if node.items is not None:
        is_factory = len(arguments) == 1 and type(arguments[0]) is Name  # of a defaultdict
        if not arguments or is_factory or cls.package in SELF_COPYING:
            return _convert_dict(node, cls, node.items)
        raise NoPlainForm(f"this {cls} is made from arguments that a dict can't keep")
    if node.appends is not None:
        if arguments:
            raise NoPlainForm(f"this {cls} is made from arguments that a list can't keep")
        _refuse_attributes(cls, _attributes(node, cls), "list")
        return becoming(List(node.appends), cls, "list")
    if arguments:
        return _convert_arguments(node, cls)
    attributes = [entry for entry in _attributes(node, cls) if entry[0] not in YACS_FLAGS]
    return becoming(Dict(in_turn(attributes)), cls, 'dict, so that `x.name` is now `x["name"]`')
