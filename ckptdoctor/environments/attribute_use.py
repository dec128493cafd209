"""Which attributes of `self` a method reads or sets, with the methods and properties that it uses.

Both answers map each attribute to whether that happens on every call, or only on some branches.
"""

import ast
from collections.abc import Iterator

from ckptdoctor.environments.class_source import ClassSource, Member
from ckptdoctor.model.syntax import dotted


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


class _Uses:
    def __init__(self, source: ClassSource, methods: tuple[str, ...]) -> None:
        self.source = source
        self.read: dict[str, bool] = {}
        self.stored: dict[str, bool] = {}
        self.entered: set[tuple[Member, bool]] = set()
        for method in methods:
            self.enter(source.member(method), True)

    def enter(self, member: Member | None, always: bool) -> None:
        if member is None or not isinstance(member.node, ast.FunctionDef):
            return
        if (member, always) in self.entered:
            return
        self.entered.add((member, always))
        for statement in member.node.body:
            self.visit(statement, member, always)
            always &= not any(isinstance(node, ast.Return) for node in ast.walk(statement))

    def visit(self, statement: ast.AST, method: Member, always: bool) -> None:
        pending = [(statement, always)]
        while pending:
            node, always = pending.pop()
            self.note(node, method, always)
            pending += [(child, always and runs) for child, runs in _children(node)][::-1]

    def note(self, node: ast.AST, method: Member, always: bool) -> None:
        match node:
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                self.stored[name] = self.stored.get(name, False) or always
            case ast.Attribute(ast.Name("self"), name, ast.Load()):
                if member := self.source.member(name):
                    self.enter(member, always)
                elif not self.stored.get(name) and not name.startswith("__"):
                    is_certain = always and name not in self.stored
                    self.read[name] = self.read.get(name, False) or is_certain
            case ast.Attribute(ast.Call(ast.Name("super")), name):
                self.enter(self.source.member(name, after=method.owner), always)
            case ast.Call(ast.Attribute(base, name), [ast.Name("self"), *_]):
                for member in self.source.members(name):
                    if member.owner.name == dotted(base).rpartition(".")[2]:
                        self.enter(member, always)


def read_by(source: ClassSource, *methods: str) -> dict[str, bool]:
    """Leaves out what the class itself has, what is set first, and `getattr` or `hasattr`.

    An unread base, `__getattr__` or `__setstate__` may still supply an attribute.
    """
    return _Uses(source, methods).read


def set_by(source: ClassSource, *methods: str) -> dict[str, bool]:
    """By assignment; `setattr` and changes to `__dict__` are not seen."""
    return _Uses(source, methods).stored
