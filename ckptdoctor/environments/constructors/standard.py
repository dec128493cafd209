"""Stand-ins for the builtins, and for the few parts of the standard library that models use."""

import functools
import itertools
import math
import re
from collections.abc import Callable

from packaging.version import Version

from ckptdoctor.environments.constructors import plain
from ckptdoctor.environments.constructors.objects import Objects
from ckptdoctor.environments.constructors.values import (
    ABSENT,
    UNKNOWN,
    Class,
    Function,
    Instance,
    Method,
    Outside,
    Tensor,
    Undecided,
    Unknown,
    Value,
    do_nothing,
    first_argument,
    is_instance,
    stand_in_class,
)

TYPES = (bool, int, float, str, list, tuple, dict, set, frozenset)
# What `isinstance` makes of the classes of other packages.
KINDS: dict[str, tuple[type, ...]] = {
    "Iterable": plain.CONTAINERS,
    "Sequence": (list, tuple, str),
    "Mapping": (dict,),
    "Dict": (dict,),
    "List": (list,),
    "Tensor": (Tensor,),
    "dtype": (Outside,),
    "PathLike": (),
}
NO_DEFAULT = object()


def copied(value: Value, copies: dict[int, Value]) -> Value:
    """A deep copy."""
    if id(value) in copies:
        return copies[id(value)]
    if type(value) is Instance:
        copy = copies[id(value)] = Instance(value.cls)
        copy.attributes = copied(value.attributes, copies)
        copy.entries = copied(value.entries, copies)
        return copy
    if type(value) is Tensor:
        return copies.setdefault(id(value), Tensor(value.shape, value.role))
    if type(value) is dict:
        return {key: copied(item, copies) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(copied(item, copies) for item in value)
    return value


def _shallow_copy(value: Value) -> Value:
    if type(value) is Instance:
        return Instance(value.cls, dict(value.attributes), dict(value.entries))
    return value.copy() if type(value) in (list, dict, set) else value


def _of_numbers(function: Callable[..., Value]) -> Callable[..., Value]:
    def compute(*arguments: Value, **named: Value) -> Value:
        items = arguments[0] if arguments and type(arguments[0]) in (list, tuple) else ()
        if any(isinstance(each, Unknown) for each in (*arguments, *items)):
            return UNKNOWN
        return function(*arguments, **named)

    return compute


def _range(*ends: int) -> range:
    if len(range(*ends)) > plain.MOST_ITEMS:
        raise Undecided(f"it counts to more than {plain.MOST_ITEMS:,}")
    return range(*ends)


def _is_of_kind(value: Value, kind: Value) -> bool:
    if type(kind) is tuple:
        return any(_is_of_kind(value, each) for each in kind)
    if type(kind) is Class and kind.name == "Parameter":
        return type(value) is Tensor and value.role == "parameter"
    if type(kind) is Class:
        return type(value) is Instance and kind in value.cls.lineage
    if value is UNKNOWN and kind not in (list, tuple, dict):
        raise Undecided("it asks for the type of a value that is computed")
    if type(kind) is Outside and kind.name.rpartition(".")[2] in KINDS:
        return isinstance(value, KINDS[kind.name.rpartition(".")[2]])
    return isinstance(value, kind) or (kind is dict and is_instance(value, "OrderedDict"))


def _dict_class() -> Class:
    def method(name: str) -> Callable[..., Value]:
        return lambda self, *more, **named: getattr(self.entries, name)(*more, **named)

    names = (*plain.METHODS[dict], "__getitem__", "__setitem__", "__contains__", "__len__")
    members = {name: method(name) for name in names}
    return stand_in_class(
        "OrderedDict", __init__=method("update"), __iter__=method("keys"), **members
    )


def _of_objects(source: Objects) -> dict[str, Value]:
    def length(value: Value) -> Value:
        if type(value) is Instance:
            return source.call_method(value, "__len__")
        return len(source.items_of(value) if type(value) is Tensor else value)

    def is_callable(value: Value) -> bool:
        if type(value) is Instance:
            return (
                is_instance(value, "Module") or source.member(value.cls, "__call__") is not ABSENT
            )
        if value is UNKNOWN:
            raise Undecided("it asks whether a value that is computed can be called")
        return callable(value) or type(value) in (Function, Method, Class, Outside)

    def import_module(name: str, package: str = "") -> Value:
        return source.module(package + name if name.startswith(".") else name)

    def partial(function: Value, *given: Value, **fixed: Value) -> Value:
        return lambda *more, **named: source.call(function, *given, *more, **fixed | named)

    return {
        "len": length,
        "getattr": source.attribute,
        "setattr": source.set_attribute,
        "hasattr": lambda owner, name: source.attribute(owner, name, NO_DEFAULT) is not NO_DEFAULT,
        "delattr": lambda owner, name: owner.attributes.pop(name),
        "object.__init__": do_nothing,
        "object.__getattribute__": lambda owner, name: source.own_attribute(owner, name),
        "object.__setattr__": lambda *arguments: source.set_own_attribute(*arguments),
        "isinstance": _is_of_kind,
        "issubclass": lambda cls, base: base in cls.lineage,
        "callable": is_callable,
        "type": lambda value: value.cls if type(value) is Instance else type(value),
        "importlib.import_module": import_module,
        "functools.partial": partial,
        "copy.deepcopy": lambda value: copied(value, {}),
        "copy.copy": _shallow_copy,
    }


def _of_sequences(source: Objects) -> dict[str, Value]:
    """An iterator is a list here."""
    items = source.items_of

    def in_order(values: Value, key: Value = None, reverse: bool = False) -> list[Value]:
        by = key and functools.partial(source.call, key)
        return sorted(items(values), key=by, reverse=reverse)

    def zipped(*columns: Value, strict: bool = False) -> list[Value]:
        rows = (each if type(each) is itertools.cycle else items(each) for each in columns)
        return list(itertools.islice(zip(*rows, strict=strict), plain.MOST_ITEMS))

    return {
        "range": _range,
        "sorted": in_order,
        "zip": zipped,
        "enumerate": lambda values, start=0: list(enumerate(items(values), start)),
        "reversed": lambda values: items(values)[::-1],
        "map": lambda function, values: [source.call(function, each) for each in items(values)],
        "filter": lambda test, values: [each for each in items(values) if source.call(test, each)],
        "iter": items,
        "next": lambda values, *default: values.pop(0) if values else default[0],
        "any": lambda values: any(items(values)),
        "all": lambda values: all(items(values)),
        "itertools.count": lambda: [UNKNOWN] * 10_000,
        "itertools.cycle": lambda values: itertools.cycle(items(values)),
        "itertools.product": lambda *parts: list(
            itertools.islice(itertools.product(*map(items, parts)), plain.MOST_ITEMS)
        ),
        "itertools.chain": lambda *parts: [each for part in parts for each in items(part)],
    }


def stand_ins(source: Objects) -> dict[str, Value]:
    found: dict[str, Value] = {**_of_objects(source), **_of_sequences(source)}
    for kind in TYPES:  # the name is the type, for `isinstance`, and `name()` is its call
        found[kind.__name__] = kind
        found[f"{kind.__name__}()"] = _of_numbers(kind) if kind in (int, float) else kind
    for function in (min, max, sum, abs, round, divmod):
        found[function.__name__] = _of_numbers(function)
    for name in ("ceil", "floor", "sqrt", "log", "log2", "prod", "gcd"):
        found[f"math.{name}"] = _of_numbers(getattr(math, name))
    for name in ("compile", "search", "match", "fullmatch", "sub", "subn", "escape"):
        found[f"re.{name}"] = getattr(re, name)
    return found | {
        "math.pi": math.pi,
        "str()": plain.as_text,
        "collections.OrderedDict": _dict_class(),
        "collections.defaultdict": _default_dict(source),
        "functools.wraps": lambda function: first_argument,
        "typing.TYPE_CHECKING": True,  # a lazy module has its imports there
        "packaging.version.parse": Version,
        "packaging.version.Version": Version,
        "Version()": _of_numbers(Version),
        "typing.cast": lambda kind, value: value,
    }


def _default_dict(source: Objects) -> Class:
    def start(self: Instance, make: Value) -> None:
        self.attributes["default_factory"] = make

    def item(self: Instance, key: Value) -> Value:
        if self.entries.get(key, ABSENT) is ABSENT:
            self.entries[key] = source.call(self.attributes["default_factory"])
        return self.entries[key]

    return stand_in_class("defaultdict", _dict_class(), __init__=start, __getitem__=item)
