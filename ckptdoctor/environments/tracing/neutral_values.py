"""The value of a lacking attribute with which a model computes what it did, if that is certain.

It is certain if the constructor always sets the same constant, or a product of numbers that the
file has, and for an optional layer that the constructor leaves out by default.
"""

import ast
import functools

from ckptdoctor.environments.attribute_use import Assignment
from ckptdoctor.environments.class_source import Member
from ckptdoctor.environments.tracing.calls import Tracer
from ckptdoctor.environments.tracing.expressions import TooLong
from ckptdoctor.environments.tracing.saved_model import ClassFacts, SavedModel
from ckptdoctor.environments.tracing.values import (
    UNKNOWN,
    Arguments,
    Frame,
    Outside,
    Value,
    is_constant,
    spelled_out,
)
from ckptdoctor.model.facts import Held, Literal
from ckptdoctor.model.fixes import IDENTITY_LAYER
from ckptdoctor.model.syntax import dotted

_IDENTITY = object()  # `nn.Identity`, or an instance of it


class _DefaultConstruction(Tracer):
    """Follows `__init__` with its defaults, and keeps what it assigns to `self`."""

    def __init__(self, model: SavedModel) -> None:
        super().__init__(model)
        self.built: dict[str, list[Value]] = {}

    def evaluate(self, node: ast.AST, frame: Frame) -> Value:
        is_identity = dotted(node) in ("nn.Identity", "torch.nn.Identity")
        return _IDENTITY if is_identity else super().evaluate(node, frame)

    def assign(self, target: ast.AST, value: Value, frame: Frame) -> None:
        if isinstance(target, ast.Attribute) and dotted(target.value) == "self":
            self.built.setdefault(target.attr, []).append(value)
        super().assign(target, value, frame)

    def invoke(self, callee: Value, given: Arguments, frame: Frame) -> Value:
        if callee is _IDENTITY:
            return _IDENTITY
        if type(callee) is Outside and frame.owner:
            definition = self.model.resolve(callee.name).definition
            if definition and isinstance(definition.node, ast.FunctionDef):
                # Beside arguments that are spelled out, `**` passes the device and the dtype.
                given = given._replace(has_others=given.has_others and not given.positional)
                return self.enter(Member(definition.name, definition.node), None, given, frame)
        return super().invoke(callee, given, frame)


@functools.lru_cache(64)
def _is_set_from_outside(model: SavedModel, name: str) -> bool:
    for cls in model.classes.values():
        for node in (inner for each in cls.source.nodes for inner in ast.walk(each)):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                if node.attr == name and dotted(node.value) != "self":
                    return True
    return False


def _constant(model: SavedModel, cls: ClassFacts, index: int, name: str) -> str | None:
    match cls.assignments[name]:
        case [only] if only.always and isinstance(only.value, ast.Constant):
            if is_constant(spelled_out(only.value)) and not _is_set_from_outside(model, name):
                return repr(only.value.value)
    return None


def _saved_arguments(
    model: SavedModel, index: int, cls: ClassFacts, method: Member
) -> dict[str, int]:
    """The variables of a constructor that it keeps unchanged as attributes, with their values."""
    changed: dict[str, int] = {}  # the last line
    for node in ast.walk(method.node):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            changed[node.id] = max(node.lineno, changed.get(node.id, 0))
    found = {}
    for attribute, assignments in cls.assignments.items():
        match assignments, model.values[index].get(attribute):
            case [Assignment(where, ast.Name(variable, lineno=line), True)], Literal(text):
                if where == method and text.isdigit() and changed.get(variable, 0) < line:
                    found[variable] = int(text)
    return found


def _computed(model: SavedModel, cls: ClassFacts, index: int, name: str) -> str | None:
    match cls.assignments[name]:
        case [Assignment(method, ast.BinOp(ast.Name(left), operator, ast.Name(right)), True)]:
            known = _saved_arguments(model, index, cls, method)
            if left in known and right in known and isinstance(operator, ast.Mult):
                return repr(known[left] * known[right])
    return None


def _absent_layer(model: SavedModel, cls: ClassFacts, index: int, name: str) -> str | None:
    saved, constructor = model.objects[index], cls.source.member("__init__")
    if saved.layers is None or constructor is None:
        return None
    if not cls.mentioned.issuperset((*saved.layers, *saved.weights)):
        return None  # the file may have the layer under an earlier name
    values = [each.value for each in cls.assignments[name]]
    choices = [c for v in values for c in ((v.body, v.orelse) if type(v) is ast.IfExp else (v,))]
    calls = [dotted(choice.func) for choice in choices if isinstance(choice, ast.Call)]
    if not calls or any(call.endswith(("getattr", ".get", ".pop")) for call in calls):
        return None  # it is a setting
    construction = _DefaultConstruction(model)
    try:
        construction.enter(constructor, Held(index), Arguments(), Frame(constructor, {}, True))
    except (TooLong, RecursionError):
        return None
    built = construction.built.get(name, [UNKNOWN])
    if all(value is _IDENTITY for value in built):
        return IDENTITY_LAYER
    return "None" if all(value is None for value in built) else None


def neutral_value(model: SavedModel, index: int, name: str) -> str | None:
    """As `SetAttribute` takes it."""
    cls = model.class_of(index)
    if cls is None or name not in cls.assignments:
        return None
    for find in (_constant, _computed, _absent_layer):
        if value := find(model, cls, index, name):
            return value
    return None
