"""Names the forms of pandas objects that only some releases of pandas rebuild."""

from collections.abc import Iterator

from ckptdoctor.formats.nested import bytes_of
from ckptdoctor.libraries.pandas import ALONE
from ckptdoctor.pickles.nodes import CallNode, Dict, Node, Pickle, class_of, fields

NANOSECONDS = 10  # as numpy numbers its units
MD5_OF_FIELDS = 223698104  # of `NDArrayBacked`; Cython 3 stores a SHA-256 in its place


def _unit(dtype: Node) -> bytes | None:
    """Of a numpy dtype of times, or of a pandas one with a zone."""
    match dtype:
        case CallNode(state=(*_, (_, (unit, _, _, _)))) if content := bytes_of(unit):
            return content.read(0, 8)
        case CallNode(state=Dict() as state) if isinstance(unit := fields(state).get("unit"), str):
            return unit.encode(errors="replace")
    return None


def _forms(call: CallNode, function: str) -> Iterator[str]:
    state = fields(call.state)
    if "_mgr" in state:
        yield "manager"
    match function, call.arguments, call.state:
        case "StringDtype", (_, _), _:
            yield "string dtype with a missing value"
        case "PeriodDtype", (), _:
            yield "period dtype without arguments"
        case "PeriodArray", _, Dict():
            yield "period array from a dict"
        case "__pyx_unpickle_PeriodMixin", _, _:
            yield "period array by its mixin"
        case "Timestamp", (_, _, zone), _ if zone is not None:
            yield "timestamp with a zone, by its constructor"
        case "_new_DatetimeIndex", (_, parts), _:
            index = fields(parts)
            match index.get("data"):
                case CallNode(state=(_, _, *rest)) if index.get("freq") is not None:
                    if not any("_freq" in fields(attributes) for attributes in rest):
                        yield "frequency beside its array"
        case "_unpickle_timestamp" | "_timedelta_unpickle", (*_, int(unit)), _:
            yield "scalar with a unit"
            if unit != NANOSECONDS:
                yield "scalar in another unit"
        case "__pyx_unpickle_NDArrayBacked", (_, checksum, *_), (dtype, _, *attributes):
            if not attributes:
                yield "array without attributes"
            if _unit(dtype) not in (None, b"ns"):
                yield "times in another unit"
            if checksum != MD5_OF_FIELDS:
                yield "array with another checksum"


def pickle_traits(pickle: Pickle) -> Iterator[tuple[str, int]]:
    for call in pickle.calls:
        if (cls := class_of(call)) and cls.package == "pandas":
            yield from ((f"pandas {form}", call.offset) for form in _forms(call, cls.name))
    top = class_of(pickle.root) if type(pickle.root) is CallNode else None
    if top and top.package == "pandas":
        yield ALONE, -1
