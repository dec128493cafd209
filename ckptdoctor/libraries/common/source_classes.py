"""What a release's source says of its classes: fields, parameters and exports. Nothing is run."""

import ast
import functools
from collections.abc import Iterator
from enum import Enum
from typing import Any, NamedTuple

from ckptdoctor.environments.class_source import ClassSource, Member
from ckptdoctor.environments.finder import ModulePath
from ckptdoctor.model.syntax import dotted, parse

_EMPTY = {"dict": dict, "list": list, "set": set, "tuple": tuple}


class NoValue(Enum):
    """What stands in place of a default."""

    REQUIRED = "there is none"
    COMPUTED = "only running would show it"


class Parameters(NamedTuple):
    defaults: dict[str, Any]  # by name, in order; each is a literal or a `NoValue`
    takes_others: bool  # as `**kwargs`


@functools.lru_cache(256)
def module_source(package: ModulePath, path: str) -> ast.Module | None:
    """`path` is such as "models/auto/modeling_auto.py". None if it can't be read or parsed."""
    source = functools.reduce(ModulePath.child, path.split("/"), package).read()
    return None if source is None else parse(source)


def literal(node: ast.AST) -> Any:
    """The value of a constant, or of a container of constants. Else `NoValue.COMPUTED`."""
    try:
        return ast.literal_eval(node)  # type: ignore[arg-type]
    except (ValueError, TypeError, RecursionError):
        return NoValue.COMPUTED


def texts_in(node: ast.AST) -> Iterator[str]:
    """Every string constant, at any depth."""
    for each in ast.walk(node):
        if isinstance(each, ast.Constant) and isinstance(each.value, str):
            yield each.value


def function_parameters(function: ast.FunctionDef, skipped: int = 0) -> Parameters:
    given = function.args
    by_position = [*given.posonlyargs, *given.args]
    nodes = [*[None] * (len(by_position) - len(given.defaults)), *given.defaults]
    pairs = [*zip(by_position, nodes, strict=True)][skipped:]
    pairs += zip(given.kwonlyargs, given.kw_defaults, strict=True)
    defaults = {each.arg: literal(node) if node else NoValue.REQUIRED for each, node in pairs}
    return Parameters(defaults, given.kwarg is not None)


def init_parameters(cls: ClassSource, inherited: bool = False) -> Parameters | None:
    """Those of `__init__`. With `inherited`, also those of the bases that `**kwargs` may reach.

    None if no class in the lineage has an `__init__` that was read.
    """
    found = None
    for member in cls.members("__init__"):
        if not isinstance(member.node, ast.FunctionDef):
            break
        defaults, takes_others = function_parameters(member.node, skipped=1)
        found = Parameters({**defaults, **found.defaults} if found else defaults, takes_others)
        if not (inherited and takes_others):
            break
    return found


def _field_default(value: ast.expr | None) -> Any:
    if value is None:
        return NoValue.REQUIRED
    if not isinstance(value, ast.Call) or dotted(value.func).rpartition(".")[2] != "field":
        return literal(value)
    keywords = {each.arg: each.value for each in value.keywords}
    match keywords.get("default_factory"):
        case None:
            return literal(keywords["default"]) if "default" in keywords else NoValue.REQUIRED
        case ast.Lambda(body=body):
            return literal(body)
        case ast.Name(name) if name in _EMPTY:
            return _EMPTY[name]()
    return NoValue.COMPUTED


def is_parameter(line: ast.AnnAssign) -> bool:
    if "ClassVar" in ast.unparse(line.annotation):
        return False
    keywords = line.value.keywords if isinstance(line.value, ast.Call) else ()
    return not any(each.arg == "init" and literal(each.value) is False for each in keywords)


def dataclass_fields(cls: ClassSource, undecorated: bool = False) -> dict[str, Any] | None:
    """The fields that a dataclass's `__init__` takes, with their defaults.

    With `undecorated`, classes without `@dataclass` count too, for a base that makes each subclass
    one. None if no class in the lineage is a dataclass. Fields of `cls.unread_bases` are missing.
    """
    found: dict[str, Any] | None = None
    for owner, node in reversed(cls.lineage):
        if not isinstance(node, ast.ClassDef):
            continue
        if not undecorated and "dataclass" not in Member(owner, node).decorators:
            continue
        found = found or {}
        for line in node.body:
            if isinstance(line, ast.AnnAssign) and isinstance(line.target, ast.Name):
                found[line.target.id] = _field_default(line.value)
                if not is_parameter(line):
                    del found[line.target.id]
    return found


def exported_names(module: ast.Module) -> frozenset[str]:
    """What `__all__` lists, or the `_import_structure` of a lazy module, under any condition.

    The latter's keys, which are submodules, are among them. Names that a lazy module finds by
    searching its folder are not.
    """
    found: set[str] = set()
    for node in ast.walk(module):
        match node:
            case ast.Assign([target], value) | ast.AugAssign(target, _, value):
                pass
            case ast.Call(ast.Attribute(target, "extend" | "append" | "update"), [value]):
                pass
            case _:
                continue
        table = target.value if isinstance(target, ast.Subscript) else target
        if dotted(table) in ("__all__", "_import_structure"):
            found.update(texts_in(value))
    return frozenset(found)
