"""Tensors in the forms of other releases."""

import functools
from collections import defaultdict
from dataclasses import replace

from ckptdoctor.conversion.graph_editor import Edit, GraphEditor
from ckptdoctor.formats import elements, pickled_arrays
from ckptdoctor.formats.graph import (
    DENSE,
    FROM_CPU,
    FROM_NUMPY,
    SPARSE,
    TYPED,
    torch_function,
)
from ckptdoctor.model import dtypes
from ckptdoctor.pickles.nodes import CallNode, Dict, List, Node, call, name, named


def sparse_without_flag(editor: GraphEditor, node: Node) -> Node:
    match torch_function(node), getattr(node, "arguments", None):
        case "_rebuild_sparse_tensor", (
            CallNode(arguments=("torch.sparse_coo",)) as layout,
            (*data, _),
        ):
            if len(data) == 3:
                return replace(node, arguments=(layout, tuple(data)))
    return node


def _csr_through(function: str, editor: GraphEditor, node: Node) -> Node:
    if torch_function(node) in SPARSE and torch_function(node) != function:
        tensor = editor.graph.tensor(node)
        if tensor and tensor.layout == "sparse_csr":
            return replace(node, callee=name(f"torch._utils.{function}"))
    return node


csr_by_its_own_function = functools.partial(_csr_through, SPARSE[1])
csr_like_other_layouts = functools.partial(_csr_through, SPARSE[0])


def subclass_with_state(editor: GraphEditor, node: Node) -> Node:
    match getattr(node, "arguments", None):
        case (function, kind, arguments, None) if torch_function(node) in TYPED:
            return replace(node, arguments=(function, kind, arguments, Dict([])))
    return node


def subclass_first_form(editor: GraphEditor, node: Node) -> Node:
    if torch_function(node) != TYPED[1]:
        return node
    match node.arguments:
        case (function, kind, arguments, Dict() | None as state):
            if named(kind) != ("torch", "Tensor"):
                state = state or Dict([])
                return call(f"torch.tensor.{TYPED[0]}", function, kind, arguments, state)
    raise editor.refusal(node, "the target can't keep this tensor's attributes; --plain drops them")


def subclass_second_form(editor: GraphEditor, node: Node) -> Node:
    is_first = torch_function(node) == TYPED[0]
    return replace(node, callee=name(f"torch._tensor.{TYPED[1]}")) if is_first else node


def size_by_call(editor: GraphEditor, node: Node) -> Node:
    is_by_new = torch_function(node) == "Size" and node.how == "new"
    return replace(node, how="call") if is_by_new else node


def quantized_flat(editor: GraphEditor, node: Node) -> Node:
    match torch_function(node), getattr(node, "arguments", None):
        case "_rebuild_qtensor", (*view, (_, scale, zero_point), needs_grad, hooks):
            return replace(node, arguments=(*view, scale, zero_point, needs_grad, hooks))
    return node


def quantized_with_scheme(editor: GraphEditor, node: Node) -> Node:
    match torch_function(node), getattr(node, "arguments", None):
        case "_rebuild_qtensor", (*view, float(scale), int(zero_point), needs_grad, hooks):
            scheme = name("torch.per_tensor_affine"), scale, zero_point
            return replace(node, arguments=(*view, scheme, needs_grad, hooks))
    return node


def quantized_with_lists(editor: GraphEditor, node: Node) -> Node:
    match torch_function(node), getattr(node, "arguments", None):
        case "_rebuild_qtensor", (
            *view,
            (scheme, CallNode() as scales, zeros, axis),
            needs_grad,
            hooks,
        ):
            lists = []
            for tensor in map(editor.graph.tensor, (scales, zeros)):
                if tensor is None or tensor.dtype not in elements.LETTERS:
                    raise editor.refusal(node, "the scales of this quantized tensor can't be read")
                numbers = elements.decode(elements.in_order(tensor).read(), tensor.dtype)
                lists.append(List(list(numbers)))
            return replace(node, arguments=(*view, (scheme, *lists, axis), needs_grad, hooks))
    return node


def from_device(editor: GraphEditor, node: Node) -> Node:
    """XLA and the like store a copy on the CPU, in a dtype that holds every value."""
    if torch_function(node) not in (*FROM_NUMPY, FROM_CPU):
        return node
    wanted = editor.graph.tensor(node)
    stored = content = None
    if wanted and (array := pickled_arrays.array_of(wanted.parts[0])):
        stored, content = array.as_tensor(), array.content()
    elif wanted and (stored := editor.graph.tensor(wanted.parts[0])) and stored.storage:
        content = elements.content_of(stored.storage)
    if not (wanted and stored and content):
        raise editor.refusal(node, "this tensor's copy on the CPU can't be read")
    dtype = dtypes.named(wanted.dtype)
    if stored.dtype != wanted.dtype:
        content = elements.cast(content, dtypes.named(stored.dtype), dtype)
    editor.note(node, f"a tensor on {wanted.device} moves to the CPU")
    storage = editor.storage(content, dtype)
    return editor.dense(stored._replace(dtype=wanted.dtype), storage, node.arguments[3] is True)


def resolved_bits(editor: GraphEditor) -> Edit:
    """A lazily conjugated or negated tensor gets a storage that holds its values."""
    readings: dict[int, set[tuple[str, ...]]] = defaultdict(set)
    for tensor in filter(None, map(editor.graph.tensor, editor.graph.pickle.calls)):
        readings[id(tensor.storage)].add(tensor.bits)
    flipped: dict[int, Node] = {}

    def edit(node: Node) -> Node:
        if torch_function(node) != DENSE[1] or len(node.arguments) != 7:
            return node
        tensor = editor.graph.tensor(node)
        if tensor is None or tensor.storage is None or not tensor.bits:
            return replace(node, arguments=node.arguments[:6])
        storage, signs = tensor.storage, elements.sign_bytes(tensor)
        if signs is None or len(readings[id(storage)]) > 1:
            raise editor.refusal(node, "a conjugated view shares its memory, which needs torch 2")
        if id(storage) not in flipped:
            content = elements.content_of(storage)
            content = elements.with_signs_flipped(content, storage.dtype.size, sorted(signs))
            flipped[id(storage)] = editor.storage(content, storage.dtype, storage.device)
        return editor.dense(tensor, flipped[id(storage)], node.arguments[4] is True)

    return edit
