"""Finds what a name stands for, and reads a module only when one of its names is needed."""

import ast
import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from ckptdoctor.environments.constructors.values import (
    ABSENT,
    Import,
    Outside,
    Scope,
    SourceModule,
    Undecided,
    Value,
)
from ckptdoctor.environments.finder import Finder, Module, ModulePath
from ckptdoctor.model.syntax import dotted, parse

MOST_STEPS = 4_000_000
MOST_STAR_IMPORTS = 20


def bound_name(function: ast.FunctionDef) -> str:
    """The setter of a property `x` has the name `x.setter`."""
    roles = (dotted(each) for each in function.decorator_list)
    return next((each for each in roles if each.startswith(f"{function.name}.")), function.name)


def imports(node: ast.Import | ast.ImportFrom, module: SourceModule) -> dict[str, Import]:
    found = {}
    if isinstance(node, ast.Import):
        for alias in node.names:
            top = alias.name.partition(".")[0]
            found[alias.asname or top] = Import(alias.name if alias.asname else top)
        return found
    levels = node.level - module.is_package
    base = module.name.rsplit(".", levels)[0] if node.level else ""
    source = ".".join(filter(None, (base, node.module)))
    return {alias.asname or alias.name: Import(source, alias.name) for alias in node.names}


def _changed_names(node: ast.AST, module: SourceModule) -> Iterator[str]:
    """The names that a statement binds, or whose values it changes."""
    match node:
        case ast.FunctionDef():
            yield bound_name(node)
        case ast.ClassDef(name) | ast.Name(name) | ast.Subscript(ast.Name(name)):
            yield name
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "update" | "append" | "extend"))):
            yield name
        case ast.Import() | ast.ImportFrom():
            found = imports(node, module)
            module.stars += [found["*"].module] if "*" in found else []
            yield from found
        case ast.Assign(targets) | ast.Tuple(targets):
            for target in targets:
                yield from _changed_names(target, module)
        case ast.AugAssign(target) | ast.AnnAssign(target):
            yield from _changed_names(target, module)
        case ast.If() | ast.Try() | ast.For() | ast.With() | ast.ExceptHandler():
            for inner in ast.iter_child_nodes(node):
                if isinstance(inner, ast.stmt | ast.ExceptHandler):
                    yield from _changed_names(inner, module)


def postpone(statements: Iterable[ast.stmt], scope: Scope) -> None:
    for statement in statements:
        for name in set(_changed_names(statement, scope.module)):
            scope.pending.setdefault(name, []).append(statement)


@functools.lru_cache(64)
def _parsed(source: bytes) -> ast.Module | None:
    return parse(source)


class Scopes(ABC):
    def __init__(self, name: str, folder: ModulePath) -> None:
        self.package, self.finder = name, Finder(allows_namespaces=False)
        self.found: dict[str, Module | None] = {
            name: Module(name, folder.child("__init__.py"), folders=(folder,))
        }
        self.modules: dict[str, SourceModule] = {}
        # By the name of a builtin or of something in another package, such as `math.ceil`.
        self.outside: dict[str, Value] = {}
        self.steps = 0

    @abstractmethod
    def follow(self, statements: list[ast.stmt], scope: Scope) -> Value: ...

    def stand_in(self, name: str) -> Value:
        """What replaces a function or `Class.method` of the library, or ABSENT."""
        return ABSENT

    def is_read(self, module: str) -> bool:
        """Whether `import *` from a module may give something that is needed."""
        return True

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MOST_STEPS:
            raise Undecided(f"it takes more than {MOST_STEPS:,} steps")

    def find_module(self, name: str) -> Module | None:
        if name not in self.found:
            parent = self.find_module(name.rpartition(".")[0]) if "." in name else None
            self.found[name] = parent and self.finder.find(name, parent.folders)
        return self.found[name]

    def source_of(self, name: str) -> bytes:
        found = self.find_module(name)
        source = found.source.read() if found and found.source else None
        if source is None:
            raise Undecided(f"{name} can't be read")
        return source

    def module(self, name: str) -> Value:
        if name.partition(".")[0] != self.package:
            return self.outside.get(name, Outside(name))
        if name not in self.modules:
            source, found = self.source_of(name), self.find_module(name)
            if (tree := _parsed(source)) is None:
                raise Undecided(f"{name} can't be parsed")
            is_package = bool(found and found.folders)
            self.modules[name] = SourceModule(name, is_package, source.decode(errors="replace"))
            postpone(tree.body, self.modules[name].scope)
        return self.modules[name]

    def imported(self, what: Import) -> Value:
        if what.name is None:
            return self.module(what.module)
        if what.module.partition(".")[0] != self.package:
            return self.module(f"{what.module}.{what.name}")
        value = self.stand_in(what.name)
        if value is ABSENT and self.find_module(f"{what.module}.{what.name}"):
            value = self.module(f"{what.module}.{what.name}")
        if value is ABSENT:
            value = self.in_module(self.module(what.module), what.name)
        if value is ABSENT:
            raise Undecided(f"{what.name} was not found in {what.module}")
        return value

    def in_scope(self, scope: Scope, name: str) -> Value:
        """Without the scopes around it."""
        if name in scope.pending:
            owner = scope.body_of
            replaced = self.stand_in(f"{owner.name}.{name}" if owner else name)
            statements = scope.pending.pop(name)
            try:
                if replaced is ABSENT:
                    self.follow(statements, scope)
                else:
                    scope.names[name] = replaced
            except Exception:
                scope.pending[name] = statements
                raise
        value = scope.names.get(name, ABSENT)
        if type(value) is Import:
            value = scope.names[name] = self.imported(value)
        return value

    def in_module(self, module: SourceModule, name: str) -> Value:
        value = self.in_scope(module.scope, name)
        if value is ABSENT and len(module.stars) > MOST_STAR_IMPORTS:
            raise Undecided(f"{name} was not found in {module.name}")
        for star in module.stars:
            if value is ABSENT and star.startswith(f"{self.package}.") and self.is_read(star):
                value = self.in_module(self.module(star), name)
        return value

    def look_up(self, name: str, scope: Scope) -> Value:
        place: Scope | None = scope
        while place:
            if (value := self.in_scope(place, name)) is not ABSENT:
                return value
            place = place.outer
        return self.outside.get(name, Outside(name))
