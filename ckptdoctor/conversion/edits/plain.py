"""Turns values into the tensors and plain containers that `weights_only` accepts."""

import datetime
import math
from dataclasses import replace

from ckptdoctor.conversion.edits import arrays, stand_ins, tensors
from ckptdoctor.conversion.edits.keys import with_entries
from ckptdoctor.conversion.workbench import Workbench
from ckptdoctor.formats import elements, nested
from ckptdoctor.formats.census import module_attributes
from ckptdoctor.formats.graph import TYPED, inner_call, torch_function
from ckptdoctor.model.facts import Global
from ckptdoctor.pickles.nodes import (
    ABSENT,
    RECONSTRUCTOR,
    Call,
    Dict,
    List,
    Name,
    Node,
    Set,
    call,
    class_of,
    fields,
    named,
    pairs,
    sequence,
)

ALREADY_PLAIN = frozenset({
    "collections.OrderedDict", "collections.Counter", "builtins.set", "builtins.bytearray",
    "builtins.complex", "_codecs.encode",
})  # fmt: skip
# Where OmegaConf's containers and leaves keep their values.
_OMEGACONF_FIELDS = ("_content", "_val")
_TIMES = {"datetime": datetime.datetime, "date": datetime.date, "time": datetime.time}
Result = tuple[Node, str]  # the plain value, and what it is called


def _shaped(items: list[Node], shape: tuple[int, ...]) -> Node:
    for length in reversed(shape[1:]):
        items = [List(items[start : start + length]) for start in range(0, len(items), length or 1)]
    return List(items) if shape else items[0]


def _of_array(bench: Workbench, node: Call, array: arrays.Array) -> Result:
    is_scalar, content = arrays.numpy_function(node) == "scalar", array.content()
    if content and array.dtype and is_scalar and array.dtype.name in elements.LETTERS:
        return elements.decode(content.read(), array.dtype.name)[0], "Python number"
    if content and array.dtype:
        return bench.dense(array.as_tensor(), bench.storage(content, array.dtype)), "tensor"
    count, raw, items = math.prod(array.shape), nested.bytes_of(array.data), sequence(array.data)
    if raw and count and array.code[:1] in "US" and not (array.is_fortran and array.shape[1:]):
        data, width = raw.read(), raw.size // count
        parts = [data[n * width : (n + 1) * width] for n in range(count if width else 1)]
        codec = "utf-32-be" if array.is_big_endian else "utf-32-le"
        is_text = array.code[0] == "U"
        items = [
            p.decode(codec, "surrogatepass").rstrip("\0") if is_text else p.rstrip(b"\0")
            for p in parts
        ]
    if items is None or len(items) != count:
        raise bench.refusal(
            node, f"a numpy value of dtype {array.code} has no plain form; --drop it"
        )
    return _shaped(items, array.shape), "list" if array.shape else "str"


def _of_library(bench: Workbench, node: Call, cls: Global) -> Result | None:
    state, arguments = fields(node.state), node.arguments
    if array := arrays.array_of(node):
        return _of_array(bench, node, array)
    if cls.module == arrays.PICKLE_HELPERS:
        return arrays.generator_state(node), "dict of its state"
    if cls == ("numpy", "dtype") and arguments:
        return arguments[0], "str"
    if (text := stand_ins.path_text(node)) is not None:
        return text, "str"
    if cls.package == "omegaconf" and (
        field := next(filter(state.__contains__, _OMEGACONF_FIELDS), None)
    ):
        return state[field], "plain value"
    if cls.module == "datetime" and cls.name in _TIMES and len(arguments) == 1:
        packed = nested.bytes_of(arguments[0])
        return _TIMES[cls.name](packed and packed.read()).isoformat(), "str in ISO format"
    if cls == ("builtins", "bytes") and not arguments:
        return b"", "bytes"
    return None


