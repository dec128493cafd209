"""What a name can stand for. Plain data stands for itself, and a callable is a stand-in of ours."""

import ast
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeAlias

Value: TypeAlias = Any
ABSENT: Value = object()


class Undecided(Exception):
    """The source doesn't settle what happens next."""


class Raised(Exception):
    """The library would raise this error."""

    def __init__(self, kind: str, text: str) -> None:
        super().__init__(f"{kind}: {text}")
        self.kind = kind


class Unknown:
    """A number, a text or a tensor that was not worked out. It never holds a model's weights."""

    def _refuse(self, *others: object) -> NoReturn:
        raise Undecided("it depends on a value that is computed")

    __bool__ = __eq__ = __hash__ = __index__ = _refuse

    def __repr__(self) -> str:
        return "..."


UNKNOWN: Value = Unknown()


class Tensor(Unknown):
    """Its role is `parameter`, `buffer` for one that is saved, or empty."""

    def __init__(self, shape: tuple[int, ...] | None, role: str = "") -> None:
        self.shape, self.role = shape, role


@dataclass(frozen=True)
class Outside:
    """A dotted name in another package, such as `torch.nn.Linear`."""

    name: str

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Import:
    """It is followed only when its name is used."""

    module: str
    name: str | None = None


@dataclass(eq=False, repr=False)
class Scope:
    """The names of a module, of a class's body, or of one call."""

    module: "SourceModule"
    names: dict[str, Value] = field(default_factory=dict)
    outer: "Scope | None" = None
    # The statements that bind a name are followed when the name is first used.
    pending: dict[str, list[ast.stmt]] = field(default_factory=dict)
    body_of: "Class | None" = None


@dataclass(eq=False, repr=False)
class SourceModule:
    name: str
    is_package: bool
    text: str = ""
    stars: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.scope = Scope(self)


@dataclass(eq=False, repr=False)
class Class:
    """One of the source or, without a node, a stand-in."""

    name: str
    scope: Scope
    bases: list["Class"] = field(default_factory=list)
    node: ast.ClassDef | None = None

    def __post_init__(self) -> None:
        lineage = [self]
        for base in self.bases:  # a shared ancestor comes after all that derive from it
            lineage = [each for each in lineage if each not in base.lineage] + base.lineage
        self.lineage: list[Class] = lineage

    def derives_from(self, *names: str) -> bool:
        return any(each.name in names for each in self.lineage)

    def __or__(self, other: Value) -> tuple[Value, Value]:
        """A union, as `isinstance` takes it."""
        return self, other

    __ror__ = __or__


@dataclass(eq=False, repr=False)
class Instance:
    cls: Class
    attributes: dict[str, Value] = field(default_factory=dict)
    entries: dict[Value, Value] = field(default_factory=dict)  # if it is a dict


@dataclass(eq=False, repr=False)
class Function:
    node: ast.FunctionDef | ast.Lambda
    scope: Scope  # where it is defined
    decorators: tuple[str, ...] = ()


@dataclass(eq=False, repr=False)
class Method:
    function: Value
    owner: Value


@dataclass(eq=False, repr=False)
class ClassMethod:
    """A stand-in that gets the class as its first argument."""

    function: Value


@dataclass(eq=False, repr=False)
class Super:
    owner: Value
    after: Class


def stand_in_class(name: str, *bases: Class, **members: Value) -> Class:
    return Class(name, Scope(SourceModule("", False), members), list(bases))


def is_instance(value: Value, *class_names: str) -> bool:
    return type(value) is Instance and value.cls.derives_from(*class_names)


def do_nothing(*arguments: Value, **named: Value) -> None:
    pass


def first_argument(value: Value, *arguments: Value, **named: Value) -> Value:
    return value
