"""Refuses to make a Lightning checkpoint plain where Lightning could then not use it.

`load_from_checkpoint` passes the saved hyperparameters to the model's constructor, which expects
their types. It copies the mapping that holds them, so that one may become a dict.
Source: `_load_state` in lightning/pytorch/core/saving.py.
"""

from ckptdoctor.conversion.edits.plain.by_type import is_reference, plain_form
from ckptdoctor.conversion.graph_editor import GraphEditor, in_turn
from ckptdoctor.libraries.common import configs
from ckptdoctor.libraries.common.plain_forms import NoPlainForm
from ckptdoctor.model.errors import Refusal
from ckptdoctor.pickles.nodes import CallNode, Dict, Node, Set, class_of, fields, pairs, sequence

VERSION_KEY = "pytorch-lightning_version"
ARGUMENT_KEYS = ("hyper_parameters", "datamodule_hyper_parameters", "hparams", "module_arguments")


def _contents(node: Node) -> list[Node]:
    if type(node) is Set:
        return list(node.items)
    return sequence(node) or in_turn(pairs(node) or ())


def _is_used_alike(node: Node, value: Node) -> bool:
    """Whether code that was written for a value also works with its plain form."""
    if configs.is_config(node):
        return type(value) is not Dict
    cls = class_of(node) if type(node) is CallNode else None
    if cls and cls.package == "numpy":
        return cls.name == "scalar" and type(value) is not CallNode
    return cls is not None and cls.name in ("TorchVersion", "bytes")


def _first_changed(editor: GraphEditor, arguments: Node) -> str | None:
    """Returns the name of the first value among the arguments that would change its type."""
    holder = plain_form(editor, arguments)
    pending = _contents(holder.value if holder else arguments)
    seen: dict[int, Node] = {}
    while pending:
        node = pending.pop()
        if id(node) in seen:
            continue
        seen[id(node)] = node
        if is_reference(node):
            return f"a reference to {node.path}"
        form = plain_form(editor, node)
        if form is None:
            pending += _contents(node)
        elif _is_used_alike(node, form.value):
            pending.append(form.value)
        else:
            return f"a {class_of(node) if type(node) is CallNode else 'frozenset'}"
    return None


def check(editor: GraphEditor) -> None:
    checkpoint = fields(editor.graph.pickle.root)
    if VERSION_KEY not in checkpoint:
        return
    for key in ARGUMENT_KEYS:
        try:
            changed = _first_changed(editor, checkpoint.get(key))
        except NoPlainForm:
            continue  # the edit refuses this value too, and knows its key path
        if changed:
            raise Refusal(
                f"at {key}: load_from_checkpoint passes {changed} to a constructor, which may "
                f"not work with its plain form; --drop {key}, and pass the arguments yourself"
            )
    if any(is_reference(key) for key, _ in pairs(checkpoint.get("callbacks")) or ()):
        raise Refusal(
            "at callbacks: Lightning finds the state of these callbacks by their classes, and "
            "wouldn't find it by their names; --drop callbacks"
        )
