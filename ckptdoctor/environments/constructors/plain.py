"""The operations on plain data. Only these are ever carried out, and only on values of our own."""

import ast
import operator
import re
from collections.abc import Callable

from packaging.version import Version

from ckptdoctor.environments.constructors.values import (
    UNKNOWN,
    Class,
    Outside,
    Raised,
    Tensor,
    Undecided,
    Unknown,
    Value,
)

MOST_ITEMS = 1_000_000
MOST_BITS = 4096
OPERATORS: dict[type, Callable[..., Value]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_METHODS = {
    str: "startswith endswith lower upper split rsplit strip lstrip rstrip replace join find count "
    "removeprefix removesuffix partition rpartition isdigit",
    list: "append extend insert pop remove index count copy reverse sort",
    tuple: "index count",
    dict: "get pop setdefault update keys values items copy",
    set: "add update discard remove union intersection difference issubset copy",
    float: "is_integer",
    Version: "base_version release major minor",
    re.Pattern: "search match fullmatch sub groupindex pattern",
    re.Match: "group groups groupdict start end lastgroup",
}
METHODS = {kind: frozenset(names.split()) for kind, names in _METHODS.items()}
VIEWS: tuple[Value, ...] = (type({}.keys()), type({}.values()), type({}.items()))
CONTAINERS = (list, tuple, dict, set, frozenset, range, str, *VIEWS)


def carry_out(function: Callable[..., Value], /, *arguments: Value, **named: Value) -> Value:
    """An error of types may come from a record of ours, so it settles nothing."""
    try:
        return function(*arguments, **named)
    except (KeyError, IndexError, ZeroDivisionError) as error:
        raise Raised(type(error).__name__, str(error)) from None
    except (TypeError, ValueError, AttributeError, OverflowError, re.error) as error:
        raise Undecided(f"it may raise {type(error).__name__}: {error}") from None


def _is_too_large(kind: type, left: Value, right: Value) -> bool:
    if kind is ast.Mult and isinstance(left, int) and not isinstance(right, int):
        left, right = right, left
    if not isinstance(right, int):
        return False
    if kind is ast.Mult and isinstance(left, CONTAINERS):
        return len(left) * right > MOST_ITEMS
    if kind is ast.Pow and isinstance(left, int):
        return left.bit_length() * right > MOST_BITS
    return kind is ast.Mult and isinstance(left, int) and left.bit_length() > MOST_BITS


def operate(kind: type, *operands: Value) -> Value:
    if any(isinstance(each, Unknown) for each in operands):
        tensors = [each for each in operands if not isinstance(each, int | float)]
        shapes = {each.shape if type(each) is Tensor else None for each in tensors}
        return Tensor(shapes.pop()) if len(shapes) == 1 and None not in shapes else UNKNOWN
    if kind not in (ast.Eq, ast.NotEq):
        if any(type(each) in (Outside, Class) or callable(each) for each in operands):
            return UNKNOWN  # such as a union of types
    if kind is ast.Mod and isinstance(operands[0], str):
        return UNKNOWN
    if kind not in OPERATORS or _is_too_large(kind, operands[0], operands[-1]):
        raise Undecided("a value is too large, or is computed in an unusual way")
    return carry_out(OPERATORS[kind], *operands)


def as_text(value: Value) -> str:
    """For a message or a name."""
    return str(carry_out(str, value)) if value is None or _is_data(value) else "..."


def _is_data(value: Value) -> bool:
    return isinstance(value, (int, float, Outside, *CONTAINERS))
