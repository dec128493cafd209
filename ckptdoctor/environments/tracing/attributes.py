"""Looks attributes up in a file's objects as Python would, and notes what they lack."""

import ast
from abc import abstractmethod

from ckptdoctor.environments.class_source import Member
from ckptdoctor.environments.tracing.control import Statements
from ckptdoctor.environments.tracing.saved_model import SavedModel
from ckptdoctor.environments.tracing.values import (
    SOMETHING,
    UNKNOWN,
    Arguments,
    Frame,
    Method,
    Outside,
    Value,
    is_constant,
    spelled_out,
)
from ckptdoctor.model.facts import Global, Held, Literal, OwnMethod

LISTS = ("Sequential", "ModuleList")
NOT_CALLABLE = ("ModuleList", "ModuleDict", "ParameterList", "ParameterDict")
SETTING = "a number or a string"


class Attributes(Statements):
    def __init__(self, model: SavedModel) -> None:
        self.model = model
        self.is_usual_call = True  # in which `training` is as it was saved
        self.misses: dict[tuple[int, str], bool] = {}  # whether each is certain to be read
        self.assigned: set[tuple[Value, str]] = set()
        self.optional: set[tuple[int, str]] = set()  # asked for with `hasattr`, or with a default
        self.loose_reads: set[str] = set()  # attributes of objects that were lost track of
        self.misuses: dict[tuple[int, str], None] = {}  # layers that are of another kind

    def store(self, owner: Value, name: str) -> None:
        self.assigned.add((owner if type(owner) is Held else UNKNOWN, name))

    def elements(self, value: Value) -> tuple[Value, ...] | None:
        if type(value) is not Held:
            return value if type(value) is tuple else None
        saved, cls = self.model.objects[value.index], self.model.class_of(value.index)
        if cls and (cls.source.member("__iter__") or cls.source.member("__getitem__")):
            return None
        bases = cls.source.unread_bases if cls else [saved.cls]
        if not any(base.package == "torch" and base.name.endswith(LISTS) for base in bases):
            return None
        return tuple(self._saved(value, layer) for layer in saved.layers or ())

    def attribute(self, owner: Value, name: str, frame: Frame) -> Value:
        if type(owner) is Outside:
            return Outside(Global(owner.name.module, f"{owner.name.name}.{name}"))
        if type(owner) is not Held:
            self.loose_reads.add(name)
            return UNKNOWN
        cls = self.model.class_of(owner.index)
        if cls and (custom := cls.source.member("__getattribute__")):
            return self.enter(custom, owner, Arguments((name,)), frame)
        return self.look_up(owner, name, frame)

    def _saved(self, owner: Held, name: str) -> Value:
        cls = self.model.class_of(owner.index)
        match self.model.values[owner.index].get(name):
            case Literal(text) if name != "training" or self.is_usual_call:
                return ast.literal_eval(text)
            case Held() as held:
                return held
            case OwnMethod(method) if cls and (member := cls.source.member(method)):
                return Method(owner, member)
        return SOMETHING

    def look_up(self, owner: Held, name: str, frame: Frame) -> Value:
        cls = self.model.class_of(owner.index)
        member = cls.source.member(name) if cls else None
        is_saved = name in self.model.values[owner.index]
        if member and member.is_property and (not is_saved or "property" in member.decorators):
            return self.enter(member, owner, Arguments(), frame)
        if member and isinstance(member.node, ast.FunctionDef) and not is_saved:
            return Method(owner, member)  # what replaces it as the model runs is a wrapper
        if (owner, name) in self.assigned or (cls and name in cls.restored):
            return UNKNOWN
        if (UNKNOWN, name) in self.assigned:  # perhaps on this object
            self.loose_reads.add(name)
            return UNKNOWN
        if is_saved:
            return self._saved(owner, name)
        if member:
            return spelled_out(member.node)
        if cls and not frame.is_guarded and not name.startswith("__"):
            key = owner.index, name
            self.misses[key] = self.misses.get(key, False) or frame.is_certain
        return UNKNOWN

    def looped_over(self, node: ast.expr, frame: Frame) -> tuple[Value, ...] | None:
        value = self.evaluate(node, frame)
        kind = self.kind(value)
        if kind and kind not in (*LISTS, *NOT_CALLABLE, SETTING):
            self.note_misuse(node, frame)
        return self.elements(value)

    def kind(self, value: Value) -> str | None:
        """The name of a module's class, if that is one of `torch.nn` itself."""
        if type(value) is not Held:
            return SETTING if value is not None and is_constant(value) else None
        cls = self.model.objects[value.index].cls
        return cls.name if cls.module.startswith("torch.nn.modules.") else None

    def note_misuse(self, node: ast.expr, frame: Frame) -> None:
        match node:
            case ast.Attribute(ast.Name("self"), name) if frame.owner and frame.is_certain:
                if name in self.model.values[frame.owner.index] and not frame.is_guarded:
                    self.misuses[frame.owner.index, name] = None

    def is_absent(self, owner: Held, name: str) -> bool:
        cls = self.model.class_of(owner.index)
        if cls is None or name in self.model.values[owner.index] or cls.may_supply_any:
            return False
        if (owner, name) in self.assigned or (UNKNOWN, name) in self.assigned:
            return False
        is_supplied = cls.source.member(name) or cls.source.member("__getattribute__")
        return not is_supplied and not cls.may_inherit(name)

    @abstractmethod
    def enter(self, member: Member, owner: Held | None, given: Arguments, caller: Frame) -> Value:
        """Follows a function, and returns what is known of its result."""
