"""Python 2 strings become text, or bytes where they are data."""

from dataclasses import replace

from ckptdoctor.conversion.graph_editor import GraphEditor
from ckptdoctor.formats import value_forms
from ckptdoctor.pickles.nodes import Blob, CallNode, Node, Py2String, pairs


def _is_python2(node: Node) -> bool:
    return type(node) is Py2String or (type(node) is Blob and node.kind == "py2")


def _as_bytes(node: Py2String | Blob) -> Node:
    return Blob("bytes", node.content) if isinstance(node, Blob) else node.encode("latin-1")


def _swapped(parts: Node, old: Node) -> Node:
    if type(parts) is not tuple:
        return parts
    return tuple(_as_bytes(part) if part is old else part for part in parts)


def decode(node: Node) -> Node:
    if type(node) is CallNode and _is_python2(data := value_forms.binary_string(node)):
        if type(node.state) is tuple and node.state[-1] is data:
            return replace(node, state=(*node.state[:-1], _as_bytes(data)))
        return replace(node, arguments=_swapped(node.arguments, data))
    if not _is_python2(node):
        return node
    if value_forms.py2_content(node) == "binary":
        return _as_bytes(node)
    return Blob("text", node.content) if type(node) is Blob else node.encode("latin-1").decode()


def decoding(editor: GraphEditor, node: Node) -> Node:
    """Like `decode`, and lists the dicts whose key paths change because a key isn't ASCII."""
    keys = [key for key, _ in pairs(node) or () if isinstance(key, str)]
    if any(type(key) is Py2String and not key.isascii() for key in keys):
        decoded = [decode(key) for key in keys]
        if len(set(decoded)) < len(decoded):
            raise editor.refusal(node, "a Python 2 string and a unicode key would become one key")
        editor.note(node, "its keys that aren't ASCII become text, or bytes where they are data")
    return decode(node)
