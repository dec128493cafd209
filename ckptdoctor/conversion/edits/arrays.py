"""numpy's arrays and random generators, in the forms that every numpy reads."""

from dataclasses import replace

from ckptdoctor.conversion.graph_editor import GraphEditor
from ckptdoctor.formats import elements, nested
from ckptdoctor.formats.pickled_arrays import array_of, numpy_function
from ckptdoctor.pickles.nodes import (
    ABSENT,
    Blob,
    CallNode,
    List,
    Node,
    call,
    callee_of,
    fields,
    name,
)

PICKLE_HELPERS = "numpy.random._pickle"
MT19937_WORDS = 624


def from_buffer(editor: GraphEditor, node: Node) -> Node:
    if numpy_function(node) != "_frombuffer":
        return node
    array = array_of(node)
    if array is None or (content := nested.bytes_of(array.data)) is None:
        raise editor.refusal(node, "this numpy array has no older form")
    state = 1, array.shape, node.arguments[1], array.is_fortran, Blob("bytes", content)
    made = call("numpy.core.multiarray._reconstruct", name("numpy.ndarray"), (0,), b"b")
    return replace(made, state=state)


def generator_state(node: CallNode) -> Node:
    """The dict that a generator, a bit generator or a RandomState is restored from."""
    state = node.state
    if state is ABSENT and type(node.arguments) is tuple and node.arguments:
        state = getattr(node.arguments[0], "state", ABSENT)
    return state[0] if type(state) is tuple and len(state) == 2 else state


def oldest_generator(editor: GraphEditor, node: Node) -> Node:
    callee = callee_of(node)
    if callee is None or callee.module != PICKLE_HELPERS or type(node.arguments) is not tuple:
        return node
    state = generator_state(node)
    parts = fields(state)
    inner, kind = fields(parts.get("state")), parts.get("bit_generator")
    if not isinstance(kind, str):
        raise editor.refusal(node, "this random generator has no older form")
    if callee.name == "__randomstate_ctor" and kind == "MT19937":
        numbers = (inner.get("key"), inner.get("pos"), parts.get("has_gauss"), parts.get("gauss"))
        editor.note(node, "the RandomState gives the same numbers; its state is stored as a tuple")
        return replace(call("numpy.random.__RandomState_ctor"), state=(kind, *numbers))
    if node.arguments == (kind,) and node.state is state:
        return node
    source = node.arguments[0] if node.arguments else None
    if type(source) is CallNode and id(source) in editor.graph.pickle.shared:
        raise editor.refusal(node, "the older form of a generator can't share its bit generator")
    if type(source) is CallNode or type(node.state) is tuple:
        editor.note(node, "the generator gives the same numbers; spawn() loses its seed sequence")
    return CallNode(node.callee, (kind,), state=state)


def random_state_with_list(editor: GraphEditor, node: Node) -> Node:
    """What `numpy.random.get_state` gives, with its array as a list of the same integers."""
    if type(node) is not tuple or len(node) != 5 or node[0] != "MT19937":
        return node
    array = array_of(node[1])
    if array is None or (array.code, array.shape) != ("u4", (MT19937_WORDS,)):
        return node
    if (content := array.content()) is None:
        return node
    editor.note(node[1], "the array becomes a list, from which numpy restores the same state")
    return node[0], List(list(elements.decode(content.read(), "uint32"))), *node[2:]
