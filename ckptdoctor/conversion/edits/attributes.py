"""Gives pickled modules the attributes that the target's classes need."""

import ast
from collections.abc import Iterable
from dataclasses import replace

from ckptdoctor.conversion.graph_editor import Edit, GraphEditor, in_turn, with_entries
from ckptdoctor.formats.object_table import module_attributes
from ckptdoctor.model.facts import Global
from ckptdoctor.model.fixes import IDENTITY_LAYER, SetAttribute
from ckptdoctor.pickles.nodes import (
    CallNode,
    Dict,
    List,
    Node,
    call,
    class_of,
    fields,
    name,
    named,
    pairs,
    sequence,
)
from ckptdoctor.pickles.walk import REGISTRIES

# How a transformer layer numbers its activation for the fast path.
_ACTIVATIONS = {"relu": 1, "gelu": 2}
_MODULE_DICTS = (*REGISTRIES, "_backward_hooks", "_forward_hooks", "_forward_pre_hooks")


def _derived(cls: Global, attribute: str, has: dict[str, Node]) -> dict[str, Node]:
    if attribute.startswith("_flat_weights"):
        layers = sequence(has.get("_all_weights")) or ()
        names = [str(weight) for layer in layers for weight in sequence(layer) or ()]
        weights = List([has.get(weight) for weight in names])
        return {"_flat_weights_names": List(list(names)), "_flat_weights": weights}
    parameters, activation = fields(has["_parameters"]), named(has.get("activation"))
    function = activation.name if activation and activation.package == "torch" else ""
    values = {
        "activation_relu_or_gelu": _ACTIVATIONS.get(function, 0),
        "_non_persistent_buffers_set": call("builtins.set", List([])),
        "_backend": call("torch.nn.backends.thnn._get_thnn_function_backend"),
        "_size": len(parameters),
        "_keys": Dict(in_turn((key, None) for key in parameters)),
        "name": cls.name,
    }
    return {attribute: values.get(attribute, call("collections.OrderedDict"))}  # else: hooks


def _value(literal: str) -> Node:
    if literal.startswith("<"):
        return name(f"torch.nn.functional.{literal[1:-1]}")
    return ast.literal_eval(literal)


def _with_identity(module: CallNode, attribute: str) -> CallNode:
    """What else the target's torch needs in the new layer is added when the result is judged."""
    has = fields(module.state)
    state = {key: call("collections.OrderedDict") for key in _MODULE_DICTS}
    state["training"] = has.get("training", False)
    identity = CallNode(name("torch.nn.modules.linear.Identity"), (), "new")
    identity.state = Dict(in_turn(state.items()))
    layers = has.get("_modules")
    if (entries := pairs(layers)) is None:
        return module
    has["_modules"] = with_entries(layers, [*entries, (attribute, identity)])
    return replace(module, state=Dict(in_turn(has.items())))


def adding(editor: GraphEditor, fixes: Iterable[SetAttribute]) -> Edit:
    by_class: dict[Global | None, list[SetAttribute]] = {}
    for fix in fixes:
        by_class.setdefault(fix.cls, []).append(fix)

    def edit(node: Node) -> Node:
        wanted = by_class.get(class_of(node)) if type(node) is CallNode else None
        if not wanted or type(node.state) is not Dict:
            return node
        has = module_attributes(node) or fields(node.state)
        added: dict[str, Node] = {}
        for fix in wanted:
            if fix.value == IDENTITY_LAYER:
                node = node if fix.attribute in has else _with_identity(node, fix.attribute)
            elif fix.value:
                added[fix.attribute] = _value(fix.value)
            elif "_parameters" in has:
                added |= _derived(fix.cls, fix.attribute, has)
        entries = in_turn((key, value) for key, value in added.items() if key not in has)
        return replace(node, state=Dict([*node.state.items, *entries])) if entries else node

    return edit


def ordering_layers(editor: GraphEditor, node: Node) -> Node:
    has = module_attributes(node) if type(node) is CallNode else None
    if not has or type(layers := has["_modules"]) is not Dict:
        return node
    ordered = replace(call("collections.OrderedDict"), items=layers.items)
    state = Dict([ordered if part is layers else part for part in node.state.items])
    return replace(node, state=state)
