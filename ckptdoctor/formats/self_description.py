"""What a checkpoint says about itself: library versions, and prefixes on its keys."""

import re
from collections.abc import Iterator

from ckptdoctor.formats.graph import Graph
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import CallNode, Dict, Node, callee_of, fields, pairs

PREFIX = re.compile(r"(?:module\.|_orig_mod\.)+")
VERSION = re.compile(r"v?\d+\.\d+[\w.+-]{0,40}")
VERSION_KEY = re.compile(r"_*([a-z][\w-]*?)[_-]version_*")
LIBRARIES = {"sklearn": "scikit-learn", "pytorch": "torch"}
MOST_SECTIONS = 64  # top-level entries that are looked into


def _text(node: Node) -> str | None:
    if type(node) is CallNode and callee_of(node) == ("torch.torch_version", "TorchVersion"):
        node = node.arguments[0] if type(node.arguments) is tuple and node.arguments else None
    return str(node) if isinstance(node, str) and VERSION.fullmatch(node) else None


def _versions(entries: dict[str, Node]) -> dict[str, str]:
    found = {}
    for key, value in entries.items():
        if "version" in key and (match := VERSION_KEY.fullmatch(key)) and (text := _text(value)):
            found[LIBRARIES.get(match[1], match[1])] = text
    return found


def versions_in_object(call: CallNode) -> dict[str, str]:
    if text := _text(call):
        return {"torch": text}
    state = call.state
    if type(state) is Dict and any(type(k) is str and "_version" in k for k in state.items[::2]):
        return _versions(fields(state, built_only=True))
    return {}


def versions(root: Node) -> dict[str, str]:
    top = fields(root, built_only=True)
    found = _versions(top)
    for section in ("meta", "metadata", "versions", "env"):
        found = _versions(fields(top.get(section), built_only=True)) | found
    if "train_args" in top and (text := _text(top.get("version"))):
        found["ultralytics"] = text
    return found


def prefixes(graph: Graph) -> Iterator[tuple[str, str]]:
    """The state_dicts, at the top or one level down, whose keys all have a wrapper's prefix."""
    root = graph.pickle.root
    top = (pairs(root, built_only=True) or [])[:MOST_SECTIONS]
    for path, node in [("", root), *((walk.step_for(key), value) for key, value in top)]:
        key, value = (pairs(node, built_only=True) or [(None, None)])[0]
        if isinstance(key, str) and (found := PREFIX.match(key)) and graph.tensor(value):
            entries = pairs(node) or []
            is_shared = all(isinstance(k, str) and k.startswith(found[0]) for k, _ in entries)
            if is_shared and graph.tensor(entries[0][1]):
                yield path.removeprefix("."), found[0]
