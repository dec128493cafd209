"""Dates and times as text in ISO format."""

import datetime
from typing import Any

from ckptdoctor.conversion.edits.plain.forms import NoPlainForm
from ckptdoctor.formats import nested
from ckptdoctor.pickles.nodes import CallNode, Node, callee_of

CLASSES: dict[str, Any] = {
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


def as_text(node: CallNode, kind: str) -> str:
    packed = nested.bytes_of(node.arguments[0]) if node.arguments else None
    try:
        zones = [_fixed_zone(zone) for zone in node.arguments[1:] if zone is not None]
        moment = CLASSES[kind](packed and packed.read(), *zones)
        text = str(moment.isoformat())
        CLASSES[kind].fromisoformat(text)  # the packed fields are not checked before this
    except (ValueError, TypeError, OverflowError) as error:
        raise NoPlainForm(f"this {kind} can't be read ({error})") from None
    if not zones and getattr(moment, "fold", False):
        raise NoPlainForm("text can't say that this time is the second of a repeated hour")
    return text
