"""The members of a node that a key path can name, and how to put others in their place."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from ckptdoctor.conversion.graph_editor import in_turn
from ckptdoctor.formats.object_table import module_attributes
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import CallNode, Dict, List, Node, class_of, elements, pairs


class Section(Enum):
    ENTRY = "entry"  # of a dict
    ITEM = "item"  # of a list or tuple
    ATTRIBUTE = "attribute"  # of an object


class NodeMember(NamedTuple):
    section: Section
    position: int  # in its section
    key: Node  # for an item, its position
    value: Node

    @property
    def place(self) -> tuple[Section, int]:
        return self.section, self.position

    @property
    def step(self) -> str:
        return walk.step_for(self.key)


def items_of(node: Node) -> Sequence[Node]:
    """Returns the items of a list or tuple, or of a subclass of one. Some may be Spans."""
    if type(node) is tuple:
        return node
    if type(node) is List:
        return node.items
    if walk.is_like_tuple(node):
        return tuple(node.arguments)
    if type(node) is CallNode:
        return node.appends or ()
    return ()


def attributes_of(node: Node) -> list[tuple[Node, Node]]:
    """Returns an object's attributes. A model or a tensor doesn't work without its own."""
    if type(node) is not CallNode or type(node.state) is not Dict or module_attributes(node):
        return []
    cls = class_of(node)
    if cls is None or cls.package in ("torch", "__torch__"):
        return []
    return pairs(node.state) or []


def is_container(node: Node) -> bool:
    if type(node) is not CallNode:
        return type(node) in (Dict, List, tuple)
    return bool(pairs(node) or items_of(node) or attributes_of(node))


def keyed_members(node: Node) -> Iterator[NodeMember]:
    for position, (key, value) in enumerate(pairs(node) or ()):
        yield NodeMember(Section.ENTRY, position, key, value)
    for position, (key, value) in enumerate(attributes_of(node)):
        yield NodeMember(Section.ATTRIBUTE, position, key, value)


def item_members(items: Iterable[Node], start: int = 0) -> Iterator[NodeMember]:
    for position, value in enumerate(elements(items), start):
        yield NodeMember(Section.ITEM, position, position, value)


def members(node: Node) -> Iterator[NodeMember]:
    yield from keyed_members(node)
    yield from item_members(items_of(node))


def in_their_places(original: Node, kept: Iterable[NodeMember]) -> list[Node]:
    """Returns the items with None for each one that is left out. Only a list gets shorter."""
    by_position = {member.position: member.value for member in kept}
    if type(original) is tuple or walk.is_like_tuple(original):
        length = len(items_of(original))
    else:
        length = max(by_position, default=-1) + 1
    return [by_position.get(position) for position in range(length)]


def fill(copy: Node, original: Node, kept: Sequence[NodeMember]) -> None:
    """Gives the shallow copy of a list, a dict or an object these members only."""

    def entries(section: Section) -> list[Node]:
        return in_turn((member.key, member.value) for member in kept if member.section is section)

    items = in_their_places(original, (m for m in kept if m.section is Section.ITEM))
    if type(original) is List:
        copy.items = items
        return
    if type(original) is Dict:
        copy.items = entries(Section.ENTRY)
        return
    if pairs(original) is not None:
        copy.items = entries(Section.ENTRY)
        if original.items is None:  # Python 2 passed the entries to the constructor
            copy.arguments = ()
    if walk.is_like_tuple(original):
        copy.arguments = tuple(items)
    elif original.appends:
        copy.appends = items
    if attributes_of(original):
        copy.state = Dict(entries(Section.ATTRIBUTE))
    elif original.state is original:  # a dict that is its own `__dict__`
        copy.state = copy
