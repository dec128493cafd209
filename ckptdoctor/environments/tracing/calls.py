"""Follows attributes and calls into a file's objects, and notes what they lack."""

import ast
import builtins
from typing import NamedTuple

from ckptdoctor.environments import attribute_use
from ckptdoctor.environments.class_source import Member
from ckptdoctor.environments.tracing.control import Statements
from ckptdoctor.environments.tracing.saved_model import SavedModel
from ckptdoctor.environments.tracing.values import (
    SOMETHING,
    UNKNOWN,
    Frame,
    Method,
    Outside,
    Value,
    either,
    spelled_out,
)
from ckptdoctor.model.facts import Global, Held, Literal, OwnMethod
from ckptdoctor.model.syntax import dotted

LISTS = ("Sequential", "ModuleList")
FALSE_IN_A_PLAIN_CALL = ("is_scripting", "is_tracing", "is_compiling", "is_torchdynamo_compiling")


class Arguments(NamedTuple):
    positional: tuple[Value, ...] = ()
    named: tuple[tuple[str, Value], ...] = ()
    has_others: bool = False  # any parameter that these don't fill may be given too

    @property
    def held(self) -> list[Held]:
        values = (*self.positional, *(value for _, value in self.named))
        return [value for value in values if type(value) is Held]


class Tracer(Statements):
    def __init__(self, model: SavedModel) -> None:
        self.model = model
        self.is_usual_call = True  # in which `training` is as it was saved
        self.misses: dict[tuple[int, str], bool] = {}  # whether each is certain to be read
        self.assigned: set[tuple[Value, str]] = set()
        self.loose_reads: set[str] = set()  # attributes of objects that were lost track of
        self.handed_on: set[int] = set()  # objects that were given to code that was not followed
        self.results: dict[object, Value] = {}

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
        return self._look_up(owner, name, frame)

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

    def _look_up(self, owner: Held, name: str, frame: Frame) -> Value:
        cls = self.model.class_of(owner.index)
        member = cls.source.member(name) if cls else None
        is_saved = name in self.model.values[owner.index]
        if member and member.is_property and (not is_saved or "property" in member.decorators):
            return self.enter(member, owner, Arguments(), frame)
        if (owner, name) in self.assigned or (UNKNOWN, name) in self.assigned:
            return UNKNOWN
        if cls and name in cls.restored:
            return UNKNOWN
        if is_saved:
            return self._saved(owner, name)
        if member:
            is_method = isinstance(member.node, ast.FunctionDef)
            return Method(owner, member) if is_method else spelled_out(member.node)
        if cls and not frame.is_guarded and not name.startswith("__"):
            key = owner.index, name
            self.misses[key] = self.misses.get(key, False) or frame.is_certain
        return UNKNOWN

    def call(self, node: ast.Call, frame: Frame) -> Value:
        match node.func:
            case ast.Attribute(ast.Call(ast.Name("super"), classes), name) if frame.owner:
                given = self._arguments(node, frame)
                return self._inherited(frame.owner, classes, name, given, frame)
        callee = self.evaluate(node.func, frame)
        return self.invoke(callee, self._arguments(node, frame), frame)

    def _arguments(self, node: ast.Call, frame: Frame) -> Arguments:
        positional, named, has_others = [], [], False
        for argument in node.args:
            value = self.evaluate(argument, frame)
            has_others |= isinstance(argument, ast.Starred)
            if not has_others:
                positional.append(value)
        for keyword in node.keywords:
            value = self.evaluate(keyword.value, frame)
            has_others |= keyword.arg is None
            if keyword.arg:
                named.append((keyword.arg, value))
        return Arguments(tuple(positional), tuple(named), has_others)

    def _inherited(
        self, owner: Held, classes: list[ast.expr], name: str, given: Arguments, frame: Frame
    ) -> Value:
        if cls := self.model.class_of(owner.index):
            after = cls.source.ancestor(dotted(classes[0])) if classes else None
            if member := cls.source.member(name, after or frame.function.owner):
                return self.enter(member, owner, given, frame)
        match name, given.positional:
            case "__getattribute__", (str(attribute),):
                return self._look_up(owner, attribute, frame)
        return UNKNOWN

    def invoke(self, callee: Value, given: Arguments, frame: Frame) -> Value:
        match callee:
            case Method(owner, member):
                return self.enter(member, owner, given, frame)
            case Outside(name):
                return self._call_outside(name, given, frame)
            case Held(index):
                cls = self.model.class_of(index)
                if cls and cls.source.member("forward"):
                    return self.invoke(self._look_up(callee, "forward", frame), given, frame)
                for layer in dict.fromkeys(self.elements(callee) or ()):
                    self.invoke(layer, Arguments((UNKNOWN,)), frame)
        self.handed_on.update(held.index for held in given.held)
        return UNKNOWN

    def _call_outside(self, name: Global, given: Arguments, frame: Frame) -> Value:
        if name.name.rpartition(".")[2] in FALSE_IN_A_PLAIN_CALL:
            return False
        if hasattr(builtins, name.name):
            return self._builtin(name.name, given.positional, frame)
        if not given.held:
            return UNKNOWN
        definition = self.model.resolve(name).definition
        if definition and isinstance(definition.node, ast.FunctionDef):
            return self.enter(Member(definition.name, definition.node), None, given, frame)
        if definition is None or definition.name.package != "torch":
            self.handed_on.update(held.index for held in given.held)
        return UNKNOWN

    def _builtin(self, function: str, given: tuple[Value, ...], frame: Frame) -> Value:
        match function, given:
            case "getattr", (owner, str(name)):
                return self.attribute(owner, name, frame)
            case "getattr" | "hasattr", (Held() as owner, str(name), *default):
                if self._is_absent(owner, name):
                    return default[0] if default else False
                guarded = frame.branch()
                guarded.is_guarded = True
                value = self.attribute(owner, name, guarded)
                return value if default or value is UNKNOWN else True
            case "getattr", (Held(index), _):
                self.handed_on.add(index)
            case "setattr", (owner, str(name), _):
                self.store(owner, name)
            case "enumerate", (items,) if (known := self.elements(items)) is not None:
                return tuple((SOMETHING, item) for item in known)
        return UNKNOWN

    def _is_absent(self, owner: Held, name: str) -> bool:
        cls = self.model.class_of(owner.index)
        if cls is None or name in self.model.values[owner.index] or cls.may_supply_any:
            return False
        if (owner, name) in self.assigned or (UNKNOWN, name) in self.assigned:
            return False
        is_supplied = cls.source.member(name) or cls.source.member("__getattribute__")
        return not is_supplied and not cls.may_inherit(name)

    def enter(self, member: Member, owner: Held | None, given: Arguments, caller: Frame) -> Value:
        if not isinstance(member.node, ast.FunctionDef):
            return UNKNOWN
        key = member, owner, given, caller.is_certain, caller.is_guarded, self.is_usual_call
        if key in self.results:
            return self.results[key]
        self.results[key] = UNKNOWN  # for a recursive call
        self._note_decorators(member, member.node)
        if owner and "staticmethod" not in member.decorators:
            first = UNKNOWN if "classmethod" in member.decorators else owner
            given = given._replace(positional=(first, *given.positional))
        frame = Frame(member, {}, caller.is_certain, owner, caller.is_guarded)
        frame.variables = self._bind(member.node.args, given, frame)
        self.run(member.node.body, frame)
        if frame.results and frame.has_left:
            self.results[key] = either(*frame.results)
        return self.results[key]

    def _bind(self, parameters: ast.arguments, given: Arguments, frame: Frame) -> dict[str, Value]:
        ordered = [*parameters.posonlyargs, *parameters.args]
        defaults = [
            *zip(reversed(ordered), reversed(parameters.defaults), strict=False),
            *zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True),
        ]
        variables: dict[str, Value] = {each.arg: UNKNOWN for each in ordered + parameters.kwonlyargs}
        variables |= {each.arg: SOMETHING for each in (parameters.vararg, parameters.kwarg) if each}
        if not given.has_others:
            variables |= {each.arg: self.evaluate(value, frame) for each, value in defaults if value}
        variables.update(zip((each.arg for each in ordered), given.positional, strict=False))
        return variables | {name: value for name, value in given.named if name in variables}

    def _note_decorators(self, member: Member, function: ast.FunctionDef) -> None:
        """A decorator is not followed, so it may read whatever it mentions."""
        for node in function.decorator_list:
            spelled = dotted(node.func if isinstance(node, ast.Call) else node)
            if spelled and not hasattr(builtins, spelled):
                definition = self.model.resolve(Global(member.owner.module, spelled)).definition
                if definition and definition.node and definition not in self.results:
                    self.results[definition] = UNKNOWN
                    self.loose_reads |= attribute_use.mentioned_in(definition.node)
