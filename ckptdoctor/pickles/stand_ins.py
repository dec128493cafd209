"""The inert objects that a dry run has in place of a pickle's classes and earlier values."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any, ClassVar

from ckptdoctor.model import plugins
from ckptdoctor.model.facts import Global
from ckptdoctor.pickles.nodes import ABSENT, GETATTR, CallNode, Dict, Name

# All that the facts take from a call of data: the callee, `call` or `new`, the number of arguments,
# a dtype's code, the kind of state or its keys, and whether it gets entries and items.
Signature = tuple[Name, str, int, str | None, str | None, bool, bool]
NUMPY_DATA = ("_reconstruct", "_frombuffer", "scalar", "dtype")
TELLING_KEYS = ("_version", "-version", "_modules")  # the facts look at the values of these
MOST_LEVELS = 8  # of tuples in a key
_SCALARS = {str, int, float, bool, bytes, type(None), frozenset}


def is_data(path: Global) -> bool:
    """Whether calls of this can differ in their strings and numbers, and mean the same to us."""
    if path.package == "numpy":
        return path.name in NUMPY_DATA
    if path.package in ("torch", "copyreg") or path == GETATTR:
        return False
    return all(library.is_plain_data(*path) for library in plugins.named_by(path.module))


def is_dtype(path: Global) -> bool:
    return path.package == "numpy" and path.name == "dtype"


def signature_of(call: CallNode) -> Signature | None:
    """None for a call that no other can stand for."""
    callee, arguments, state = call.callee, call.arguments, call.state
    if type(callee) is not Name or type(arguments) is not tuple or not is_data(callee.path):
        return None
    code = arguments[0] if arguments and is_dtype(callee.path) else None
    if code is not None and not isinstance(code, str):
        return None
    if type(state) is Dict:
        if not all(isinstance(key, str) for key in state.items[::2]):
            return None
        kind: str | None = "\n".join(["dict", *state.items[::2]])
    elif type(state) is tuple and len(state) == 2 and type(state[1]) is Dict:
        kind = "slots"
    else:
        kind = None if state is ABSENT else "other"
    if kind and any(word in kind for word in TELLING_KEYS):
        return None
    filled = call.items is not None, call.appends is not None
    return callee, call.how, len(arguments), code, kind, *filled


class Unhashable:
    """Stands for an earlier list, dict or set. `True` stands for any other earlier value."""

    __slots__ = ()


class StandInClass(type):
    def __call__(cls: Any, *arguments: object) -> Any:
        made = object.__new__(cls)
        made.arity = len(arguments)
        if cls.is_dtype:
            made.code = str.__str__(arguments[0])
        cls.made.append(made)
        return made


class Instance(metaclass=StandInClass):
    """Notes its own signature, and nothing else. Each class in the pickle gets a subclass."""

    name: ClassVar[Name]
    made: ClassVar[list["Instance"]]
    is_dtype = False
    is_hashable = True
    how, arity = "call", 0
    code: str | None = None
    state: str | None = None
    has_entries = has_items = False

    def __new__(cls, *arguments: object) -> "Instance":
        if cls.is_dtype:
            raise TypeError("a dtype is made by a call")
        made = object.__new__(cls)
        made.how, made.arity = "new", len(arguments)
        cls.made.append(made)
        return made

    def __setstate__(self, state: Any) -> None:
        if self.state is not None or state is True or type(state) is Unhashable:
            raise ValueError("the state is set twice, or is an earlier value")
        if type(state) is dict:  # a dry run's dict holds only tuples of its keys
            self.state = "\n".join(itertools.chain(["dict"], *state.values()))
        elif type(state) is not tuple or len(state) != 2:
            self.state = "other"
        elif type(state[1]) is Unhashable:
            raise ValueError("the slots are an earlier value")
        else:
            self.state = "slots" if type(state[1]) is dict else "other"

    def __setitem__(self, key: object, value: object) -> None:
        self.has_entries = True

    def extend(self, items: object) -> None:
        self.has_items = True


noted_signature = operator.attrgetter(
    "name", "how", "arity", "code", "state", "has_entries", "has_items"
)


def is_hashable_type(kind: type) -> bool:
    """For any type but `tuple`."""
    return (
        kind.is_hashable if issubclass(kind, Instance) else kind in _SCALARS or kind is StandInClass
    )


def tuples_among(values: Sequence[Any]) -> list[tuple[Any, ...]]:
    return [value for value in values if type(value) is tuple]


def are_hashable(values: Sequence[Any], most: int) -> bool:
    """Goes by types and hashes nothing. It gives up beyond `most` members of tuples."""
    for _ in range(MOST_LEVELS):
        kinds = set(map(type, values))
        if not all(map(is_hashable_type, kinds - {tuple})):
            return False
        if tuple not in kinds:
            return True
        tuples = values if len(kinds) == 1 else tuples_among(values)
        most -= sum(map(len, tuples))
        if most < 0:
            return False
        values = list(itertools.chain.from_iterable(tuples))
    return False