def _of_object(bench: Workbench, node: Call, cls: Global) -> Result:
    state, arguments = node.state, node.arguments
    if named(node.callee) == RECONSTRUCTOR:
        arguments = tuple(argument for argument in arguments[2:] if argument is not None)
    if node.items is not None or cls == ("collections", "defaultdict"):
        return Dict(node.items or []), "dict"
    if node.appends is not None or cls == ("collections", "deque"):
        return List(node.appends or []), "list"
    if type(state) is tuple and len(state) == 2 and type(state[1]) is Dict:  # with slots
        state = with_entries(state[1], [*(pairs(state[0]) or ()), *(pairs(state[1]) or ())])
    if type(state) is Dict and not arguments:
        return Dict(state.items), 'dict, so that `x.name` is now `x["name"]`'
    if state is not ABSENT:
        return (*arguments, state) if arguments else state, "plain copy of its state"
    if len(arguments) == 1 and node.how != "new":
        return arguments[0], "plain value"
    return (arguments, "tuple") if arguments else (Dict([]), "dict")


def _of_torch(node: Call, function: str) -> Result | None:
    if function in TYPED and (inner := inner_call(node)):
        return inner, "plain tensor, without its attributes"
    if function == "_rebuild_parameter_with_state":
        return call(
            "torch._utils._rebuild_parameter", *node.arguments[:3]
        ), "parameter without attributes"
    if function == "TorchVersion" and node.arguments:
        return node.arguments[0], "str"
    return None


def _is_torch_value(bench: Workbench, node: Call, cls: Global) -> bool:
    is_stored = bench.graph.tensor(node) or id(node) in bench.graph.references
    return bool(is_stored) or cls.module in ("torch", "torch._utils", "torch.serialization")


def _converted(bench: Workbench, node: Node) -> Result | None:
    if type(node) is Set and node.frozen:
        return tuple(node.items), "tuple"
    if type(node) is not Call or type(node.arguments) is not tuple:
        return None
    if path := named(node):
        return str(path), "str"
    cls = class_of(node)
    if cls is None:
        raise bench.refusal(node, "a value is made by a call that has no name; --drop it")
    if cls == ("builtins", "frozenset") and node.arguments:
        return tuple(sequence(node.arguments[0]) or ()), "tuple"
    if module_attributes(node):
        raise bench.refusal(node, "a model has no plain form; add --state-dict")
    if torch_function(node) == "_rebuild_wrapper_subclass":
        raise bench.refusal(node, "this kind of tensor keeps its values in a form of its own")
    if (moved := tensors.from_device(bench, node)) is not node:
        return moved, "tensor on the CPU"
    if (function := torch_function(node)) and (found := _of_torch(node, function)):
        return found
    if str(cls) in ALREADY_PLAIN or _is_torch_value(bench, node, cls):
        return None
    try:
        return _of_library(bench, node, cls) or _of_object(bench, node, cls)
    except (ValueError, TypeError) as error:
        raise bench.refusal(node, f"this {cls} can't be read ({error})") from None


def _as_value(bench: Workbench, node: Node) -> Node:
    """A class or function that is stored as a value, not called, becomes its name."""
    if type(node) is not Name or node.path.module == "torch":
        return node
    bench.note(node, f"the reference to {node.path} becomes a str")
    return str(node.path)


def _without_references(bench: Workbench, node: Node) -> Node:
    parts = node if type(node) is tuple else getattr(node, "items", None)
    if not parts or all(type(part) is not Name or part.path.module == "torch" for part in parts):
        return node
    changed = [_as_value(bench, part) for part in parts]
    return tuple(changed) if type(node) is tuple else replace(node, items=changed)


def making_plain(bench: Workbench, node: Node) -> Node:
    if found := _converted(bench, node):
        was = class_of(node) if type(node) is Call else "frozenset"
        was = "numpy value" if arrays.array_of(node) else was
        bench.note(node, f"the {was} becomes a {found[1]}")
        return found[0]
    is_storage = type(node) is tuple and node[:1] == ("storage",)
    return node if is_storage else _without_references(bench, node)
