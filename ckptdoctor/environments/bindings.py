"""Which names a module's source binds, and what its classes and functions expect."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ckptdoctor.environments.symbols import Arity
from ckptdoctor.model.syntax import dotted, parse

_MAKES_NAMES = re.compile(
    rb"\b(globals|locals|vars)\(\)|\bexec\b|setattr\((sys\.modules|\w*module)|sys\.modules\["
    rb"|^\s*__getattr__\b|^\s*def __getattr__\((?!self)|, __getattr__\b",
    re.MULTILINE,
)
_MAKES_MODULES = re.compile(
    rb"sys\.modules\[(?!__name__\])[^\]]*\]\s*=[^=]|sys\.modules\.(update|setdefault)|meta_path"
    rb"|__path__\s*(=|\+=|\.)|declare_namespace"
)
FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef


class Imported(NamedTuple):
    module: str
    name: str | None  # None: the module itself


@dataclass
class Bindings:
    names: dict[str, list[ast.AST | Imported]] = field(default_factory=dict)
    for_type_checkers: dict[str, Imported] = field(default_factory=dict)
    stars: list[str] = field(default_factory=list)
    makes_names: bool = False  # in ways that only running would show
    makes_modules: bool = False


def _imports(node: ast.AST, package: str) -> Iterator[tuple[str, Imported]]:
    if isinstance(node, ast.Import):
        for alias in node.names:
            top = alias.name.partition(".")[0]
            yield alias.asname or top, Imported(alias.name if alias.asname else top, None)
    elif isinstance(node, ast.ImportFrom):
        base = package.rsplit(".", node.level - 1)[0] if node.level else ""
        module = ".".join(filter(None, (base, node.module)))
        yield from ((a.asname or a.name, Imported(module, a.name)) for a in node.names)


def read_block(statements: Iterable[ast.stmt], package: str, is_main: bool = False) -> Bindings:
    """The names that a module's or a class's body binds."""
    found = Bindings()
    pending: list[ast.AST] = [*reversed(list(statements))]
    while pending:
        node = pending.pop()
        inner = list(ast.iter_child_nodes(node))
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                found.names.setdefault(node.name, []).append(node)
                continue
            case ast.Import() | ast.ImportFrom():
                for name, imported in _imports(node, package):
                    if name == "*":
                        found.stars.append(imported.module)
                    else:
                        found.names.setdefault(name, []).append(imported)
            case ast.If(test=test) if dotted(test).endswith("TYPE_CHECKING"):
                for statement in (each for block in node.body for each in ast.walk(block)):
                    found.for_type_checkers.update(_imports(statement, package))
                inner = list(node.orelse)
            case ast.If(test=ast.Compare(ast.Name("__name__"), [ast.Eq()])) if not is_main:
                inner = list(node.orelse)
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                found.names.setdefault(name, []).append(value or node)
                continue
            case ast.Name(name, ast.Store()):
                found.names.setdefault(name, []).append(ast.Pass())
            case ast.Delete(targets):
                for target in targets:
                    found.names.pop(dotted(target), None)
        pending += inner[::-1]
    return found


def read_module(source: bytes, package: str, is_main: bool = False) -> Bindings | None:
    if (tree := parse(source)) is None:
        return None
    found = read_block(tree.body, package, is_main)
    for declared in re.findall(rb"^\s+global\s+([\w, ]+)", source, re.MULTILINE):
        for name in declared.decode().replace(",", " ").split():
            found.names.setdefault(name, []).append(ast.Pass())
    found.makes_names = bool(_MAKES_NAMES.search(source))
    found.makes_modules = bool(_MAKES_MODULES.search(source))
    return found


def arity(function: FunctionNode, skipped: int = 0) -> Arity | None:
    if function.decorator_list:
        return None
    given = function.args
    most = len(given.posonlyargs) + len(given.args) - skipped
    return Arity(max(0, most - len(given.defaults)), None if given.vararg else most)


def tuple_arity(node: ast.AST) -> Arity | None:
    """How many values a named tuple takes."""
    match node:
        case ast.Call(maker, [_, fields], []) if dotted(maker).endswith("namedtuple"):
            if isinstance(fields, ast.Constant) and isinstance(fields.value, str):
                return Arity(*[len(fields.value.replace(",", " ").split())] * 2)
            if isinstance(fields, ast.List | ast.Tuple):
                return Arity(len(fields.elts), len(fields.elts))
        case ast.ClassDef(bases=[base]) if dotted(base).endswith("NamedTuple"):
            declared = [line for line in node.body if isinstance(line, ast.AnnAssign)]
            return Arity(sum(line.value is None for line in declared), len(declared))
    return None
