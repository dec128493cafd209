"""The plain forms of the standard library's values."""

import uuid

from ckptdoctor.conversion.edits import stand_ins
from ckptdoctor.conversion.edits.plain import times
from ckptdoctor.conversion.edits.plain.forms import Form, NoPlainForm, becoming
from ckptdoctor.model.facts import Global
from ckptdoctor.pickles.nodes import ABSENT, CallNode, Dict, List, fields, sequence

LONGEST_RANGE = 1_000_000


def _of_range(start: int, stop: int, step: int) -> Form:
    if step == 0 or range(start, stop, step)[LONGEST_RANGE:]:
        raise NoPlainForm(f"a range becomes a list of at most {LONGEST_RANGE:,} numbers")
    return becoming(List(list(range(start, stop, step))), "range", "list")


def _of_deque(node: CallNode, cls: Global) -> Form:
    """Older Pythons pass the items to the constructor, and newer ones append them."""
    given = sequence(node.arguments[0]) if node.arguments else None
    items = List([*(given or ()), *(node.appends or ())])
    match node.arguments:
        case (_, int(most)) if most < 1 << 63:
            return becoming(items, cls, f"list, without its maxlen of {most:,}")
    return becoming(items, cls, "list")


def convert(node: CallNode, cls: Global) -> Form | None:
    """Returns None for a class that has no form of its own here."""
    if (text := stand_ins.path_text(node)) is not None:
        return becoming(text, cls, "str")
    if cls.module == "datetime" and cls.name in times.CLASSES:
        return becoming(times.as_text(node, cls.name), cls, "str in ISO format")
    attributes = fields(node.state)
    match str(cls), node.arguments:
        case "builtins.bytes", ():
            return Form(b"", None)
        case "builtins.frozenset", (items,) if (members := sequence(items)) is not None:
            return becoming(tuple(members), "frozenset", "tuple")
        case "builtins.range", (int(start), int(stop), int(step)):
            return _of_range(start, stop, step)
        case "collections.defaultdict", _:
            return becoming(Dict(node.items or []), cls, "dict, without a default")
        case "collections.deque", _:
            return _of_deque(node, cls)
        case "collections.UserDict" | "collections.UserList", _ if list(attributes) == ["data"]:
            return becoming(attributes["data"], cls, "dict" if "Dict" in cls.name else "list")
        case "decimal.Decimal" | "fractions.Fraction", (str(number),):
            return becoming(number, cls, "str")
        case "fractions.Fraction", (int(above), int(below)) if max(abs(above), below) < 1 << 4096:
            return becoming(f"{above}/{below}", cls, "str")
        case "random.Random", () if node.state is not ABSENT:
            return becoming(node.state, cls, "plain copy of its state")
        case "uuid.UUID", _ if type(bits := attributes.get("int")) is int:
            if 0 <= bits < 1 << 128:
                return becoming(str(uuid.UUID(int=bits)), cls, "str")
    return None
