"""Chooses the plain form of one value, by the library that it belongs to."""

from ckptdoctor.conversion.edits import tensors
from ckptdoctor.conversion.edits.plain import numpy_values, objects, standard_library
from ckptdoctor.conversion.graph_editor import GraphEditor
from ckptdoctor.formats.graph import LOAD_FROM_BYTES, TYPED, inner_call, torch_function
from ckptdoctor.formats.object_table import module_attributes
from ckptdoctor.libraries.common import configs
from ckptdoctor.libraries.common.plain_forms import NoPlainForm, PlainForm, becoming
from ckptdoctor.model.facts import Global
from ckptdoctor.pickles.nodes import CallNode, Name, Node, Set, call, class_of, named

ALREADY_PLAIN = frozenset({
    "collections.OrderedDict", "collections.Counter", "builtins.set", "builtins.bytearray",
    "builtins.complex", "_codecs.encode",
})  # fmt: skip


def is_reference(node: Node) -> bool:
    """Whether a node names a class or function. Torch's dtypes and the like are plain values."""
    return type(node) is Name and node.path.module != "torch"


def _convert_torch(editor: GraphEditor, node: CallNode, cls: Global) -> PlainForm | None:
    function = torch_function(node)
    if function == "_rebuild_wrapper_subclass":
        raise NoPlainForm("this kind of tensor keeps its values in a form of its own")
    if (moved := tensors.from_device(editor, node)) is not node:
        return PlainForm(moved, None)
    if function in TYPED and (inner := inner_call(node)):
        return becoming(inner, named(node.arguments[1]), "plain tensor, without its attributes")
    if function == "_rebuild_parameter_with_state":
        parameter = call("torch._utils._rebuild_parameter", *node.arguments[:3])
        return PlainForm(parameter, "the parameter loses its attributes")
    if function == "TorchVersion" and node.arguments:
        return becoming(node.arguments[0], cls, "str")
    if cls.module == "torch.return_types" and node.arguments:
        return becoming(node.arguments[0], cls, "tuple")
    return None


def _is_torch_value(editor: GraphEditor, node: CallNode, cls: Global) -> bool:
    is_stored = editor.graph.tensor(node) or id(node) in editor.graph.references
    is_stored = is_stored or cls == LOAD_FROM_BYTES  # as which a plain pickle gets a new storage
    return bool(is_stored) or cls.module in ("torch", "torch._utils", "torch.serialization")


def plain_form(editor: GraphEditor, node: Node) -> PlainForm | None:
    """Returns None for a value that is plain already, whatever it holds."""
    if type(node) is Set and node.frozen:
        return becoming(tuple(node.items), "frozenset", "tuple")
    if type(node) is not CallNode or type(node.arguments) is not tuple:
        return None
    if path := named(node):
        return becoming(str(path), f"reference to {path}", "str")
    cls = class_of(node)
    if cls is None:
        raise NoPlainForm("a value is made by a call that has no name")
    if module_attributes(node):
        raise NoPlainForm("a model has no plain form", "add --state-dict")
    if form := _convert_torch(editor, node, cls):
        return form
    if str(cls) in ALREADY_PLAIN or _is_torch_value(editor, node, cls):
        return None
    if cls.package == "numpy":
        return numpy_values.convert(editor, node, cls)
    if configs.is_config(node):
        return configs.convert(node, cls)
    return standard_library.convert(node, cls) or objects.convert(node, cls)
