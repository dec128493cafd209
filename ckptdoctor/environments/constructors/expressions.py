"""Works out the value of an expression."""

import ast
from abc import abstractmethod
from collections.abc import Iterator, Sequence

from ckptdoctor.environments.constructors import plain
from ckptdoctor.environments.constructors.scopes import Scopes
from ckptdoctor.environments.constructors.values import (
    ABSENT,
    UNKNOWN,
    Class,
    Function,
    Instance,
    Outside,
    Scope,
    Super,
    Tensor,
    Undecided,
    Unknown,
    Value,
)


class Expressions(Scopes):
    @abstractmethod
    def call(self, function: Value, /, *arguments: Value, **named: Value) -> Value: ...

    @abstractmethod
    def attribute(self, owner: Value, name: str, default: Value = ABSENT) -> Value: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Value, scope: Scope) -> None: ...

    def holds_weights(self, value: Value) -> bool:
        return not isinstance(value, int | float | None) and value is not UNKNOWN

    def call_method(self, owner: Value, name: str, /, *arguments: Value, **named: Value) -> Value:
        return self.call(self.attribute(owner, name), *arguments, **named)

    def items_of(self, value: Value) -> list[Value]:
        if type(value) is Instance:
            value = self.call_method(value, "__iter__")
        if type(value) is Tensor and value.shape:
            self.spend(value.shape[0])
            return [UNKNOWN] * value.shape[0]
        if not isinstance(value, plain.CONTAINERS):
            raise Undecided("it goes through values that are computed")
        self.spend(plain.carry_out(len, value))
        return list(value)

    def item(self, container: Value, key: Value) -> Value:
        if type(container) is Instance or (type(container) is Tensor and container.shape):
            return self.call_method(container, "__getitem__", key)
        if isinstance(container, Unknown):
            return UNKNOWN
        if type(container) in (Outside, Class) or callable(
            container
        ):  # a type, such as `Generic[T]`
            return container
        return plain.carry_out(lambda: container[key])

    def value_of(self, node: ast.expr, scope: Scope) -> Value:
        self.steps += 1
        match node:
            case ast.Name(name):
                return self.look_up(name, scope)
            case ast.Attribute(owner, name):
                return self.attribute(self.value_of(owner, scope), name)
            case ast.Constant(value):
                return value
            case ast.Call():
                return self._result(node, scope)
            case ast.Compare():
                return self._comparison(node, scope)
            case ast.BinOp(left, operator, right):
                return plain.operate(type(operator), *self._values((left, right), scope))
            case ast.BoolOp(operator, parts):
                for part in parts[:-1]:
                    value = self.value_of(part, scope)
                    if bool(value) == isinstance(operator, ast.Or):
                        return value
                return self.value_of(parts[-1], scope)
            case ast.UnaryOp(ast.Not(), operand):
                return not self.value_of(operand, scope)
            case ast.UnaryOp(operator, operand):
                return plain.operate(type(operator), self.value_of(operand, scope))
            case ast.Subscript(container, key):
                return self.item(self.value_of(container, scope), self.value_of(key, scope))
            case ast.Slice(lower, upper, step):
                return slice(*(end and self.value_of(end, scope) for end in (lower, upper, step)))
            case ast.IfExp():
                return self._choice(node, scope)
            case ast.NamedExpr(target, assigned):
                value = scope.names[target.id] = self.value_of(assigned, scope)
                return value
            case ast.Lambda():
                return Function(node, scope)
            case ast.JoinedStr(parts):
                return "".join(map(plain.as_text, self._values(parts, scope)))
            case ast.FormattedValue(inner):
                return self.value_of(inner, scope)
        return self._container(node, scope)

    def _container(self, node: ast.expr, scope: Scope) -> Value:
        match node:
            case ast.List(items):
                return self._values(items, scope)
            case ast.Tuple(items):
                return tuple(self._values(items, scope))
            case ast.Set(items):
                return plain.carry_out(set, self._values(items, scope))
            case ast.Dict(keys, values):
                pairs: list[Value] = []
                for key, value in zip(keys, self._values(values, scope), strict=True):
                    pairs += [(self.value_of(key, scope), value)] if key else self._pairs(value)
                return plain.carry_out(dict, pairs)
            case ast.ListComp(item, loops) | ast.GeneratorExp(item, loops):
                return [self.value_of(item, inner) for inner in self._rounds(loops, scope)]
            case ast.SetComp(item, loops):
                return plain.carry_out(set, self._container(ast.ListComp(item, loops), scope))
            case ast.DictComp(key, value, loops):
                pairs = self._container(ast.ListComp(ast.Tuple([key, value]), loops), scope)
                return plain.carry_out(dict, pairs)
        raise Undecided(f"an expression of the kind {type(node).__name__} is not followed")

    def _pairs(self, mapping: Value) -> list[Value]:
        return self.items_of(self.call_method(mapping, "items"))

    def _values(self, nodes: Sequence[ast.expr], scope: Scope) -> list[Value]:
        found = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                found += self.items_of(self.value_of(node.value, scope))
            else:
                found.append(self.value_of(node, scope))
        return found

    def _rounds(self, loops: list[ast.comprehension], scope: Scope) -> Iterator[Scope]:
        """The scope of each round of a comprehension."""
        if not loops:
            yield scope
            return
        inner = Scope(scope.module, outer=scope)
        for item in self.items_of(self.value_of(loops[0].iter, scope)):
            self.assign(loops[0].target, item, inner)
            if all(self.value_of(test, inner) for test in loops[0].ifs):
                yield from self._rounds(loops[1:], inner)

    def _choice(self, node: ast.IfExp, scope: Scope) -> Value:
        test = self.value_of(node.test, scope)
        if isinstance(test, Unknown):
            if not any(map(self.holds_weights, self._values((node.body, node.orelse), scope))):
                return UNKNOWN
        return self.value_of(node.body if test else node.orelse, scope)

    def _compare(self, left: Value, operator: ast.cmpop, right: Value) -> Value:
        if isinstance(operator, ast.Is | ast.IsNot):
            is_same = left is right or (type(left) is type(right) is Outside and left == right)
            return is_same == isinstance(operator, ast.Is)
        if not isinstance(operator, ast.In | ast.NotIn):
            return plain.operate(type(operator), left, right)
        if type(right) is Instance:
            is_inside = self.call_method(right, "__contains__", left)
        else:
            is_inside = plain.carry_out(lambda: left in right)
        return bool(is_inside) == isinstance(operator, ast.In)

    def _comparison(self, node: ast.Compare, scope: Scope) -> Value:
        left, answer = self.value_of(node.left, scope), True
        for operator, comparator in zip(node.ops, node.comparators, strict=True):
            if not answer:
                break
            right = self.value_of(comparator, scope)
            answer, left = self._compare(left, operator, right), right
        return answer

    def _result(self, node: ast.Call, scope: Scope) -> Value:
        self.spend(1)
        if isinstance(node.func, ast.Name) and node.func.id == "super":
            if node.args:
                return Super(*self._values(node.args, scope)[::-1])
            return self.look_up("super()", scope)
        function = self.value_of(node.func, scope)
        if function is UNKNOWN:  # a logger, or a method of a tensor
            return UNKNOWN
        arguments = self._values(node.args, scope)
        named: dict[str, Value] = {}
        for keyword in node.keywords:
            value = self.value_of(keyword.value, scope)
            named.update([(keyword.arg, value)] if keyword.arg else self._pairs(value))
        return self.call(function, *arguments, **named)
