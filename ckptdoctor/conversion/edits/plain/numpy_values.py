"""numpy's arrays become tensors or lists, and its scalars Python's own."""

import math

from ckptdoctor.conversion.edits import arrays
from ckptdoctor.conversion.graph_editor import GraphEditor
from ckptdoctor.formats import elements, nested
from ckptdoctor.formats.pickled_arrays import PickledArray, array_of, numpy_function
from ckptdoctor.libraries.common.plain_forms import NoPlainForm, PlainForm, becoming
from ckptdoctor.model import dtypes
from ckptdoctor.model.facts import Global
from ckptdoctor.pickles.nodes import CallNode, Dict, List, Node, named, sequence


def _shaped(items: list[Node], shape: tuple[int, ...]) -> Node:
    for length in reversed(shape[1:]):
        items = [List(items[start : start + length]) for start in range(0, len(items), length or 1)]
    return List(items) if shape else items[0]


def _strings(array: PickledArray) -> list[Node] | None:
    raw, count = nested.bytes_of(array.data), math.prod(array.shape)
    if raw is None or (array.is_fortran and array.shape[1:]):
        return None
    if count == 0:
        return []
    data, width = raw.read(), raw.size // count
    parts = [data[n * width : (n + 1) * width] for n in range(count if width else 1)]
    if array.code[0] == "S":
        return [part.rstrip(b"\0") for part in parts]
    codec = "utf-32-be" if array.is_big_endian else "utf-32-le"
    try:
        return [part.decode(codec, "surrogatepass").rstrip("\0") for part in parts]
    except UnicodeDecodeError:
        return None


def _convert_array(editor: GraphEditor, node: CallNode, array: PickledArray) -> PlainForm:
    is_scalar, content = numpy_function(node) == "scalar", array.content()
    if content and array.dtype and is_scalar and array.dtype.name in elements.LETTERS:
        number = elements.decode(content.read(), array.dtype.name)[0]
        return becoming(number, "numpy value", "Python number")
    if content and array.dtype:
        tensor = editor.dense(array.as_tensor(), editor.storage(content, array.dtype))
        return becoming(tensor, "numpy value", "tensor")
    items = None
    if array.code.startswith(("U", "S")):
        items = _strings(array)
    elif array.code.startswith("O"):
        items = sequence(array.data)
    if items is None or len(items) != math.prod(array.shape):
        raise NoPlainForm(f"a numpy value of dtype {array.code} has no plain form")
    if not items and array.shape[1:]:
        raise NoPlainForm("an empty list can't keep the shape of this numpy array")
    return becoming(_shaped(items, array.shape), "numpy value", "list" if array.shape else "str")


def _dtype_text(node: CallNode) -> str:
    """Returns the text from which `numpy.dtype` makes the same dtype."""
    match node.arguments, node.state:
        case (str(code), *_), (_, str(order), *_):
            if code in dtypes.BY_NUMPY or code.startswith(("U", "S")):
                return f">{code}" if order == ">" else str(code)
            if code.startswith("O"):
                return "O"
    raise NoPlainForm("this numpy dtype has fields or a unit that its name doesn't say")


def convert(editor: GraphEditor, node: CallNode, cls: Global) -> PlainForm:
    if array := array_of(node):
        return _convert_array(editor, node, array)
    if cls == ("numpy", "dtype"):
        return becoming(_dtype_text(node), cls, "str")
    if cls.module == arrays.PICKLE_HELPERS and (state := arrays.generator_state(node)):
        if type(state) in (tuple, Dict):
            return becoming(state, "numpy generator", "plain copy of its state")
    subclass = named(node.arguments[0]) if node.arguments else None
    raise NoPlainForm(f"this {subclass or cls} has no plain form")
