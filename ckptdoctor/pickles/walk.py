"""Walks a graph by key path, such as `model.layers[0].weight` or `state["a b"]`."""

import json
from collections.abc import Callable, Iterable, Iterator

from ckptdoctor.pickles.nodes import (
    ABSENT,
    CallNode,
    Dict,
    List,
    Name,
    Node,
    Persistent,
    Set,
    Span,
    callee_of,
    pairs,
)

# A linked list of steps, so that a deep graph costs no long strings until one is asked for.
Path = tuple["Path", str] | None
REGISTRIES = ("_parameters", "_buffers", "_modules")
_BRANCHES = (tuple, List, Dict, Set, CallNode, Persistent, Name)


def spell(path: Path) -> str:
    steps = []
    while path is not None:
        path, step = path
        steps.append(step)
    return "".join(reversed(steps)).removeprefix(".")


def covers(outer: str, inner: str) -> bool:
    """Whether a key path is the outer one, or lies under it."""
    return not outer or inner == outer or inner.startswith((outer + ".", outer + "["))


def is_like_tuple(node: Node) -> bool:
    """Whether an object is made of its arguments alone, as a named tuple is."""
    if type(node) is not CallNode or node.how != "new" or type(node.arguments) is not tuple:
        return False
    if not node.arguments or node.items is not None or node.appends is not None:
        return False
    callee = callee_of(node)
    return callee is not None and callee.module != "torch"


def step_for(key: Node) -> str:
    if isinstance(key, str):
        plain = key.replace(".", "").replace("-", "").replace("_", "a").isalnum()
        return f".{key}" if plain else f"[{json.dumps(key, ensure_ascii=False)}]"
    small = isinstance(key, int) and key.bit_length() <= 64
    return f"[{key}]" if small or isinstance(key, float) or key is None else "[...]"


def _indexed(items: Iterable[Node]) -> Iterator[tuple[str, Node]]:
    uncounted: list[Span] = []
    folded = 0  # how many more items the Spans so far stand for
    for index, item in enumerate(items):
        if type(item) is Span:
            uncounted.append(item)
        elif isinstance(item, _BRANCHES):
            while uncounted:
                folded += uncounted.pop().length() - 1
            yield f"[{index + folded}]", item


def children(node: Node) -> Iterator[tuple[str, Node]]:
    """What a node refers to, each with its step. Parts with no name of their own have none."""
    if type(node) is tuple:
        yield from _indexed(node)
    elif type(node) is List or type(node) is Set:
        yield from _indexed(node.items)
    elif type(node) is Persistent and type(node.identity) is tuple:
        yield from (("", part) for part in node.identity)
    entries = pairs(node, built_only=True)
    for key, value in entries or ():
        yield "", key
        yield "" if isinstance(key, str) and key in REGISTRIES else step_for(key), value
    if type(node) is CallNode:
        yield "", node.callee
        if is_like_tuple(node):
            yield from _indexed(node.arguments)
        elif type(node.arguments) is tuple and not (entries and node.items is None):
            yield from (("", argument) for argument in node.arguments)
        yield from _indexed(node.appends or ())
        if node.state is not ABSENT:
            yield from (
                ("", part) for part in (node.state if type(node.state) is tuple else [node.state])
            )


def walk(
    root: Node, enter: Callable[[Node], bool] = lambda node: True
) -> Iterator[tuple[Path, Node]]:
    """Every reference to something that is no scalar, in the order of the file.

    A shared node is given at each place, and entered at the first only. Spans hold no tensors
    and no name that doesn't also occur outside them, so they are skipped.
    """
    entered: dict[int, Node] = {}
    pending: list[tuple[Path, Iterator[tuple[str, Node]]]] = [(None, iter([("", root)]))]
    while pending:
        parent, rest = pending[-1]
        for step, node in rest:
            if isinstance(node, _BRANCHES):
                path = (parent, step) if step else parent
                yield path, node
                if id(node) not in entered and enter(node):
                    entered[id(node)] = node
                    pending.append((path, children(node)))
                    break
        else:
            pending.pop()


def key_paths(root: Node, offsets: set[int]) -> dict[int, str]:
    """The first key path of the name, call or storage at each offset."""
    found: dict[int, str] = {}
    for path, node in walk(root):
        offset = getattr(node, "offset", None)
        if offset in offsets and offset not in found:
            found[offset] = spell(path)
            if len(found) == len(offsets):
                break
    return found
