"""The JSON in which datasets describes its columns.

A node is a dict with a `_type`, a dict of named nodes (a struct), or a list of one node. A
`Sequence` of a struct stands for a struct of lists; a `List` of a struct for a list of structs.
"""

from collections.abc import Iterator
from enum import Enum
from typing import Any

LISTS = ("Sequence", "List", "LargeList")
SCALARS = ("Value", "ClassLabel")


class Trait(Enum):
    """Something in the features that not every release reads alike."""

    OMITS_LENGTH = "a Sequence without its length"
    FIXED_LIST_OF_STRUCTS = "a List of dicts with a fixed length"
    SEQUENCE_OF_LISTS = "a Sequence of a dict of Sequences"


def type_of(node: Any) -> str | None:
    """A column may itself be named `_type`."""
    name = node.get("_type") if isinstance(node, dict) else None
    return name if isinstance(name, str) else None


def _is_struct(node: Any) -> bool:
    return isinstance(node, dict) and type_of(node) is None


def _children(node: Any) -> list[Any]:
    if isinstance(node, list):
        return node
    if type_of(node) is None:
        return list(node.values())
    return [node["feature"]] if type_of(node) in LISTS else []


def nodes(root: Any) -> Iterator[Any]:
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += _children(node)


def _holds_only_lists(struct: dict[str, Any]) -> bool:
    return all(
        type_of(n) == "List" or (type_of(n) == "Sequence" and not _is_struct(n["feature"]))
        for n in struct.values()
    )


def traits(root: Any) -> Iterator[Trait]:
    for node in nodes(root):
        kind = type_of(node)
        if kind in ("Sequence", "List") and "length" not in node:
            yield Trait.OMITS_LENGTH
        if kind == "List" and _is_struct(node["feature"]) and node.get("length", -1) != -1:
            yield Trait.FIXED_LIST_OF_STRUCTS
        if kind == "Sequence" and _is_struct(inner := node["feature"]) and _holds_only_lists(inner):
            yield Trait.SEQUENCE_OF_LISTS


def _mapped(node: Any, change: Any) -> Any:
    if isinstance(node, list):
        return [change(child) for child in node]
    if type_of(node) is None:
        return {name: change(child) for name, child in node.items()}
    return node | {"feature": change(node["feature"])} if type_of(node) in LISTS else node


def with_old_lists(node: Any) -> Any:
    """The same Arrow types, in the spelling that every release reads."""
    node = _mapped(node, with_old_lists)
    if type_of(node) not in ("Sequence", "List"):
        return node
    inner, length = node["feature"], node.get("length", -1)
    is_plain = isinstance(inner, list) or type_of(inner) in SCALARS + LISTS
    if node["_type"] == "List" and length == -1 and not is_plain:
        return [inner]
    return node | {"_type": "Sequence", "length": length}


def with_plain_structs(node: Any) -> Any:
    """A `Sequence` of a struct, spelled as the struct of lists that it stands for."""
    if type_of(node) == "Sequence" and _is_struct(node["feature"]):
        as_lists = {
            name: node | {"_type": "List", "feature": n} for name, n in node["feature"].items()
        }
        return with_old_lists(_mapped(as_lists, with_plain_structs))
    return _mapped(node, with_plain_structs)


def fits(node: Any, arrow_type: Any) -> bool:
    """Whether lists and structs nest as in the Arrow type. Other types are not compared."""
    node, name = with_plain_structs(node), str(arrow_type)
    is_list = name.startswith(("list<", "large_list<", "fixed_size_list<"))
    if isinstance(node, list) or type_of(node) in LISTS:
        return is_list and fits(_children(node)[0], arrow_type.value_type)
    if type_of(node) is None:
        fields = {field.name: field.type for field in arrow_type} if name[:7] == "struct<" else None
        return (
            fields is not None
            and fields.keys() == node.keys()
            and all(fits(node[key], fields[key]) for key in node)
        )
    return type_of(node) not in SCALARS or not (is_list or name.startswith("struct<"))
