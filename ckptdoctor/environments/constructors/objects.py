"""Follows attributes and calls: of the source's functions and classes, and of our stand-ins."""

import ast

from ckptdoctor.environments.constructors import plain
from ckptdoctor.environments.constructors.statements import Statements
from ckptdoctor.environments.constructors.values import (
    ABSENT,
    UNKNOWN,
    Class,
    ClassMethod,
    Function,
    Instance,
    Method,
    Outside,
    Raised,
    Scope,
    SourceModule,
    Super,
    Tensor,
    Undecided,
    Value,
)

PROPERTIES = frozenset({"property", "cached_property", "classproperty"})
# The functions of these make numbers and tensors, and no layers.
COMPUTING = ("torch.", "numpy.", "math.", "warnings.", "logging.")


def _is_property(member: Value) -> bool:
    return type(member) is Function and not PROPERTIES.isdisjoint(member.decorators)


class Objects(Statements):
    def tensor_attribute(self, tensor: Tensor, name: str) -> Value:
        return UNKNOWN

    def initialize(self, instance: Instance, /, *arguments: Value, **named: Value) -> None:
        if (constructor := self.member(instance.cls, "__init__")) is not ABSENT:
            self.call(constructor, instance, *arguments, **named)
        elif arguments or named:
            raise Undecided(f"{instance.cls.name} has a constructor that is not in its source")

    def member(self, cls: Class, name: str, after: Class | None = None) -> Value:
        """What the first class of the lineage binds to a name, or ABSENT."""
        lineage = cls.lineage[cls.lineage.index(after) + 1 :] if after else cls.lineage
        for each in lineage:
            if name in each.scope.names or name in each.scope.pending:
                if (found := self.in_scope(each.scope, name)) is not ABSENT:
                    return found
        return ABSENT

    def _bound(self, member: Value, owner: Instance | Class) -> Value:
        decorators = member.decorators if type(member) is Function else ()
        cls = owner.cls if isinstance(owner, Instance) else owner
        if "classproperty" in decorators:
            return self.call(member, cls)
        if type(member) is ClassMethod:
            return Method(member.function, cls)
        if "classmethod" in decorators:
            return Method(member, cls)
        is_function = type(member) is Function or (callable(member) and type(member) is not type)
        if not is_function or owner is cls or "staticmethod" in decorators:
            return member
        return self.call(member, owner) if _is_property(member) else Method(member, owner)

    def own_attribute(self, instance: Instance, name: str) -> Value:
        """What `object.__getattribute__` finds, or ABSENT."""
        if name in instance.attributes:
            return instance.attributes[name]
        if (member := self.member(instance.cls, name)) is not ABSENT:
            return self._bound(member, instance)
        if (fallback := self.member(instance.cls, "__getattr__")) is not ABSENT:
            return self.call(fallback, instance, name)
        return {"__class__": instance.cls, "__dict__": instance.attributes}.get(name, ABSENT)

    def _attribute(self, owner: Value, name: str) -> Value:
        match owner:
            case Instance():
                if (lookup := self.member(owner.cls, "__getattribute__")) is not ABSENT:
                    return self.call(lookup, owner, name)
                return self.own_attribute(owner, name)
            case Outside(module):
                return self.module(f"{module}.{name}")
            case Super(instance, after):
                cls = instance if type(instance) is Class else instance.cls
                member = self.member(cls, name, after)
                if member is ABSENT:
                    member = self.outside.get(f"object.{name}", ABSENT)
                return self._bound(member, instance)
            case Class() if name in ("__name__", "__module__"):
                return owner.name if name == "__name__" else owner.scope.module.name
            case Class() if name == "__mro__":
                return tuple(owner.lineage)
            case Class():
                return self._bound(self.member(owner, name), owner)
            case SourceModule():
                return self.in_module(owner, name)
            case Tensor():
                return self.tensor_attribute(owner, name)
        if owner is UNKNOWN:
            return UNKNOWN
        if name in plain.METHODS.get(type(owner), ()):
            return getattr(owner, name)
        if hasattr(owner, name) or not isinstance(
            owner, (int, float, type(None), *plain.CONTAINERS)
        ):
            raise Undecided(f"the attribute {name} is not followed")
        return ABSENT

    def attribute(self, owner: Value, name: str, default: Value = ABSENT) -> Value:
        try:
            found = self._attribute(owner, name)
        except Raised as error:
            if error.kind != "AttributeError" or default is ABSENT:
                raise
            return default
        if found is ABSENT and default is ABSENT:
            raise Raised("AttributeError", name)
        return default if found is ABSENT else found

    def set_own_attribute(self, instance: Instance, name: str, value: Value) -> None:
        """What `object.__setattr__` does."""
        member = self.member(instance.cls, name)
        if not _is_property(member) or "cached_property" in member.decorators:
            instance.attributes[name] = value
        elif (setter := self.member(instance.cls, f"{name}.setter")) is not ABSENT:
            self.call(setter, instance, value)
        else:
            raise Raised("AttributeError", f"the property {name} has no setter")

    def set_attribute(self, owner: Value, name: str, value: Value) -> None:
        if type(owner) is Instance:
            setter = self.member(owner.cls, "__setattr__")
            self.call(self.set_own_attribute if setter is ABSENT else setter, owner, name, value)
        elif type(owner) is Class:
            owner.scope.pending.pop(name, None)
            owner.scope.names[name] = value
        elif type(owner) is Tensor:
            if name == "data" and type(value) is Tensor:
                owner.shape = value.shape
        elif owner is not UNKNOWN:
            raise Undecided(f"the attribute {name} is not followed")

    def call(self, function: Value, /, *arguments: Value, **named: Value) -> Value:
        match function:
            case Method(inner, owner):
                return self.call(inner, owner, *arguments, **named)
            case Function():
                return self.enter(function, list(arguments), named)
            case Class() if not function.derives_from("unread"):
                instance = Instance(function)
                self.initialize(instance, *arguments, **named)
                return instance
            case Outside(name) if name.startswith(COMPUTING):
                is_class = name.rpartition(".")[2][:1].isupper()
                if not (is_class and name.startswith("torch.nn.")):
                    return UNKNOWN
            case type() if arguments and type(arguments[0]) is Instance and function is not type:
                is_dict = function is dict
                arguments = (arguments[0].entries if is_dict else self.items_of(arguments[0]),)
        if function is UNKNOWN:
            return UNKNOWN
        if type(function) is type:
            function = self.outside.get(f"{function.__name__}()", Outside(function.__name__))
        if not callable(function):
            raise Undecided(f"it calls {getattr(function, 'name', 'an object')}")
        return plain.carry_out(function, *arguments, **named)

    def _parameters(
        self, function: Function, arguments: list[Value], named: dict[str, Value]
    ) -> dict[str, Value]:
        wanted = function.node.args
        positional = [each.arg for each in (*wanted.posonlyargs, *wanted.args)]
        defaults: dict[str, ast.expr | None] = dict.fromkeys(positional)
        defaults.update(zip(positional[::-1], wanted.defaults[::-1], strict=False))
        defaults.update(zip((k.arg for k in wanted.kwonlyargs), wanted.kw_defaults, strict=True))
        names = dict(zip(positional, arguments, strict=False))
        others, is_complete = tuple(arguments[len(positional) :]), True
        for name, default in defaults.items():
            if name not in names and name in named:
                names[name] = named.pop(name)
            elif name not in names and default:
                names[name] = self.value_of(default, function.scope)
            is_complete &= name in names and name not in named
        if not is_complete or (others and not wanted.vararg) or (named and not wanted.kwarg):
            name = getattr(function.node, "name", "a function")
            raise Undecided(f"{name} may not take its arguments")
        if wanted.vararg:
            names[wanted.vararg.arg] = others
        if wanted.kwarg:
            names[wanted.kwarg.arg] = named
        return names

    def enter(self, function: Function, arguments: list[Value], named: dict[str, Value]) -> Value:
        home, node = function.scope, function.node
        names = self._parameters(function, arguments, named)
        if home.body_of and arguments:
            names["super()"] = Super(arguments[0], home.body_of)
        scope = Scope(home.module, names, home.outer if home.body_of else home)
        if isinstance(node, ast.Lambda):
            return self.value_of(node.body, scope)
        left = self.follow(node.body, scope)
        for name in names.get("global", ()):
            home.module.scope.names[name] = names[name]
        return left and left.value
