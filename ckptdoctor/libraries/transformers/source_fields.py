"""The configs of release 5: dataclasses whose fields huggingface_hub's `strict` checks.

Source: `wrap_init_to_accept_kwargs` in configuration_utils.py, and huggingface_hub/dataclasses.py.
"""

import ast
import functools
from dataclasses import dataclass

from ckptdoctor.environments.constructors.objects import Objects
from ckptdoctor.environments.constructors.statements import decorators_of
from ckptdoctor.environments.constructors.values import (
    ABSENT,
    Class,
    Instance,
    Outside,
    Raised,
    Undecided,
    Value,
    is_instance,
)
from ckptdoctor.model.syntax import dotted

PLAIN_TYPES = {kind.__name__: kind for kind in (int, float, bool, str, list, tuple, dict, set)}


@dataclass(frozen=True)
class Field:
    default: Value = ABSENT
    default_factory: Value = ABSENT
    is_parameter: bool = True
    validator: Value = None


def has_decorator(cls: Class, name: str) -> bool:
    return cls.node is not None and name in decorators_of(cls.node)


def own_annotations(cls: Class) -> dict[str, ast.expr]:
    body = cls.node.body if cls.node else ()
    return {dotted(each.target): each.annotation for each in body if type(each) is ast.AnnAssign}


@functools.lru_cache(64)
def annotations(cls: Class) -> dict[str, ast.expr]:
    """Those of the fields. A mixin that is no dataclass has none."""
    found = {}
    for each in cls.lineage[::-1]:
        if any(has_decorator(base, "dataclass") for base in each.lineage):
            are_text = "from __future__ import annotations" in each.scope.module.text
            for name, kind in own_annotations(each).items():
                found[name] = ast.Constant(ast.unparse(kind)) if are_text else kind
    return {name: kind for name, kind in found.items() if "ClassVar" not in ast.unparse(kind)}


def _admits_items(name: str, inner: list[ast.expr], value: Value) -> bool:
    if name == "Literal":
        return any(isinstance(each, ast.Constant) and each.value == value for each in inner)
    if name in ("Optional", "Union"):
        return (name == "Optional" and value is None) or any(admits(each, value) for each in inner)
    if name == "dict":
        pairs = value.items() if type(value) is dict else None
        return pairs is not None and all(all(map(admits, inner, pair)) for pair in pairs)
    if name not in ("list", "tuple", "set", "Sequence"):
        raise Undecided(f"a field has the type {name}")
    if type(value) not in ((list, tuple) if name == "Sequence" else (PLAIN_TYPES[name],)):
        return False
    if name == "tuple" and ast.unparse(inner[-1]) != "...":
        return len(inner) == len(value) and all(map(admits, inner, value))
    return all(admits(inner[0], item) for item in value)


def admits(kind: ast.expr, value: Value) -> bool:
    match kind:
        case ast.BinOp(left, _, right):
            return admits(left, value) or admits(right, value)
        case ast.Constant(constant):  # a name in quotes is not checked
            return constant is not None or value is None
        case ast.Subscript(outer, ast.Tuple(inner)):
            return _admits_items(dotted(outer), inner, value)
        case ast.Subscript(outer, only):
            return _admits_items(dotted(outer), [only], value)
    name = dotted(kind)
    if name in PLAIN_TYPES:
        return type(value) is PLAIN_TYPES[name]
    if name.endswith("Config"):
        return type(value) is Instance
    if name in ("torch.dtype", "RopeParameters"):
        return type(value) is (Outside if name == "torch.dtype" else dict)
    if name != "Any":
        raise Undecided(f"a field has the type {name}")
    return True


def check(source: Objects, cls: Class, name: str, kind: ast.expr, value: Value) -> None:
    if not admits(kind, value):
        found = type(value).__name__
        text = f"Field '{name}' expected {ast.unparse(kind)}, got {found} (value: {value!r})"
        raise Raised("StrictDataclassFieldValidationError", text)
    field = source.member(cls, name)
    if type(field) is Field and field.validator:
        try:
            source.call(field.validator, value)
        except Raised:
            text = f"Validation error for field '{name}': {value!r} is not allowed"
            raise Raised("StrictDataclassFieldValidationError", text) from None


def _default(source: Objects, cls: Class, name: str) -> Value:
    default = source.member(cls, name)
    if type(default) is Field and default.default is ABSENT:
        return source.call(default.default_factory)
    if default is ABSENT:
        raise Undecided(f"{cls.name} has no default for {name}")
    return default.default if type(default) is Field else default


def initialize(
    source: Objects, config: Instance, arguments: tuple[Value, ...], named: dict[str, Value]
) -> None:
    """What the constructor does that a dataclass gets."""
    others, pending = dict(named), list(arguments)
    for name in annotations(config.cls):
        field = source.member(config.cls, name)
        if type(field) is Field and not field.is_parameter:
            if field.default is not ABSENT or field.default_factory is not ABSENT:
                source.set_attribute(config, name, _default(source, config.cls, name))
        elif pending:
            source.set_attribute(config, name, pending.pop(0))
        else:
            value = others.pop(name) if name in others else _default(source, config.cls, name)
            source.set_attribute(config, name, value)
    if source.member(config.cls, "__post_init__") is not ABSENT:
        source.call_method(config, "__post_init__", **others)


def validate(source: Objects, config: Instance, strict: Class) -> None:
    names = {name for each in strict.lineage for name in (*each.scope.pending, *each.scope.names)}
    for name in sorted(names):
        # This one only logs.
        if name.startswith("validate_") and name != "validate_token_ids":
            source.call(source.member(strict, name), config)


def strict_class(value: Value) -> Class | None:
    """The class whose checks hold for a config."""
    lineage = value.cls.lineage if is_instance(value, "PreTrainedConfig") else ()
    return next((each for each in lineage if has_decorator(each, "strict")), None)
