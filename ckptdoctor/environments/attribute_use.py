"""Which attributes of `self` a method reads or sets, with the methods and properties that it uses.

`read_by` and `set_by` map each attribute to whether that happens on every call.
"""

import ast
import functools
from collections.abc import Iterator
from typing import NamedTuple

from ckptdoctor.environments.class_source import ClassSource, Member
from ckptdoctor.model.syntax import dotted

MOST_METHODS = 300  # that are followed from one
# How a module of torch sets an attribute without an assignment.
REGISTERING = ("self.register_buffer", "self.register_parameter", "self.add_module")


def _children(node: ast.AST) -> Iterator[tuple[ast.AST, bool]]:
    """In the order in which they run, each with whether it runs whenever the node does."""
    match node:
        case ast.Assign(targets, value):
            yield from ((child, True) for child in (value, *targets))
        case ast.AnnAssign(target, _, value):
            yield from ((child, True) for child in (value, target) if child and value)
        case ast.If(first) | ast.IfExp(first) | ast.While(first) | ast.For(_, first):
            yield from ((child, child is first) for child in ast.iter_child_nodes(node))
        case ast.BoolOp(_, values):
            yield from ((child, child is values[0]) for child in values)
        case ast.Try() | ast.Match() | ast.Lambda() | ast.FunctionDef() | ast.Assert():
            yield from ((child, False) for child in ast.iter_child_nodes(node))
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            yield from ((child, False) for child in ast.iter_child_nodes(node))
        case _:
            yield from ((child, True) for child in ast.iter_child_nodes(node))


def _stores(node: ast.AST) -> Iterator[tuple[str, ast.expr | None]]:
    """The attributes of `self` that one statement or call sets, with the values."""
    match node:
        case ast.Assign([*targets], value):
            pass
        case ast.AnnAssign(target, _, ast.expr() as value):
            targets = [target]
        case ast.AugAssign(ast.Attribute(ast.Name("self"), name)):
            yield name, None
            return
        case ast.Call(function, [ast.Constant(str(name)), *_]) if dotted(function) in REGISTERING:
            yield name, None
            return
        case _:
            return
    for each in targets:
        is_unpacked = isinstance(each, ast.Tuple)
        for part in each.elts if isinstance(each, ast.Tuple) else [each]:
            match part:
                case ast.Attribute(ast.Name("self"), name):
                    yield name, None if is_unpacked else value
                case ast.Subscript(owner, ast.Constant(str(name))):
                    if dotted(owner) == "self.__dict__":
                        yield name, None


def _stored_on_each_branch(block: list[ast.stmt]) -> set[str]:
    found = set()
    for statement in block:
        if isinstance(statement, ast.If):
            body, other = statement.body, statement.orelse
            found |= _stored_on_each_branch(body) & _stored_on_each_branch(other)
        else:
            node = statement.value if isinstance(statement, ast.Expr) else statement
            found |= {name for name, _ in _stores(node)}
    return found


class Assignment(NamedTuple):
    method: Member
    value: ast.expr | None  # None: it is not a plain assignment
    always: bool


class _Uses:
    def __init__(self, source: ClassSource, methods: tuple[str, ...]) -> None:
        self.source = source
        self.read: dict[str, bool] = {}
        self.stored: dict[str, list[Assignment]] = {}
        self.entered: set[tuple[Member, bool]] = set()
        for method in methods:
            self.enter(source.member(method), True)

    def enter(self, member: Member | None, always: bool) -> None:
        if member is None or not isinstance(member.node, ast.FunctionDef):
            return
        if (member, always) in self.entered or len(self.entered) > MOST_METHODS:
            return
        self.entered.add((member, always))
        for statement in member.node.body:
            self.visit(statement, member, always)
            always &= not any(isinstance(node, ast.Return) for node in ast.walk(statement))

    def visit(self, statement: ast.AST, method: Member, always: bool) -> None:
        pending = [(statement, always)]
        while pending:
            node, always = pending.pop()
            self.note_store(node, method, always)
            self.note_use(node, method, always)
            pending += [(child, always and runs) for child, runs in _children(node)][::-1]

    def note_store(self, node: ast.AST, method: Member, always: bool) -> None:
        for name, value in _stores(node):
            if setter := self.source.member(f"{name}.setter"):
                self.enter(setter, always)
            else:
                self.stored.setdefault(name, []).append(Assignment(method, value, always))
        if always and isinstance(node, ast.If):
            for name in _stored_on_each_branch([node]):
                if self.source.member(f"{name}.setter") is None:
                    self.stored.setdefault(name, []).append(Assignment(method, None, True))

    def note_use(self, node: ast.AST, method: Member, always: bool) -> None:
        match node:
            case ast.Attribute(ast.Name("self"), name, ast.Load()):
                earlier = self.stored.get(name, [])
                if member := self.source.member(name):
                    self.enter(member, always and member.is_property)
                elif not any(each.always for each in earlier) and not name.startswith("__"):
                    self.read[name] = self.read.get(name, False) or (always and not earlier)
            case ast.Call(ast.Attribute(ast.Name("self"), name)):
                self.enter(self.source.member(name), always)
            case ast.Call(ast.Attribute(ast.Call(ast.Name("super"), given), name)):
                after = self.source.ancestor(dotted(given[0])) if given else None
                self.enter(self.source.member(name, after or method.owner), always)
            case ast.Call(ast.Attribute(base, name), [ast.Name("self"), *_]):
                for member in self.source.members(name):
                    if member.owner == self.source.ancestor(dotted(base)):
                        self.enter(member, always)


def read_by(source: ClassSource, *methods: str) -> dict[str, bool]:
    """Leaves out what the class itself has, what is set first, and `getattr` or `hasattr`.

    An unread base, `__getattr__` or `__setstate__` may still supply an attribute.
    """
    return _Uses(source, methods).read


def assignments_in(source: ClassSource, *methods: str) -> dict[str, list[Assignment]]:
    """Leaves out attributes whose names are computed."""
    return _Uses(source, methods).stored


def set_by(source: ClassSource, *methods: str) -> dict[str, bool]:
    found = assignments_in(source, *methods)
    return {name: any(each.always for each in found[name]) for name in found}


@functools.lru_cache(4096)
def mentioned_in(node: ast.AST) -> frozenset[str]:
    """Every attribute of anything, and every string, which may name one."""
    found = set()
    for inner in ast.walk(node):
        if isinstance(inner, ast.Attribute):
            found.add(inner.attr)
        elif isinstance(inner, ast.Constant) and isinstance(inner.value, str):
            found.add(inner.value)
    return frozenset(found)


@functools.lru_cache(4096)
def deleted_in(node: ast.AST) -> frozenset[str]:
    found = set()
    for inner in ast.walk(node):
        match inner:
            case ast.Attribute(_, name, ast.Del()):
                found.add(name)
            case ast.Call(function, [*_, ast.Constant(str(name))]):
                if dotted(function) in ("delattr", "self.__delattr__"):
                    found.add(name)
    return frozenset(found)
