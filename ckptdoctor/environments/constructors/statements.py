"""Follows statements. The one path that the known values choose is taken."""

import ast
from abc import abstractmethod
from dataclasses import dataclass

from ckptdoctor.environments.constructors import plain, scopes
from ckptdoctor.environments.constructors.expressions import Expressions
from ckptdoctor.environments.constructors.values import (
    UNKNOWN,
    Class,
    Function,
    Instance,
    Outside,
    Raised,
    Scope,
    Undecided,
    Unknown,
    Value,
    stand_in_class,
)
from ckptdoctor.model.syntax import dotted

# Bases in other packages that give an instance nothing.
EMPTY_BASES = ("object", "abc.ABC", "typing.Generic", "typing.Protocol")


@dataclass
class Exit:
    """A block was left early."""

    by: ast.stmt
    value: Value = None


def decorators_of(node: ast.FunctionDef | ast.ClassDef) -> tuple[str, ...]:
    """Without their modules and arguments. A decorator itself is never followed."""
    called = (each.func if isinstance(each, ast.Call) else each for each in node.decorator_list)
    return tuple(dotted(each).rpartition(".")[2] for each in called)


def _only_logs(statement: ast.If) -> bool:
    for each in (*statement.body, *statement.orelse):
        call = each.value if isinstance(each, ast.Expr) else None
        if not (isinstance(call, ast.Call) and dotted(call.func).startswith(("logger.", "warn"))):
            return False
    return True


class Statements(Expressions):
    @abstractmethod
    def set_attribute(self, owner: Value, name: str, value: Value) -> None: ...

    def assign(self, target: ast.expr, value: Value, scope: Scope) -> None:
        match target:
            case ast.Name(name):
                scope.names[name] = value
            case ast.Attribute(owner, name):
                self.set_attribute(self.value_of(owner, scope), name, value)
            case ast.Subscript(owner, key):
                container = self.value_of(owner, scope)
                if type(container) is Instance:
                    self.call_method(container, "__setitem__", self.value_of(key, scope), value)
                elif not isinstance(container, Unknown):
                    plain.carry_out(lambda: container.__setitem__(self.value_of(key, scope), value))
            case ast.Tuple(targets) | ast.List(targets):
                items = [UNKNOWN] * len(targets) if value is UNKNOWN else self.items_of(value)
                if len(items) != len(targets):
                    raise Undecided("it unpacks another number of values than there are")
                for each, item in zip(targets, items, strict=True):
                    self.assign(each, item, scope)
            case _:
                raise Undecided("an assignment is not followed")

    def follow(self, statements: list[ast.stmt], scope: Scope) -> Exit | None:
        for statement in statements:
            if left := self._statement(statement, scope):
                return left
        return None

    def _statement(self, node: ast.stmt, scope: Scope) -> Exit | None:
        match node:
            case ast.Assign(targets, assigned):
                value = self.value_of(assigned, scope)
                for target in targets:
                    self.assign(target, value, scope)
            case ast.Expr(expression):
                self.value_of(expression, scope)
            case ast.If(test, body, otherwise):
                if not _only_logs(node):
                    return self.follow(body if self.value_of(test, scope) else otherwise, scope)
            case ast.Return(result):
                return Exit(node, result and self.value_of(result, scope))
            case ast.AnnAssign(target, _, assigned):
                if assigned:
                    self.assign(target, self.value_of(assigned, scope), scope)
            case ast.AugAssign():
                self._update(node, scope)
            case ast.For() | ast.While():
                return self._loop(node, scope)
            case ast.Break() | ast.Continue():
                return Exit(node)
            case ast.With(_, body):  # such as `torch.no_grad()`
                return self.follow(body, scope)
            case ast.Try():
                return self._try(node, scope)
            case ast.Raise(error):
                raise self._error(error, scope)
            case ast.Assert(test, message):
                if not self.value_of(test, scope):
                    raise Raised("AssertionError", self._message(message, scope))
            case ast.Delete(targets):
                for target in targets:
                    self._delete(target, scope)
            case ast.Import() | ast.ImportFrom():
                for name, what in scopes.imports(node, scope.module).items():
                    scope.names[name] = what
            case ast.FunctionDef():
                scope.names[scopes.bound_name(node)] = Function(node, scope, decorators_of(node))
            case ast.ClassDef(name):
                scope.names[name] = self._class(node, scope)
            case ast.Global(names):
                for name in names:  # the function starts from the module's value
                    scope.names[name] = self.look_up(name, scope)
                scope.names["global"] = names
            case ast.Pass():
                pass
            case _:
                raise Undecided(f"a statement of the kind {type(node).__name__} is not followed")
        return None

    def _update(self, node: ast.AugAssign, scope: Scope) -> None:
        old, other = self.value_of(node.target, scope), self.value_of(node.value, scope)
        if isinstance(node.op, ast.Add) and type(old) in (list, Instance):
            self.call_method(old, "extend", self.items_of(other))
        else:
            self.assign(node.target, plain.operate(type(node.op), old, other), scope)

    def _delete(self, target: ast.expr, scope: Scope) -> None:
        if isinstance(target, ast.Subscript):
            container = self.value_of(target.value, scope)
            self.call_method(container, "pop", self.value_of(target.slice, scope))
        elif isinstance(target, ast.Attribute):
            self.call(self.outside["delattr"], self.value_of(target.value, scope), target.attr)

    def _loop(self, node: ast.For | ast.While, scope: Scope) -> Exit | None:
        items = self.items_of(self.value_of(node.iter, scope)) if type(node) is ast.For else []
        items.reverse()
        while items if isinstance(node, ast.For) else self.value_of(node.test, scope):
            self.spend(1)
            if isinstance(node, ast.For):
                self.assign(node.target, items.pop(), scope)
            left = self.follow(node.body, scope)
            if left and not isinstance(left.by, ast.Continue):
                return left if isinstance(left.by, ast.Return) else None
        return self.follow(node.orelse, scope)

    def _try(self, node: ast.Try, scope: Scope) -> Exit | None:
        try:
            left = self.follow(node.body, scope)
        except Raised as error:
            for handler in node.handlers:
                kinds = ast.unparse(handler.type) if handler.type else "Exception"
                if error.kind in kinds or "Exception" in kinds:
                    scope.names["raise"] = scope.names[handler.name or "raise"] = error
                    return self.follow([*handler.body, *node.finalbody], scope)
            raise
        left = left or self.follow(node.orelse, scope)
        return self.follow(node.finalbody, scope) or left

    def _message(self, node: ast.expr | None, scope: Scope) -> str:
        try:
            return plain.as_text(self.value_of(node, scope)) if node else ""
        except (Undecided, Raised):
            return "..."

    def _error(self, node: ast.expr | None, scope: Scope) -> Raised:
        if isinstance(node, ast.Call):
            return Raised(dotted(node.func), self._message(next(iter(node.args), None), scope))
        name = dotted(node) if node else "raise"
        caught = scope.names.get(name)
        return caught if isinstance(caught, Raised) else Raised(name, "")

    def _class(self, node: ast.ClassDef, scope: Scope) -> Class:
        bases = []
        for base in (self.value_of(each, scope) for each in node.bases):
            if base is dict:
                base = self.outside["collections.OrderedDict"]
            if type(base) is Class:
                bases.append(base)
            elif type(base) is not Outside or base.name not in EMPTY_BASES:
                bases.append(stand_in_class("unread"))
        body = Scope(scope.module, outer=scope)
        body.body_of = Class(node.name, body, bases, node)
        scopes.postpone(node.body, body)
        return body.body_of
