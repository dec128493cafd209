"""A dict of tensors, as safetensors holds it."""

from ckptdoctor.conversion.changes import Change
from ckptdoctor.conversion.edits import tensors
from ckptdoctor.conversion.graph_editor import GraphEditor
from ckptdoctor.formats import safetensors
from ckptdoctor.formats.graph import DENSE, Tensor, torch_function
from ckptdoctor.formats.safetensors import SafetensorsRecord
from ckptdoctor.model import limits
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.facts import Facts
from ckptdoctor.model.source import Source
from ckptdoctor.pickles.nodes import Node, pairs
from ckptdoctor.runtime import wording


def flat_dict(editor: GraphEditor) -> Node:
    """The dict that holds the tensors, inside any dicts that hold nothing else."""
    node = editor.graph.pickle.root
    for _ in range(limits.KEY_DEPTH.most):
        entries = pairs(node)
        if not entries or entries[1:] or pairs(entries[0][1]) is None:
            break
        key, node = entries[0]
        editor.listed.append(Change("its entries become the file's own", str(key)))
    if pairs(node) is None:
        raise Refusal("safetensors holds a dict of tensors; for a pickled model, add --state-dict")
    return node


def as_safetensors(editor: GraphEditor, root: Node, facts: Facts) -> Source:
    graph, resolve = editor.graph, tensors.resolved_bits(editor)
    entries = pairs(root) or []
    if others := [str(k) for k, v in entries if not isinstance(k, str) or not graph.tensor(v)]:
        raise Refusal(
            f"safetensors holds only tensors under text keys, and not {wording.some(others)}; "
            "use --select, --drop or --state-dict"
        )
    flat: list[tuple[str, Tensor]] = []
    owners: dict[int, str] = {}
    for key, node in entries:
        tensor = graph.tensor(resolve(tensors.from_device(editor, node)))
        if tensor is None or tensor.bits or tensor.storage is None:
            raise editor.refusal(node, "safetensors holds only dense tensors that have values")
        if (owner := owners.setdefault(id(tensor.storage), key)) != key:
            editor.listed.append(Change(f"becomes a copy, and no longer shares with {owner}", key))
        if torch_function(node) not in DENSE and id(node) not in graph.stand_ins:
            editor.listed.append(Change("becomes a plain tensor", key))
        flat.append((str(key), tensor))
    metadata = facts.record.metadata if isinstance(facts.record, SafetensorsRecord) else ()
    return safetensors.write(flat, metadata)
