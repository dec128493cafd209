"""Follows statements, and keeps track of whether the call is certain to reach each."""

import ast

from ckptdoctor.environments.tracing.expressions import Expressions
from ckptdoctor.environments.tracing.values import SOMETHING, UNKNOWN, Frame, either, truth
from ckptdoctor.model.syntax import dotted

CATCHING = frozenset({"AttributeError", "Exception", "BaseException"})


def _catches_attribute_errors(caught: ast.AST | None) -> bool:
    return caught is None or any(dotted(node) in CATCHING for node in ast.walk(caught))


def _forget_assigned(statement: ast.stmt, frame: Frame) -> None:
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            frame.variables[node.id] = UNKNOWN


class Statements(Expressions):
    def run(self, block: list[ast.stmt], frame: Frame) -> None:
        for statement in block:
            if frame.has_left:
                return
            self._statement(statement, frame)

    def _statement(self, statement: ast.stmt, frame: Frame) -> None:
        match statement:
            case ast.Assign(targets, value):
                result = self.evaluate(value, frame)
                for each in targets:
                    self.assign(each, result, frame)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self.assign(target, self.evaluate(value, frame), frame)
            case ast.AugAssign(target, _, value):
                self.evaluate(target, frame)
                self.evaluate(value, frame)
                self.assign(target, SOMETHING, frame)
            case ast.Expr(value) | ast.Assert(value):
                self.evaluate(value, frame)
            case ast.Return(returned):
                frame.results.append(returned and self.evaluate(returned, frame))
                frame.has_left = True
            case ast.Break() | ast.Continue():
                frame.has_left = True
            case ast.If(test, body, other):
                holds = truth(self.evaluate(test, frame))
                if holds is None:
                    self._one_of([body, other], frame)
                else:
                    self.run(body if holds else other, frame)
            case ast.For() | ast.While():
                self._loop(statement, frame)
            case ast.With(items, body):
                self._with(items, body, frame)
            case ast.Try(body, handlers, other, last):
                is_caught = any(_catches_attribute_errors(each.type) for each in handlers)
                self._guarded(body, is_caught, frame)
                if handlers:
                    self._handlers([each.body for each in handlers], other, frame)
                self.run(last, frame)
            case ast.Match(subject, cases):
                self.evaluate(subject, frame)
                self._one_of([[], *(each.body for each in cases)], frame)
            case ast.FunctionDef(name, parameters, body):
                frame.variables[name] = SOMETHING
                self.run(body, self.inner_frame(parameters, frame))
            # A `raise` is passed over: the real call has arguments that avoid it.

    def _one_of(self, blocks: list[list[ast.stmt]], frame: Frame) -> None:
        staying = []
        for block in blocks:
            branch = frame.branch()
            self.run(block, branch)
            if not branch.has_left:
                staying.append(branch.variables)
            if self._may_leave(block):
                frame.is_certain = False
        frame.has_left = not staying
        for name in set().union(*staying):
            frame.variables[name] = either(*(each.get(name, UNKNOWN) for each in staying))

    @staticmethod
    def _may_leave(block: list[ast.stmt]) -> bool:
        nodes = (node for statement in block for node in ast.walk(statement))
        return any(isinstance(node, ast.Return | ast.Break | ast.Continue) for node in nodes)

    def _loop(self, loop: ast.For | ast.While, frame: Frame) -> None:
        items = self.looped_over(loop.iter, frame) if type(loop) is ast.For else None
        results = len(frame.results)
        _forget_assigned(loop, frame)
        may_break = any(isinstance(node, ast.Break) for node in ast.walk(loop))
        for number, item in enumerate(dict.fromkeys((UNKNOWN,) if items is None else items)):
            turn = frame.branch()
            is_reached = number == 0 or not (may_break or len(frame.results) > results)
            turn.is_certain = frame.is_certain and items is not None and is_reached
            if isinstance(loop, ast.For):
                self.assign(loop.target, item, turn)
            else:
                self.evaluate(loop.test, turn)
            self.run(loop.body, turn)
        self.run(loop.orelse, frame.branch())
        frame.is_certain &= len(frame.results) == results

    def _handlers(
        self, handlers: list[list[ast.stmt]], other: list[ast.stmt], frame: Frame
    ) -> None:
        if frame.has_left:  # the body returns, so what follows is reached only through a handler
            frame.has_left, frame.is_certain = False, False
            self._one_of(handlers, frame)
        else:
            self._one_of([other, *handlers], frame)

    def _with(self, items: list[ast.withitem], body: list[ast.stmt], frame: Frame) -> None:
        is_caught = False
        for item in items:
            self.evaluate(item.context_expr, frame)
            is_caught |= _catches_attribute_errors(item.context_expr)  # as `suppress` does
            if item.optional_vars:
                self.assign(item.optional_vars, UNKNOWN, frame)
        self._guarded(body, is_caught, frame)

    def _guarded(self, body: list[ast.stmt], is_caught: bool, frame: Frame) -> None:
        was_guarded = frame.is_guarded
        frame.is_guarded |= is_caught
        self.run(body, frame)
        frame.is_guarded = was_guarded
