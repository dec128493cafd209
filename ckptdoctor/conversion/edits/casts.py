"""Changes the dtype of tensors. Tensors that shared a storage share the new one."""

from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.conversion.edits.tensors import from_device
from ckptdoctor.conversion.graph_editor import GraphEditor
from ckptdoctor.formats import elements
from ckptdoctor.formats.graph import (
    DENSE,
    FROM_CPU,
    FROM_NUMPY,
    PARAMETERS,
    TYPED,
    Graph,
    Tensor,
    inner_call,
    torch_function,
)
from ckptdoctor.model import dtypes
from ckptdoctor.pickles.nodes import CallNode, Node, name, sequence


def _structural_parts(graph: Graph, node: CallNode) -> Iterator[Node]:
    """Yields the indices, sizes and scales of a tensor, whose dtypes torch prescribes."""
    node = inner_call(node) or node
    tensor = graph.tensor(node)
    if tensor is None:
        return
    if tensor.layout == "nested":
        yield from tensor.parts[1:]
    elif tensor.layout != "strided":
        yield from tensor.parts[:-1]
    elif torch_function(node) == "_rebuild_qtensor":
        yield from (part for scheme in node.arguments[4:5] for part in sequence(scheme) or ())
    else:
        yield from tensor.parts  # the copy on the CPU of a tensor on another device


def _is_early(node: CallNode) -> bool:
    """Before 0.4, torch made an empty tensor or parameter and then set its state."""
    return type(node.state) is tuple and not node.arguments


def _requires_grad(node: CallNode) -> bool:
    function = torch_function(node)
    if function in PARAMETERS:
        flags = node.state[3:4] if _is_early(node) else node.arguments[1:2]
        return bool(flags != (False,))
    if function in (FROM_CPU, *FROM_NUMPY, "_rebuild_meta_tensor_no_storage"):
        return bool(node.arguments[3:4] == (True,))
    return function in DENSE and node.arguments[4:5] == (True,)


class Caster:
    """The edit for `--cast`. Each tensor is cast once, even if its new dtype has a cast too."""

    def __init__(self, editor: GraphEditor, casts: dict[str, str]) -> None:
        self.editor, self.graph = editor, editor.graph
        self.casts = {old: new for old, new in casts.items() if old != new}
        self.storages: dict[tuple[int, str], Node] = {}
        self.finished: dict[int, Node] = {}
        self.dtypes_read: dict[int, set[str]] = {}  # by id of a storage
        for node in self.graph.pickle.calls:
            self.finished |= {id(part): part for part in _structural_parts(self.graph, node)}
            if (tensor := self.graph.tensor(node)) and tensor.storage:
                self.dtypes_read.setdefault(id(tensor.storage), set()).add(tensor.dtype)

    def __call__(self, node: Node) -> Node:
        if id(node) in self.finished or torch_function(node) is None:
            return node
        tensor = self.graph.tensor(node)
        if tensor is None or tensor.dtype not in self.casts:
            return node
        result = self._cast(node, node, tensor)
        self.finished[id(result)] = result
        return result

    def _cast(self, original: Node, node: CallNode, tensor: Tensor) -> Node:
        """`original` is the node in the graph, which may be a subclass around `node`."""
        function, new = torch_function(node), self.casts[tensor.dtype]
        if function in TYPED and (inner := inner_call(node)):
            changed = self._cast(original, inner, tensor)
            _, kind, _, state = node.arguments
            return replace(node, arguments=(changed.callee, kind, changed.arguments, state))
        if _requires_grad(node) and "float" not in new:
            why = f"this tensor requires a gradient, which one of {new} can't"
            raise self.editor.refusal(original, why)
        self.editor.note(original, f"{tensor.dtype} becomes {new}, with the same values")
        if function in PARAMETERS or tensor.layout != "strided":
            return node  # the tensor that holds its values is cast in turn
        if tensor.device == "meta" and tensor.storage is None:
            return replace(node, arguments=(name(f"torch.{new}"), *node.arguments[1:]))
        if tensor.storage is None:
            self.editor.note(original, f"a tensor on {tensor.device} moves to the CPU")
            tensor = self.graph.tensor(from_device(self.editor, node)) or tensor
        storage = self._storage(original, tensor, new)
        return self.editor.dense(tensor._replace(dtype=new), storage, _requires_grad(node))

    def _storage(self, original: Node, tensor: Tensor, new: str) -> Node:
        if tensor.bits or tensor.storage is None:
            raise self.editor.refusal(original, f"this tensor can't become {new}")
        if others := self.dtypes_read.get(id(tensor.storage), set()) - {tensor.dtype}:
            self.editor.note(original, f"no longer shares its memory with a {min(others)} view")
        key = id(tensor.storage), tensor.dtype
        if key not in self.storages:
            old_dtype, new_dtype = dtypes.named(tensor.dtype), dtypes.named(new)
            content = elements.content_of(tensor.storage, old_dtype)
            content = elements.cast(content, old_dtype, new_dtype)
            self.storages[key] = self.editor.storage(content, new_dtype, tensor.device)
        return self.storages[key]
