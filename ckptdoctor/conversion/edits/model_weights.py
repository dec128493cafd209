"""A pickled model becomes what its `state_dict()` would return, without its class."""

from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.conversion.graph_editor import Edit, GraphEditor, in_turn
from ckptdoctor.formats.graph import DENSE, PARAMETERS, TYPED, inner_call, torch_function
from ckptdoctor.formats.object_table import module_attributes
from ckptdoctor.model import limits
from ckptdoctor.model.facts import Global
from ckptdoctor.pickles.nodes import CallNode, Node, Set, call, class_of, fields, pairs, sequence
from ckptdoctor.runtime import wording

NamedNodes = list[tuple[str, Node]]
Scripted = dict[str, list[str]]  # by TorchScript class, the attributes in its state_dict
# The attributes that every module has, besides those whose names contain `hook`.
MODULE_ATTRIBUTES = (
    "training", "_backend", "_parameters", "_buffers", "_modules", "_non_persistent_buffers_set",
)  # fmt: skip


def detached(node: Node) -> Node:
    """The plain tensor inside a parameter or subclass, without `requires_grad`."""
    for _ in range(4):
        function = torch_function(node)
        if function is None or type(node.arguments) is not tuple:
            break
        if function in PARAMETERS:
            is_early = type(node.state) is tuple and len(node.state) == 5
            node = node.state[0] if is_early else next(iter(node.arguments), None)
        elif function in TYPED and (inner := inner_call(node)):
            node = inner
        elif function in DENSE[1:3] and node.arguments[4:5] == (True,):
            return replace(node, arguments=(*node.arguments[:4], False, *node.arguments[5:]))
    return node


def _members(node: Node) -> list[Node]:
    if type(node) is CallNode and type(node.arguments) is tuple and node.arguments:
        return sequence(node.arguments[0]) or []
    return node.items if type(node) is Set else []


def _parts(
    editor: GraphEditor, node: Node, scripted: Scripted
) -> tuple[NamedNodes, NamedNodes] | None:
    """A module's own weights and its submodules."""
    cls = class_of(node) if type(node) is CallNode else None
    if cls and cls.package == "__torch__":
        if str(cls) not in scripted or not (state := fields(node.state)):
            raise editor.refusal(node, f"{cls} packs its weights in a form of its own")
        weights = [(key, state.get(key)) for key in scripted[str(cls)]]
        inner = ((key, value) for key, value in state.items() if type(value) is CallNode)
        return weights, [(k, v) for k, v in inner if str(class_of(v)).startswith("__torch__")]
    if cls and cls.package == "torch" and "quantized" in cls.module:
        raise editor.refusal(node, f"{cls} makes its state_dict with code of its own")
    attributes = module_attributes(node) if cls else None
    if attributes is None:
        return None
    transient = _members(attributes.get("_non_persistent_buffers_set"))
    weights = list(fields(attributes["_parameters"]).items())
    for key, buffer in fields(attributes.get("_buffers")).items():
        if key not in transient:
            weights.append((key, buffer))
    return weights, list(fields(attributes["_modules"]).items())


def _note_omissions(editor: GraphEditor, module: Node, noted: set[Global]) -> None:
    """Lists the code that may add to a real state_dict, which is not run. It does so once a class.

    None of torch's own classes defines `get_extra_state`.
    """
    cls = class_of(module) if type(module) is CallNode else None
    if cls is None or not module_attributes(module):
        return
    attributes = fields(module.state)
    if pairs(attributes.get("_state_dict_hooks")) or pairs(attributes.get("_state_dict_pre_hooks")):
        editor.note(module, "its state_dict hooks are not run, and may add or rename keys")
    if cls.package == "torch" or cls in noted:
        return
    noted.add(cls)
    own = [name for name in attributes if name not in MODULE_ATTRIBUTES and "hook" not in name]
    what = f"if {cls} defines get_extra_state(), its _extra_state is left out"
    editor.note(module, f"{what}, along with {wording.some(own)}" if own else what)


def _weights(editor: GraphEditor, model: Node, scripted: Scripted) -> Iterator[tuple[str, Node]]:
    pending, count = [("", model, 0)], 0
    noted: set[Global] = set()
    while pending:
        prefix, module, depth = pending.pop()
        weights, children = _parts(editor, module, scripted) or ([], [])
        _note_omissions(editor, module, noted)
        count += 1 + len(weights)
        limits.STATE_DICT.check(count)
        limits.KEY_DEPTH.check(depth)
        yield from ((prefix + key, detached(value)) for key, value in weights if value is not None)
        pending += [(f"{prefix}{key}.", child, depth + 1) for key, child in reversed(children)]


def replacing_modules(editor: GraphEditor, scripted: Scripted) -> Edit:
    def edit(node: Node) -> Node:
        if _parts(editor, node, scripted) is None:
            return node
        items = in_turn(_weights(editor, node, scripted))
        count = len(items) // 2
        editor.note(node, f"the {class_of(node)} becomes its state_dict, of {count:,} tensors")
        return replace(call("collections.OrderedDict"), items=items)

    return edit
