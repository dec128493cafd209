"""Says whether a load could hash a value, as it must for a dict's key and a set's member."""

from ckptdoctor.pickles.nodes import Blob, CallNode, Dict, List, Name, Node, Set

UNHASHABLE_CLASSES = {
    ("builtins", "set"), ("builtins", "list"), ("builtins", "dict"), ("builtins", "bytearray"),
    ("collections", "OrderedDict"), ("collections", "defaultdict"), ("collections", "Counter"),
    ("collections", "deque"),
}  # fmt: skip


def _unhashable_type(node: Node) -> str | None:
    if type(node) is List or type(node) is Dict or (type(node) is Set and not node.frozen):
        return type(node).__name__.lower()
    if type(node) is Blob and node.kind == "bytearray":
        return node.kind
    if type(node) is CallNode and type(node.callee) is Name:
        return node.callee.path.name if node.callee.path in UNHASHABLE_CLASSES else None
    return None


class Hashing:
    """Looks into each nested tuple once, however deep it lies and however often it is shared."""

    def __init__(self) -> None:
        self.tuples: dict[int, tuple[Node, str | None]] = {}  # by id: the tuple, and the answer

    def obstacle(self, node: Node) -> str | None:
        """The name of a type that keeps a value from being hashed, if it is or holds one."""
        if type(node) is not tuple:
            return _unhashable_type(node)
        if len(node) <= 8 and tuple not in map(type, node):
            return next(filter(None, map(_unhashable_type, node)), None)
        pending = [node]
        while pending:
            outer = pending.pop()
            if id(outer) in self.tuples:
                continue
            if new := [
                part for part in outer if type(part) is tuple and id(part) not in self.tuples
            ]:
                pending += [outer, *new]
            else:
                self.tuples[id(outer)] = outer, next(filter(None, map(self._known, outer)), None)
        return self._known(node)

    def _known(self, node: Node) -> str | None:
        return self.tuples[id(node)][1] if type(node) is tuple else _unhashable_type(node)

    def check(self, keys: list[Node]) -> None:
        for key in keys:
            if type(key) is not str and (kind := self.obstacle(key)):
                raise ValueError(f"has a key of the unhashable type '{kind}'")
