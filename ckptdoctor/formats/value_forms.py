"""Names the form in which a value is stored, where releases differ in the forms they accept.

Most names are those of the collector's experiments, so a rule can look the outcome up.
"""

import codecs
from collections.abc import Iterator

from ckptdoctor.formats.graph import (
    FROM_CPU,
    FROM_NUMPY,
    LOAD_FROM_BYTES,
    SPARSE,
    TYPED,
    Graph,
    torch_function,
)
from ckptdoctor.model.facts import Global
from ckptdoctor.pickles.nodes import (
    ABSENT,
    Blob,
    CallNode,
    List,
    Node,
    Persistent,
    Py2String,
    callee_of,
    named,
    pairs,
)

# Callables whose string argument is binary data in Python 2.
_BINARY_ARGUMENT = {"scalar": 1, "datetime": 0, "date": 0, "time": 0, LOAD_FROM_BYTES.name: 0}


def call_forms(call: CallNode, callee: Global) -> Iterator[str]:
    if type(call.arguments) is tuple:
        if callee.package == "torch":
            yield from _torch_forms(call, callee.name)
        elif callee.package == "numpy":
            yield from _numpy_forms(call, callee.name)


def _torch_forms(call: CallNode, function: str) -> Iterator[str]:
    match function, call.arguments:
        case "_rebuild_tensor_v2", (_, _, _, _, _, _, bits):
            if any(on for _, on in pairs(bits) or ()):
                yield "tensor with negative bit"
        case "_rebuild_tensor_v2", _:
            return
        case "_rebuild_tensor_v3", _:
            yield "tensor of untyped storage"
        case "_rebuild_qtensor", (_, _, _, _, (_, scales, _, _), _, _):
            yield "quantized per channel, " + ("lists" if type(scales) is List else "tensors")
        case "_rebuild_qtensor", (_, _, _, _, (_, _, _), _, _):
            yield "quantized per tensor"
        case _, (CallNode(arguments=(str(layout),)), tuple(data)) if function == SPARSE[0]:
            short = layout.removeprefix("torch.sparse_")
            yield f"sparse {short}"
            if short == "coo" and len(data) == 4:
                yield "sparse coo with flag"
        case _, (_, kind, _, state) if function in TYPED:
            if named(kind) == ("torch", "Tensor"):
                yield "tensor attributes"
            elif function == TYPED[1]:
                yield "subclass without state" if state is None else "subclass attributes"
        case "_rebuild_nested_tensor", _:
            yield "nested tensor"
        case "_get_layout", (str(layout),):
            yield f"layout {layout}"
        case "device", (str(kind), *_):
            yield f"device object {kind.partition(':')[0]}"
        case "Generator", _ if call.state is not ABSENT:
            yield "generator"
        case "Size", _ if call.how == "new":
            yield "size by new"
        case "_load_from_bytes", _:
            yield "nested storage"
        case "Parameter" | "Variable", _ if type(call.state) is tuple:
            yield f"early {function.lower()}"
        case _ if function in FROM_NUMPY:
            yield "device tensor from numpy"
        case _ if function == FROM_CPU:
            yield "device tensor from cpu"
        case _ if function.endswith("Tensor") and type(call.state) is tuple:
            yield "early tensor"


def _numpy_forms(call: CallNode, function: str) -> Iterator[str]:
    match function, call.arguments:
        case "dtype", (str(code), *_):
            yield f"numpy dtype {code if code[:1] in 'biufc' else code[:1]}"
        case "__generator_ctor" | "__randomstate_ctor", (CallNode(), *_):
            yield "generator from a bit generator"
        case "__bit_generator_ctor", (first, *_):
            if not isinstance(first, str):
                yield "bit generator from a class"
            if type(call.state) is tuple:
                yield "bit generator state with a seed sequence"


def persistent_forms(node: Persistent, graph: Graph) -> Iterator[str]:
    if id(node) in graph.stand_ins:
        return
    if id(node) not in graph.references:
        yield "module source" if named(node) else "foreign reference"
    elif type(node.identity) is tuple:
        if len(node.identity) > 5 and node.identity[5] is not None:
            yield "storage view"
        if kind := named(node.identity[1]):
            yield f"storage {kind.name.removesuffix('Storage')}"
            if kind.module == "torch.cuda":
                yield "storage of cuda type"


def binary_string(call: CallNode) -> Node:
    """The argument or part of the state that holds a call's raw bytes, if it has one."""
    callee = callee_of(call)
    if callee is None or type(call.arguments) is not tuple:
        return None
    if callee.name == "_reconstruct" and type(call.state) is tuple and len(call.state) > 3:
        return call.state[4 if len(call.state) > 4 else 3]
    if callee.package in ("numpy", "datetime") or torch_function(call):
        index = _BINARY_ARGUMENT.get(callee.name, len(call.arguments))
        return call.arguments[index] if index < len(call.arguments) else None
    return None


def py2_content(string: Py2String | Blob) -> str:
    """`ascii`, `utf-8` or `binary`."""
    chunks = string.content.chunks() if isinstance(string, Blob) else [string.encode("latin-1")]
    decoder, ascii_only = codecs.getincrementaldecoder("utf-8")(), True
    try:
        for chunk in chunks:
            ascii_only &= chunk.isascii()
            decoder.decode(chunk)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return "binary"
    return "ascii" if ascii_only else "utf-8"


def py2_string_forms(graph: Graph) -> Iterator[tuple[str, int]]:
    """Python 3 decodes every Python 2 string, and that goes wrong where one isn't text."""
    if not graph.pickle.py2_strings:
        return
    owners = {id(binary_string(call)): call.offset for call in graph.pickle.calls}
    seen_binary = False
    for string, offset in graph.pickle.py2_strings:
        if seen_binary and isinstance(string, Blob):
            continue  # reading more array data would add nothing
        content = py2_content(string)
        if content == "binary" or (content == "utf-8" and id(string) in owners):
            seen_binary = True
            yield "python 2 bytes", owners.get(id(string), offset)
        elif content == "utf-8":
            yield "python 2 text", offset
