"""Follows calls: of a file's modules, of their methods, and of the functions that get them."""

import ast
import builtins
from collections.abc import Iterator

from ckptdoctor.environments import attribute_use
from ckptdoctor.environments.class_source import Member, read_class
from ckptdoctor.environments.tracing.attributes import NOT_CALLABLE, SETTING, Attributes
from ckptdoctor.environments.tracing.saved_model import SavedModel
from ckptdoctor.environments.tracing.values import (
    SOMETHING,
    UNKNOWN,
    Arguments,
    Frame,
    Method,
    Outside,
    Value,
    either,
)
from ckptdoctor.model.facts import Global, Held
from ckptdoctor.model.syntax import dotted

FALSE_IN_A_PLAIN_CALL = ("is_scripting", "is_tracing", "is_compiling", "is_torchdynamo_compiling")


def _functions_of_self(outer: ast.AST) -> Iterator[ast.FunctionDef]:
    for node in ast.walk(outer) if isinstance(outer, ast.FunctionDef) else ():
        match node:
            case ast.FunctionDef(args=ast.arguments(args=[ast.arg("self"), *_])):
                yield node


class Tracer(Attributes):
    def __init__(self, model: SavedModel) -> None:
        super().__init__(model)
        self.called: set[int] = set()
        self.handed_on: set[int] = set()  # objects that were given to code that was not followed
        self.results: dict[object, Value] = {}

    def call(self, node: ast.Call, frame: Frame) -> Value:
        match node.func:
            case ast.Attribute(ast.Call(ast.Name("super"), classes), name) if frame.owner:
                given = self._arguments(node, frame)
                return self._inherited(frame.owner, classes, name, given, frame)
        callee = self.evaluate(node.func, frame)
        if self.kind(callee) in (*NOT_CALLABLE, SETTING):
            self.note_misuse(node.func, frame)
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
                return self.look_up(owner, attribute, frame)
        return UNKNOWN

    def invoke(self, callee: Value, given: Arguments, frame: Frame) -> Value:
        match callee:
            case Method(owner, member):
                return self.enter(member, owner, given, frame)
            case Outside(name):
                return self._call_outside(name, given, frame)
            case Held(index):
                self.called.add(index)
                cls = self.model.class_of(index)
                if cls and cls.source.member("forward"):
                    forward = self.look_up(callee, "forward", frame)
                    if type(forward) is not Method:
                        self.handed_on.add(index)
                    return self.invoke(forward, given, frame)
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
        if source := read_class(name, self.model.resolve):
            self.loose_reads.update(*map(attribute_use.mentioned_in, source.nodes))
        elif definition is None or definition.name.package != "torch":
            self.handed_on.update(held.index for held in given.held)
        return UNKNOWN

    def _builtin(self, function: str, given: tuple[Value, ...], frame: Frame) -> Value:
        match function, given:
            case "getattr", (owner, str(name)):
                return self.attribute(owner, name, frame)
            case "getattr" | "hasattr", (Held() as owner, str(name), *default):
                self.optional.add((owner.index, name))
                if self.is_absent(owner, name):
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

    def enter(self, member: Member, owner: Held | None, given: Arguments, caller: Frame) -> Value:
        if not isinstance(member.node, ast.FunctionDef):
            return UNKNOWN
        key = member, owner, given, caller.is_certain, caller.is_guarded, self.is_usual_call
        if key in self.results:
            return self.results[key]
        self.results[key] = UNKNOWN  # for a recursive call
        for decorator in member.node.decorator_list if owner else ():
            self._enter_wrappers(decorator, member, owner, caller)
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
        variables: dict[str, Value] = {
            each.arg: UNKNOWN for each in ordered + parameters.kwonlyargs
        }
        variables |= {each.arg: SOMETHING for each in (parameters.vararg, parameters.kwarg) if each}
        if not given.has_others:
            variables |= {
                each.arg: self.evaluate(value, frame) for each, value in defaults if value
            }
        variables.update(zip((each.arg for each in ordered), given.positional, strict=False))
        return variables | {name: value for name, value in given.named if name in variables}

    def _enter_wrappers(
        self, decorator: ast.expr, method: Member, owner: Held | None, caller: Frame
    ) -> None:
        """Follows the functions of `self` that a decorator puts around a method."""
        spelled = dotted(decorator.func if isinstance(decorator, ast.Call) else decorator)
        if not spelled or hasattr(builtins, spelled):
            return
        definition = self.model.resolve(Global(method.owner.module, spelled)).definition
        if definition is None or definition.node is None:
            return
        parameters = [node for node in ast.walk(definition.node) if isinstance(node, ast.arg)]
        wrappers = list(_functions_of_self(definition.node))
        for wrapper in wrappers:
            variables = {each.arg: UNKNOWN for each in parameters} | {"self": owner}
            is_certain = caller.is_certain and len(wrappers) == 1
            frame = Frame(Member(definition.name, wrapper), variables, is_certain, owner)
            frame.is_guarded, handed_on = caller.is_guarded, set(self.handed_on)
            self.run(wrapper.body, frame)
            self.handed_on = handed_on  # what it hands `self` to is the method
