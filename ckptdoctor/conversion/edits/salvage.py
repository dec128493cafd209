"""Leaves out the tensors whose bytes are lost. No value is ever filled in."""

from ckptdoctor.conversion.changes import Change
from ckptdoctor.conversion.graph_editor import Edit, GraphEditor, with_entries
from ckptdoctor.formats.object_table import module_attributes
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import CallNode, Node, pairs


def dropping_lost(editor: GraphEditor) -> Edit:
    graph = editor.graph

    def is_lost(node: Node) -> bool:
        if reference := graph.references.get(id(node)):
            return reference[0].content is None
        return (tensor := graph.tensor(node)) is not None and not graph.is_whole(tensor)

    found = walk.walk(graph.pickle.root, enter=lambda node: not is_lost(node))
    lost = [walk.spell(path) for path, node in found if is_lost(node)]
    editor.listed += [Change("lost, and left out", key) for key in lost]

    def edit(node: Node) -> Node:
        if lost and type(node) is CallNode and module_attributes(node):
            raise editor.refusal(node, "a model can't work without its weights; add --state-dict")
        entries = pairs(node) or []
        if any(is_lost(value) for _, value in entries):
            return with_entries(node, (entry for entry in entries if not is_lost(entry[1])))
        return None if is_lost(node) else node  # in a list, so that the others keep their places

    return edit
