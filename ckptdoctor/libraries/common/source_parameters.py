"""The parameters of a function or of a dataclass, as their source has them."""

import ast
from enum import Enum
from typing import Any, NamedTuple


class NoValue(Enum):
    """What stands in place of a default."""

    REQUIRED = "there is none"
    COMPUTED = "only running would show it"


class Parameters(NamedTuple):
    defaults: dict[str, Any]  # by name, in order; each is a literal or a `NoValue`
    takes_others: bool  # as `**kwargs`


def literal(node: ast.expr) -> Any:
    """The value of a constant, or of a container of constants. Else `NoValue.COMPUTED`."""
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError, RecursionError):
        return NoValue.COMPUTED


def function_parameters(function: ast.FunctionDef, skipped: int = 0) -> Parameters:
    given = function.args
    by_position = [*given.posonlyargs, *given.args]
    nodes = [*[None] * (len(by_position) - len(given.defaults)), *given.defaults]
    pairs = [*zip(by_position, nodes, strict=True)][skipped:]
    pairs += zip(given.kwonlyargs, given.kw_defaults, strict=True)
    defaults = {each.arg: literal(node) if node else NoValue.REQUIRED for each, node in pairs}
    return Parameters(defaults, given.kwarg is not None)


def is_parameter(line: ast.AnnAssign) -> bool:
    if "ClassVar" in ast.unparse(line.annotation):
        return False
    keywords = line.value.keywords if isinstance(line.value, ast.Call) else ()
    return not any(each.arg == "init" and literal(each.value) is False for each in keywords)
