"""Gives pickled modules the attributes that the target's classes need."""

import ast
from collections.abc import Iterable
from dataclasses import replace

from ckptdoctor.conversion.graph_editor import Edit, GraphEditor, in_turn
from ckptdoctor.formats.census import module_attributes
from ckptdoctor.model.facts import Global
from ckptdoctor.model.fixes import SetAttribute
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
    sequence,
)

# How a transformer layer numbers its activation for the fast path.
_ACTIVATIONS = {"relu": 1, "gelu": 2}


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


def adding(editor: GraphEditor, fixes: Iterable[SetAttribute]) -> Edit:
    by_class: dict[Global | None, list[SetAttribute]] = {}
    for fix in fixes:
        by_class.setdefault(fix.cls, []).append(fix)

    def edit(node: Node) -> Node:
        wanted = by_class.get(class_of(node)) if type(node) is CallNode else None
        has = wanted and module_attributes(node)
        if not wanted or not has:
            return node
        added: dict[str, Node] = {}
        for fix in wanted:
            if fix.value:
                added[fix.attribute] = _value(fix.value)
            else:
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
