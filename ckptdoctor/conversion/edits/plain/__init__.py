"""Turns values into the tensors and plain containers that `weights_only` accepts.

A value becomes plain only if the result means the same. Any other is refused by its key path.
"""

import functools
from dataclasses import replace

from ckptdoctor.conversion.edits.plain import hashing, lightning
from ckptdoctor.conversion.edits.plain.by_type import is_reference, plain_form
from ckptdoctor.conversion.graph_editor import Edit, GraphEditor
from ckptdoctor.libraries.common.plain_forms import NoPlainForm
from ckptdoctor.pickles.nodes import Node


def _with_names_as_text(editor: GraphEditor, parts: list[Node]) -> list[Node]:
    for part in filter(is_reference, parts):
        editor.note(part, f"the reference to {part.path} becomes a str")
    return [str(part.path) if is_reference(part) else part for part in parts]


def _without_references(editor: GraphEditor, node: Node) -> Node:
    """A class or function that is stored as a value, not called, becomes its name."""
    if type(node) is tuple:
        if node[:1] == ("storage",) or not any(map(is_reference, node)):
            return node
        return tuple(_with_names_as_text(editor, list(node)))
    items = getattr(node, "items", None)
    if not items or not any(map(is_reference, items)):
        return node
    return replace(node, items=_with_names_as_text(editor, items))


def making_plain(editor: GraphEditor, node: Node) -> Node:
    try:
        hashing.check_keys(editor, node)
        form = plain_form(editor, node)
    except NoPlainForm as error:
        raise editor.refusal(node, str(error)) from None
    if form is None:
        return _without_references(editor, node)
    if form.change:
        editor.note(node, form.change)
    return form.value


def for_file(editor: GraphEditor) -> Edit:
    """Returns the edit, unless the library that wrote the file couldn't use the result."""
    lightning.check(editor)
    return functools.partial(making_plain, editor)
