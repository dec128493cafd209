"""Works out what is known of an expression's value."""

import ast
from abc import ABC, abstractmethod

from ckptdoctor.environments.tracing.values import (
    SOMETHING,
    UNKNOWN,
    Frame,
    Outside,
    Table,
    Value,
    compare,
    either,
    is_constant,
    spelled_out,
    truth,
)
from ckptdoctor.model.facts import Global

MOST_STEPS = 2_000_000  # expressions, for one file


class TooLong(Exception):
    """The source was not followed to its end."""


class Expressions(ABC):
    steps = 0

    @abstractmethod
    def attribute(self, owner: Value, name: str, frame: Frame) -> Value: ...

    @abstractmethod
    def store(self, owner: Value, name: str) -> None: ...

    @abstractmethod
    def call(self, node: ast.Call, frame: Frame) -> Value: ...

    @abstractmethod
    def elements(self, value: Value) -> tuple[Value, ...] | None:
        """What a loop over the value gets, if that is known."""

    @abstractmethod
    def looped_over(self, node: ast.expr, frame: Frame) -> tuple[Value, ...] | None: ...

    def evaluate(self, node: ast.AST, frame: Frame) -> Value:
        self.steps += 1
        if self.steps > MOST_STEPS:
            raise TooLong
        match node:
            case ast.Name(name):
                if name in frame.variables:
                    return frame.variables[name]
                return Outside(Global(frame.function.owner.module, name))
            case ast.Attribute(owner, name):
                return self.attribute(self.evaluate(owner, frame), name, frame)
            case ast.Call():
                return self.call(node, frame)
            case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()):
                return spelled_out(node)
            case ast.UnaryOp(ast.Not(), operand):
                holds = truth(self.evaluate(operand, frame))
                return UNKNOWN if holds is None else not holds
            case ast.Compare(left, [operator], [right]):
                first, second = self.evaluate(left, frame), self.evaluate(right, frame)
                is_listed = isinstance(right, ast.List | ast.Set)
                return compare(first, operator, spelled_out(right) if is_listed else second)
            case ast.BoolOp(operator, operands):
                return self._first_deciding(operands, isinstance(operator, ast.Or), frame)
            case ast.IfExp(test, body, other):
                holds = truth(self.evaluate(test, frame))
                if holds is not None:
                    return self.evaluate(body if holds else other, frame)
                return either(*(self.evaluate(each, frame.branch()) for each in (body, other)))
            case ast.Tuple(items) if not any(isinstance(each, ast.Starred) for each in items):
                return tuple(self.evaluate(each, frame) for each in items)
            case ast.Subscript(owner, key):
                return self._item(self.evaluate(owner, frame), self.evaluate(key, frame))
            case ast.NamedExpr(target, value):
                frame.variables[target.id] = self.evaluate(value, frame)
                return frame.variables[target.id]
            case ast.Lambda(parameters, body):
                self.evaluate(body, self.inner_frame(parameters, frame))
                return SOMETHING
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                self._comprehension(node, frame)
                return SOMETHING
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.evaluate(child, frame)
        return SOMETHING if isinstance(node, ast.BinOp | ast.List | ast.Dict) else UNKNOWN

    def _first_deciding(self, operands: list[ast.expr], deciding: bool, frame: Frame) -> Value:
        """The value of `or`, which a true operand decides, or of `and`."""
        is_open = False
        for operand in operands:
            value = self.evaluate(operand, frame)
            if truth(value) is deciding:
                return deciding if is_open else value
            if truth(value) is None:
                is_open, frame = True, frame.branch()
        return UNKNOWN if is_open else value

    def _item(self, owner: Value, key: Value) -> Value:
        if type(owner) is Table and is_constant(key):
            return dict(owner.items).get(key, UNKNOWN)
        items = self.elements(owner)
        if items and type(key) is int and -len(items) <= key < len(items):
            return items[key]
        return UNKNOWN

    def _comprehension(
        self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp, frame: Frame
    ) -> None:
        inner = frame.branch()
        for loop in node.generators:
            self.evaluate(loop.iter, frame if loop is node.generators[0] else inner)
            self.assign(loop.target, UNKNOWN, inner)
            for condition in loop.ifs:
                self.evaluate(condition, inner)
        for part in (node.key, node.value) if isinstance(node, ast.DictComp) else (node.elt,):
            self.evaluate(part, inner)

    @staticmethod
    def inner_frame(parameters: ast.arguments, frame: Frame) -> Frame:
        """For a function that is defined inside another, and may be called with anything."""
        inner = frame.branch()
        inner.results = []
        for node in ast.walk(parameters):
            if isinstance(node, ast.arg):
                inner.variables[node.arg] = UNKNOWN
        return inner

    def assign(self, target: ast.AST, value: Value, frame: Frame) -> None:
        match target:
            case ast.Name(name):
                frame.variables[name] = value
            case ast.Attribute(owner, name):
                self.store(self.evaluate(owner, frame), name)
            case ast.Tuple(targets) | ast.List(targets):
                is_known = type(value) is tuple and len(value) == len(targets)
                for index, each in enumerate(targets):
                    self.assign(each, value[index] if is_known else UNKNOWN, frame)
            case ast.Starred(inner):
                self.assign(inner, SOMETHING, frame)
            case _:
                self.evaluate(target, frame)
