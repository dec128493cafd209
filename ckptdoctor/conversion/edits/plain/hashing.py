"""Checks that the keys of a dict, and the members of a set, stay distinct and hashable."""

from collections.abc import Hashable

from ckptdoctor.conversion.edits.plain.by_type import is_reference, plain_form
from ckptdoctor.conversion.graph_editor import GraphEditor
from ckptdoctor.formats import nested
from ckptdoctor.libraries.common.plain_forms import NoPlainForm
from ckptdoctor.pickles.nodes import (
    Blob,
    CallNode,
    Dict,
    List,
    Name,
    Node,
    Set,
    callee_of,
    class_of,
    pairs,
    sequence,
)

MOST_PARTS = 100_000  # of one key
UNHASHABLE = ("builtins.set", "builtins.bytearray", "collections.OrderedDict")
ADVICE = "--drop what holds them"


def _keys(node: Node) -> list[Node]:
    if type(node) is Set and not node.frozen:
        return node.items
    if callee_of(node) == ("builtins", "set") and type(node.arguments) is tuple:
        return [member for argument in node.arguments for member in sequence(argument) or ()]
    return [key for key, _ in pairs(node) or ()]


def _compared_as(node: Node) -> Hashable:
    """Returns something that is equal for two plain values if they are the same key."""
    if is_reference(node):
        return str(node.path)
    if type(node) is Blob and node.kind == "text":
        return node.content.read().decode("utf-8", "surrogatepass")
    if type(node) in (Blob, CallNode) and (content := nested.bytes_of(node)):
        return content.read()
    compared: Hashable = node.path if type(node) is Name else node
    return compared


def _plain_key(editor: GraphEditor, key: Node) -> tuple[Hashable, ...]:
    """Returns the parts of a key's plain form, with each tuple's length before its items."""
    parts: list[Hashable] = []
    pending = [key]
    for _ in range(MOST_PARTS):
        if not pending:
            return tuple(parts)
        node = pending.pop()
        if form := plain_form(editor, node):
            pending.append(form.value)
        elif type(node) is tuple:
            parts.append((len(node),))
            pending += node
        elif type(node) in (Dict, List, Set) or str(callee_of(node)) in UNHASHABLE:
            kind = class_of(key) if type(key) is CallNode else "tuple"
            raise NoPlainForm(f"keys such as this {kind} can't be hashed once plain", ADVICE)
        else:
            parts.append(_compared_as(node))
    raise NoPlainForm(f"a key has more than {MOST_PARTS:,} parts", ADVICE)


def check_keys(editor: GraphEditor, node: Node) -> None:
    keys = _keys(node)
    if not any(type(key) in (CallNode, Name, Set, tuple) for key in keys):
        return
    seen = set()
    for key in keys:
        parts = _plain_key(editor, key)
        if parts in seen:
            is_text = len(parts) == 1 and isinstance(parts[0], str)
            same = repr(parts[0]) if is_text else "the same"
            raise NoPlainForm(f"two keys would both become {same}", ADVICE)
        seen.add(parts)
