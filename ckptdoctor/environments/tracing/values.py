"""What is known of a value while source is followed.

None, numbers, strings and tuples stand for themselves, and a `Held` for a saved object.
"""

import ast
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple, TypeAlias

from ckptdoctor.environments.class_source import Member
from ckptdoctor.model.facts import Global, Held

Value: TypeAlias = Any


class Vague(Enum):
    UNKNOWN = "any value"
    SOMETHING = "any value but None"


UNKNOWN, SOMETHING = Vague.UNKNOWN, Vague.SOMETHING


@dataclass(frozen=True)
class Table:
    """A dict that the source spells out."""

    items: tuple[tuple[Value, Value], ...]


@dataclass(frozen=True)
class Method:
    owner: Held
    member: Member


@dataclass(frozen=True)
class Outside:
    """A dotted name of a module's, which is looked up only if that matters."""

    name: Global


class Arguments(NamedTuple):
    positional: tuple[Value, ...] = ()
    named: tuple[tuple[str, Value], ...] = ()
    has_others: bool = False  # any parameter that these don't fill may be given too

    @property
    def held(self) -> list[Held]:
        values = (*self.positional, *(value for _, value in self.named))
        return [value for value in values if type(value) is Held]


@dataclass
class Frame:
    """One call of a function, at one point."""

    function: Member
    variables: dict[str, Value]
    is_certain: bool  # the call of the model always gets here
    owner: Held | None = None  # `self`
    is_guarded: bool = False  # an AttributeError would be caught
    has_left: bool = False  # by `return`, `break` or `continue`
    results: list[Value] = field(default_factory=list)

    def branch(self) -> "Frame":
        """For code that may or may not run."""
        return replace(self, variables=dict(self.variables), is_certain=False)


def is_constant(value: Value) -> bool:
    if type(value) is tuple:
        return all(map(is_constant, value))
    return value is None or type(value) in (bool, int, float, str)


def truth(value: Value) -> bool | None:
    if is_constant(value) or type(value) is tuple:
        return bool(value)
    return bool(value.items) if type(value) is Table else None


def either(*values: Value) -> Value:
    """What is known of a value that is one of these."""
    if all(value == values[0] for value in values):
        return values[0]
    may_be_none = any(v is None or v is UNKNOWN or type(v) is Outside for v in values)
    return UNKNOWN if may_be_none else SOMETHING


def spelled_out(node: ast.AST) -> Value:
    """The value of a literal that nothing will change."""
    match node:
        case ast.Constant(value) if is_constant(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
            return -number
        case ast.Tuple(items) | ast.List(items) | ast.Set(items):
            return tuple(map(spelled_out, items))
        case ast.Dict(keys, values):
            found = [spelled_out(key) if key else UNKNOWN for key in keys]
            if all(map(is_constant, found)):
                return Table(tuple(zip(found, map(spelled_out, values), strict=True)))
    return UNKNOWN


def compare(left: Value, operator: ast.cmpop, right: Value) -> Value:
    if isinstance(operator, ast.IsNot | ast.NotEq | ast.NotIn):
        opposites = {ast.IsNot: ast.Is(), ast.NotEq: ast.Eq(), ast.NotIn: ast.In()}
        answer = compare(left, opposites[type(operator)], right)
        return answer if answer is UNKNOWN else not answer
    if isinstance(operator, ast.Is) and right is None:
        return UNKNOWN if left is UNKNOWN or type(left) is Outside else left is None
    if type(right) is Table and isinstance(operator, ast.In):
        right = tuple(key for key, _ in right.items)
    if not (is_constant(left) and is_constant(right)):
        return UNKNOWN
    match operator, left, right:
        case ast.Eq(), _, _:
            return left == right
        case ast.Is(), _, bool():
            return left is right
        case (ast.In(), _, tuple()) | (ast.In(), str(), str()):
            return left in right
        case (ast.Lt() | ast.GtE(), int() | float(), int() | float()):
            return (left < right) == isinstance(operator, ast.Lt)
        case (ast.Gt() | ast.LtE(), int() | float(), int() | float()):
            return (left > right) == isinstance(operator, ast.Gt)
    return UNKNOWN
