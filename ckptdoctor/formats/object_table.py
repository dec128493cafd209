"""Lists a pickle's modules and other objects, so that they can be held against their source."""

import sys
from collections.abc import Iterator

from ckptdoctor.model.facts import OPAQUE, Global, Held, Literal, OwnMethod, SavedObject, SavedValue
from ckptdoctor.pickles.nodes import (
    GETATTR,
    CallNode,
    Dict,
    Node,
    Pickle,
    callee_of,
    class_of,
    fields,
)
from ckptdoctor.pickles.walk import REGISTRIES

DEEPEST = 60  # an object below this is listed, but not as a part of its holder
MEASURED = frozenset({"torch", "numpy", *sys.stdlib_module_names})


def module_attributes(call: CallNode) -> dict[str, Node] | None:
    """The attributes of a pickled `nn.Module`, parameters and submodules included."""
    state = call.state
    if type(state) is not Dict or not any(
        k == "_modules" for k in state.items[::2] if isinstance(k, str)
    ):
        return None
    attributes = fields(state)
    for registry in REGISTRIES:
        attributes |= fields(attributes.get(registry))
    return attributes if "_parameters" in attributes else None


def _is_simple(node: Node) -> bool:
    if type(node) is int:
        return abs(node) < 1 << 64
    if type(node) is float:
        return abs(node) <= sys.float_info.max
    return node is None or type(node) in (bool, str)


def _bound_method(node: Node) -> tuple[CallNode, str] | None:
    match node:
        case CallNode(arguments=(CallNode() as owner, str(name))) if callee_of(node) == GETATTR:
            return owner, str(name)
    return None


class _Table:
    def __init__(self) -> None:
        self.objects: list[SavedObject] = []
        self.indexes: dict[SavedObject, int] = {}
        self.by_node: dict[int, SavedValue] = {}

    def add(self, saved: SavedObject) -> Held:
        if saved not in self.indexes:
            self.indexes[saved] = len(self.objects)
            self.objects.append(saved)
        return Held(self.indexes[saved])

    def value(self, node: Node, holder: CallNode | None, depth: int) -> SavedValue:
        if _is_simple(node) or (type(node) is tuple and all(map(_is_simple, node))):
            return Literal(repr(node))
        if type(node) is not CallNode or depth > DEEPEST:
            return OPAQUE
        if method := _bound_method(node):
            return OwnMethod(method[1]) if method[0] is holder else OPAQUE
        if id(node) not in self.by_node:
            self.by_node[id(node)] = OPAQUE  # for what refers back to it
            self.by_node[id(node)] = self.part_of_model(node, depth)
        return self.by_node[id(node)]

    def part_of_model(self, node: CallNode, depth: int) -> SavedValue:
        cls, of_module = class_of(node), module_attributes(node)
        if cls is None or type(node.state) is not Dict:
            return OPAQUE
        if of_module is None and cls.package in MEASURED:
            return OPAQUE
        values = {}
        for name, value in (of_module or fields(node.state)).items():
            values[name] = self.value(value, node, depth + 1)
        if of_module is None:
            return self.add(SavedObject(cls, tuple(values.items()), is_in_model=True))
        layers = tuple(fields(of_module.get("_modules")))
        parameters = fields(of_module["_parameters"])
        weights = [name for name in parameters if parameters[name] is not None]
        for layer in layers:
            if isinstance(inner := values.get(layer), Held) and self.objects[inner.index].weights:
                weights.append(layer)
        return self.add(SavedObject(cls, tuple(values.items()), layers, tuple(weights), True))


def list_objects(pickle: Pickle) -> tuple[SavedObject, ...]:
    """Those of code that was not measured. Without torch, one stands for all of its class."""
    packages = {name.package for name in pickle.names}
    if packages <= MEASURED:
        return ()
    table = _Table()
    with_state = [call for call in pickle.calls if type(call.state) is Dict]
    if "torch" not in packages:
        with_state = list({class_of(call): call for call in with_state}.values())
    for call in with_state:
        if id(call) not in table.by_node and module_attributes(call):
            table.value(call, None, 0)
    for call in with_state:
        cls = class_of(call)
        if id(call) not in table.by_node and cls and cls.package not in MEASURED:
            table.add(SavedObject(cls, tuple((name, OPAQUE) for name in fields(call.state))))
    return tuple(table.objects)


def list_methods(pickle: Pickle) -> Iterator[tuple[Global, str]]:
    """The bound methods, such as hooks, with the class in which the load looks each one up."""
    for call in pickle.calls:
        if method := _bound_method(call):
            owner, name = method
            cls = class_of(owner)
            if cls and owner.how == "new" and name not in fields(owner.state):
                yield cls, name
