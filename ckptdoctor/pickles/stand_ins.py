"""The inert objects that a dry run has in place of a pickle's classes and earlier values."""

import functools
import operator
import types
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar

from ckptdoctor.model import plugins
from ckptdoctor.model.facts import Global
from ckptdoctor.pickles.hashing import UNHASHABLE_CLASSES
from ckptdoctor.pickles.nodes import ABSENT, GETATTR, CallNode, Dict, Name

# All that the facts take from a call of data: the callee, `call` or `new`, the number of arguments,
# a dtype's code, the kind of state or its keys, and whether it gets entries and items.
Signature = tuple[Name, str, int, str | None, "State", bool, bool]
State = tuple[str, ...] | str | None
NUMPY_DATA = ("_reconstruct", "_frombuffer", "scalar", "dtype")
TELLING_KEYS = ("_version", "-version", "_modules")  # the facts look at the values of these
MOST_LEVELS = 8  # of tuples in a key
_USED = (0, 0)  # no attribute has such a name, so no further object passes with this state
_SCALARS = {str, int, float, bool, bytes, type(None), frozenset}


def is_data(path: Global) -> bool:
    """Whether calls of this can differ in their strings and numbers, and mean the same to us."""
    if path.package == "numpy":
        return path.name in NUMPY_DATA
    if path.package in ("torch", "copyreg") or path == GETATTR:
        return False
    return all(library.is_plain_data(*path) for library in plugins.named_by(path.module))


def _is_function(path: Global) -> bool:
    """Whether the result is complete at once, and needs no stand-in of its own."""
    if path.package == "numpy":
        return path.name in ("_frombuffer", "scalar")
    return path.module in ("_codecs", "datetime", "decimal")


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
        if any(word in key for key in state.items[::2] for word in TELLING_KEYS):
            return None
        kind: State = ("dict", *state.items[::2])
    elif type(state) is tuple and len(state) == 2 and type(state[1]) is Dict:
        kind = "slots"
    else:
        kind = None if state is ABSENT else "other"
    filled = call.items is not None, call.appends is not None
    return callee, call.how, len(arguments), code, kind, *filled


class Unhashable:
    """Stands for an earlier list, dict or set. `True` stands for any other earlier value."""

    __slots__ = ()


_new = object.__new__
# What an Instance notes, in one number, as there may be millions.
_NEW, _ENTRIES, _ITEMS, _DICT, _SLOTS, _OTHER, _ARGUMENT = (1 << bit for bit in range(7))
_ANY_STATE = _DICT | _SLOTS | _OTHER


class _Class(type):
    def __call__(cls: Any, *arguments: object) -> Any:
        made = _new(cls)
        made.notes = len(arguments) * _ARGUMENT
        if cls.is_dtype:
            made.code = str.__str__(arguments[0])
        cls.made.append(made)
        return made


class Instance(metaclass=_Class):
    """Notes how it was made and filled. Each class in the pickle gets a subclass."""

    made: ClassVar[list["Instance"]]
    diverted: ClassVar[list[Any]]
    is_dtype: ClassVar[bool]
    is_hashable: ClassVar[bool]
    notes: int
    code: str | None = None
    keys: tuple[str, ...] = ()  # of its state

    def __new__(cls, *arguments: object) -> "Instance":
        made = _new(cls)
        made.notes = len(arguments) * _ARGUMENT + _NEW
        cls.made.append(made)
        return made

    def __setstate__(self, state: Any) -> None:
        kind = type(state)
        if self.notes & _ANY_STATE or state is True or kind is Unhashable:
            raise ValueError("the state is set twice, or is an earlier value")
        if kind is dict:  # a pickler fills it just before, and a dry run leaves it no keys
            self.notes += _DICT
            if state:
                self.keys = self.diverted[-1][::2]
                self.diverted.append(_USED)
        elif kind is not tuple or len(state) != 2:
            self.notes += _OTHER
        elif type(state[1]) is Unhashable:
            raise ValueError("the slots are an earlier value")
        else:
            self.notes += _SLOTS if type(state[1]) is dict else _OTHER

    def __setitem__(self, key: object, value: object) -> None:
        self.notes |= _ENTRIES

    def extend(self, items: object) -> None:
        self.notes |= _ITEMS


def _signature(name: Name, notes: int, detail: Any = ()) -> Signature:
    """`detail` is a dtype's code, or the keys of another object's state."""
    code, keys = (detail, ()) if is_dtype(name.path) else (None, detail)
    states: dict[int, State] = {0: None, _DICT: ("dict", *keys), _SLOTS: "slots", _OTHER: "other"}
    how, state = "new" if notes & _NEW else "call", states[notes & _ANY_STATE]
    return name, how, notes // _ARGUMENT, code, state, bool(notes & _ENTRIES), bool(notes & _ITEMS)


class Callees:
    """Makes the stand-ins for a pickle's classes and functions, and sums up their calls."""

    def __init__(self, diverted: list[Any]) -> None:
        self.diverted = diverted  # the items that the dry run keeps from dicts and sets
        self.stand_ins: dict[Name, object] = {}
        self.made: dict[Name, list[Any]] = {}  # instances, or a function's numbers of arguments

    def stand_in(self, name: Name) -> object:
        if name not in self.stand_ins:
            made = self.made[name] = []

            def function(*arguments: object) -> bool:
                made.append(len(arguments))
                return True

            attributes = {
                "made": made,
                "diverted": self.diverted,
                "is_dtype": is_dtype(name.path),
                "is_hashable": name.path not in UNHASHABLE_CLASSES,
            }
            is_function = _is_function(name.path)
            self.stand_ins[name] = function if is_function else _Class("", (Instance,), attributes)
        return self.stand_ins[name]

    def signatures(self) -> Counter[Signature]:
        found: Counter[Signature] = Counter()
        for name, made in self.made.items():
            if _is_function(name.path):
                for arity, count in Counter(made).items():
                    found[_signature(name, arity * _ARGUMENT)] = count
                continue
            noted = operator.attrgetter("notes", "code" if is_dtype(name.path) else "keys")
            for (notes, detail), count in Counter(map(noted, made)).items():
                found[_signature(name, notes, detail)] += count
        return found

    def forget_calls(self) -> None:
        for made in self.made.values():
            made.clear()


_CALLEES = (_Class, types.FunctionType)


def is_hashable_type(kind: type) -> bool:
    """For any type but `tuple`."""
    return kind.is_hashable if issubclass(kind, Instance) else kind in _SCALARS or kind in _CALLEES


def tuples_among(values: Sequence[Any]) -> list[tuple[Any, ...]]:
    return [value for value in values if type(value) is tuple]


def are_hashable(values: Sequence[Any], kinds: set[type], most: int) -> bool:
    """Goes by their types and hashes nothing. It gives up beyond `most` members of tuples."""
    for _ in range(MOST_LEVELS):
        if not all(map(is_hashable_type, kinds - {tuple})):
            return False
        if tuple not in kinds:
            return True
        tuples = values if len(kinds) == 1 else tuples_among(values)
        most -= sum(map(len, tuples))
        if most < 0:
            return False
        values = functools.reduce(operator.iadd, tuples, list[Any]())
        kinds = set(map(type, values))
    return False
