"""The plain forms of the standard library's values."""

import datetime
import uuid
from typing import Any

from ckptdoctor.conversion.edits import stand_ins
from ckptdoctor.formats import nested
from ckptdoctor.libraries.common.plain_forms import NoPlainForm, PlainForm, becoming
from ckptdoctor.model.facts import Global
from ckptdoctor.pickles.nodes import ABSENT, CallNode, Dict, List, Node, callee_of, fields, sequence

LONGEST_RANGE = 1_000_000
TIMES: dict[str, Any] = {
    "datetime": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
}


def _fixed_zone(node: Node) -> datetime.timezone:
    """A named zone, such as Europe/Paris, has rules that no offset stands for."""
    match callee_of(node), getattr(node, "arguments", None):
        case ("datetime", "timezone"), (CallNode(arguments=tuple(parts)) as offset, *_):
            if callee_of(offset) == ("datetime", "timedelta"):
                return datetime.timezone(datetime.timedelta(*parts))
        case ("pytz", "_UTC"), ():
            return datetime.timezone.utc
    raise NoPlainForm("text can't keep the time zone of this time, which is no fixed offset")


def _iso_text(node: CallNode, kind: str) -> str:
    packed = nested.bytes_of(node.arguments[0]) if node.arguments else None
    try:
        zones = [_fixed_zone(zone) for zone in node.arguments[1:] if zone is not None]
        moment = TIMES[kind](packed and packed.read(), *zones)
        text = str(moment.isoformat())
        TIMES[kind].fromisoformat(text)  # the packed fields are not checked before this
    except (ValueError, TypeError, OverflowError) as error:
        raise NoPlainForm(f"this {kind} can't be read ({error})") from None
    if not zones and getattr(moment, "fold", False):
        raise NoPlainForm("text can't say that this time is the second of a repeated hour")
    return text


def _convert_range(start: int, stop: int, step: int) -> PlainForm:
    if step == 0 or range(start, stop, step)[LONGEST_RANGE:]:
        raise NoPlainForm(f"a range becomes a list of at most {LONGEST_RANGE:,} numbers")
    return becoming(List(list(range(start, stop, step))), "range", "list")


def _convert_deque(node: CallNode, cls: Global) -> PlainForm:
    """Older Pythons pass the items to the constructor, and newer ones append them."""
    given = sequence(node.arguments[0]) if node.arguments else None
    items = List([*(given or ()), *(node.appends or ())])
    match node.arguments:
        case (_, int(most)) if most < 1 << 63:
            return becoming(items, cls, f"list, without its maxlen of {most:,}")
    return becoming(items, cls, "list")


def convert(node: CallNode, cls: Global) -> PlainForm | None:
    """Returns None for a class that has no form of its own here."""
    if (text := stand_ins.path_text(node)) is not None:
        return becoming(text, cls, "str")
    if cls.module == "datetime" and cls.name in TIMES:
        return becoming(_iso_text(node, cls.name), cls, "str in ISO format")
    attributes = fields(node.state)
    match str(cls), node.arguments:
        case "builtins.bytes", ():
            return PlainForm(b"", None)
        case "builtins.frozenset", (items,) if (members := sequence(items)) is not None:
            return becoming(tuple(members), "frozenset", "tuple")
        case "builtins.range", (int(start), int(stop), int(step)):
            return _convert_range(start, stop, step)
        case "collections.defaultdict", _:
            return becoming(Dict(node.items or []), cls, "dict, without a default")
        case "collections.deque", _:
            return _convert_deque(node, cls)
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
