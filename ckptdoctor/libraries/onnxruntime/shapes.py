"""Follows shapes through products and elementwise operators, to see weights that don't fit."""

import itertools
import math

from ckptdoctor.libraries.onnxruntime.protobuf import Message

_KEEPING = """
    Abs BatchNormalization Cast Clip Dropout Elu Erf Exp Gelu HardSigmoid HardSwish Identity
    LayerNormalization LeakyRelu Log LogSoftmax Mish Neg Relu Sigmoid Softmax Sqrt Tanh
"""
_BROADCASTING = "Add Div Equal Greater Less Max Min Mul Pow Sub Sum Where"
KEEPING, BROADCASTING = frozenset(_KEEPING.split()), frozenset(_BROADCASTING.split())
WITHOUT_SETTINGS = KEEPING | BROADCASTING | {"Conv", "Gemm", "MatMul"}
INDEX_TYPES, MOST_AXES = (6, 7), 8  # int32 and int64
Shape = list[int | None]  # None for a size that is not fixed


class _Conflict(Exception):
    pass


def _declared(value: Message) -> Shape | None:
    shape = value.get("type", {}).get("tensor_type", {}).get("shape")
    return None if shape is None else [each.get("dim_value") for each in shape.get("dim", ())]


def _broadcast(shapes: list[Shape]) -> Shape:
    result: Shape = []
    for sizes in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        fixed = set(sizes) - {1, None}
        if len(fixed) > 1:
            raise _Conflict
        result.append(fixed.pop() if fixed else None if None in sizes else 1)
    return result[::-1]


def _product(left: Shape, right: Shape) -> Shape:
    if len({left[-1], right[-2]} - {None}) > 1:
        raise _Conflict
    return [*_broadcast([left[:-2], right[:-2]]), left[-2], right[-1]]


def _result(node: Message, given: list[Shape | None]) -> Shape | None:
    name, known = node.get("op_type"), [shape for shape in given if shape is not None]
    if name in KEEPING and given:
        return given[0]
    if len(known) != len(given):
        return None
    if name in BROADCASTING:
        return _broadcast(known)
    if name == "MatMul" and len(known) == 2 and min(map(len, known)) > 1:
        return _product(*known)
    if name == "Gemm" and len(known) > 1:
        left, right = known[:2]
        if len(left) != 2 or len(right) != 2:
            raise _Conflict
        flags = {each.get("name") for each in node.get("attribute", ()) if each.get("i")}
        return _product(
            left[::-1] if "transA" in flags else left, right[::-1] if "transB" in flags else right
        )
    return None


def _external_setting(graph: Message) -> str | None:
    """onnxruntime reads some inputs to infer shapes, and some releases refuse external ones."""
    small = {
        each.get("name")
        for each in graph.get("initializer", ())
        if "external" in each and len(each.get("dims", ())) < 2
        if each.get("data_type") in INDEX_TYPES or math.prod(each.get("dims", ())) <= MOST_AXES
    }
    for node in graph.get("node", ()):
        if node.get("op_type") not in WITHOUT_SETTINGS and small.intersection(
            node.get("input", ())
        ):
            return f"a {node.get('op_type')} may take a shape from external data"
    return None


def conflict_in(graph: Message) -> str | None:
    """A reason for doubt, if there is one. Subgraphs are not looked into."""
    shapes = {each.get("name"): each.get("dims", []) for each in graph.get("initializer", ())}
    shapes |= {each.get("name"): _declared(each) for each in graph.get("input", ())}
    for node in graph.get("node", ()):
        if node.get("output") and not node.get("domain"):
            given = [shapes.get(name) for name in node.get("input", ())]
            try:
                shapes[node["output"][0]] = _result(node, given)
            except _Conflict:
                return f"the shapes that a {node['op_type']} gets don't fit together"
    return _external_setting(graph)
