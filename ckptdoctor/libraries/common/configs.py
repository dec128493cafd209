"""OmegaConf's configs become dicts and lists, with the values that their `${...}` stand for."""

import re

from ckptdoctor.libraries.common.plain_forms import NoPlainForm, PlainForm, becoming
from ckptdoctor.model.facts import Global
from ckptdoctor.pickles.nodes import Blob, CallNode, Dict, Node, class_of, fields, pairs, sequence

# A reference to another key: the dots that make it relative, and its key path.
REFERENCE = re.compile(r"\$\{\s*(\.*)([\w-]+(?:\.[\w-]+|\[[\w-]+\])*)\s*\}")
MOST_REFERENCES = 200  # that are followed for one value
# A typed field converts what it refers to. These are the types that each takes as they are.
FIELD_TYPES = {"StringNode": str, "IntegerNode": int, "FloatNode": float, "BooleanNode": bool}
ESCAPED_MISSING = Global("omegaconf._missing", "_EscapedMissing")


def is_config(node: Node) -> bool:
    """Whether a node is one of OmegaConf's containers or leaves."""
    cls = class_of(node) if type(node) is CallNode else None
    if cls is None or cls.package != "omegaconf":
        return False
    return bool(fields(node.state).keys() & {"_content", "_val"})


def _stored(node: CallNode) -> Node:
    state = fields(node.state)
    value = state["_content"] if "_content" in state else state["_val"]
    if type(value) is Blob and value.kind == "text":
        return value.content.read().decode("utf-8", "surrogatepass")
    return value


def _is_interpolation(value: Node) -> bool:
    return isinstance(value, str) and "${" in value


def _containers_above(node: CallNode) -> list[CallNode]:
    """Returns the containers from a node's own up to the top. A Union's node only wraps a leaf."""
    above: dict[CallNode, None] = {}
    parent: Node = fields(node.state).get("_parent")
    while is_config(parent) and parent not in above:
        above[parent] = None
        parent = fields(parent.state).get("_parent")
    return [each for each in above if not is_config(_stored(each))]


def _child(content: Node, step: str) -> Node:
    if type(content) is Dict:
        found = (value for key, value in pairs(content) or () if key == step)
        return next(found, None)
    items = sequence(content) or []
    is_index = step.isascii() and step.isdigit() and len(step) < 20
    return items[int(step)] if is_index and int(step) < len(items) else None


class _Interpolator:
    """Follows references to other keys. A call such as `${oc.env:HOME}` is never made."""

    def __init__(self) -> None:
        self.followed = 0

    def value(self, node: CallNode) -> Node:
        """Returns a leaf's value, or a container's Dict or List of nodes."""
        self.followed += 1
        if self.followed > MOST_REFERENCES:
            raise NoPlainForm("the references of this config value go in a circle, or too far")
        stored = _stored(node)
        if is_config(stored):
            return self.value(stored)
        if stored == "???":
            raise NoPlainForm("this config value is ???, which as text would pass for a value")
        if type(stored) is CallNode and class_of(stored) == ESCAPED_MISSING:
            return "???"
        if not _is_interpolation(stored):
            return stored
        if "\\" in stored or "${" in REFERENCE.sub("", stored):
            raise NoPlainForm(f"only OmegaConf can work out {stored[:80]}")
        if whole := REFERENCE.fullmatch(stored):
            return self._in_field(node, self._target(node, whole))
        text = REFERENCE.sub(lambda reference: self._as_text(node, reference), stored)
        return self._in_field(node, text)

    def _target(self, node: CallNode, reference: re.Match[str]) -> Node:
        dots, path = reference.groups()
        above = _containers_above(node)
        starts = above[len(dots) - 1 :] if dots else above[-1:]
        value = self.value(starts[0]) if starts else None
        for step in re.findall(r"[\w-]+", path):
            child = _child(value, step)
            if not is_config(child):
                raise NoPlainForm(f"the config has no key for {reference[0]}")
            value = self.value(child)
        return value

    def _as_text(self, node: CallNode, reference: re.Match[str]) -> str:
        value = self._target(node, reference)
        is_short_integer = isinstance(value, int) and value.bit_length() < 4096
        if value is None or is_short_integer or isinstance(value, str | float):
            return str(value)
        raise NoPlainForm(f"only OmegaConf can put {reference[0]} into a text")

    def _in_field(self, node: CallNode, value: Node) -> Node:
        cls = class_of(node)
        kind = cls.name if cls else ""
        is_container = "_content" in fields(node.state)
        if is_container or kind == "AnyNode" or type(value) is FIELD_TYPES.get(kind):
            return value
        raise NoPlainForm(f"only OmegaConf can convert what this {kind} refers to")


def convert(node: CallNode, cls: Global) -> PlainForm:
    value, stored = _Interpolator().value(node), _stored(node)
    if _is_interpolation(stored):
        return PlainForm(value, f"{stored[:80]} becomes the value that it stands for")
    if "_content" not in fields(node.state):
        return PlainForm(value, None)
    if cls.name == "TupleConfig" and (items := sequence(value)) is not None:
        return becoming(tuple(items), cls, "tuple")
    if type(value) is Dict:
        return becoming(value, cls, 'dict, so that `x.name` is now `x["name"]`')
    return becoming(value, cls, "plain value" if value is None else "list")
