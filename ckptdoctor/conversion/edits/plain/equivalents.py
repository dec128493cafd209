"""Gives settings objects and numpy's numbers the plain forms that code reads in the same way."""

from ckptdoctor.conversion.changes import Change
from ckptdoctor.conversion.edits.plain.by_type import plain_form
from ckptdoctor.conversion.graph_editor import GraphEditor, with_entries
from ckptdoctor.libraries.common import equivalents
from ckptdoctor.libraries.common.equivalents import HOLDER_CLASS_KEY
from ckptdoctor.libraries.common.plain_forms import NoPlainForm
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import Node, fields, named, pairs


def _with_holder_class_as_text(editor: GraphEditor, root: Node) -> Node:
    holder = fields(root).get(HOLDER_CLASS_KEY)
    if not equivalents.is_holder_class(holder):
        return root
    text = str(named(holder))
    what = f"the reference to {text} becomes a str, for which Lightning takes its AttributeDict"
    editor.listed.append(Change(what, HOLDER_CLASS_KEY))
    entries = pairs(root) or []
    return with_entries(root, [(k, text if k == HOLDER_CLASS_KEY else v) for k, v in entries])


def making_equivalent(editor: GraphEditor, node: Node) -> Node:
    if node is editor.graph.pickle.root:
        return _with_holder_class_as_text(editor, node)
    try:
        is_number = equivalents.is_numpy_number(node)
        form = plain_form(editor, node) if is_number else equivalents.settings_form(node)
    except NoPlainForm as error:
        raise editor.refusal(node, str(error)) from None
    if form is None:
        return node
    if form.change:
        editor.note(node, form.change)
    for _, child in walk.children(form.value):  # an entry and its attribute are one value
        editor.graph.pickle.shared[id(child)] = child
    return form.value
