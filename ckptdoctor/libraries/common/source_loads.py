"""Follows a library's `from_pretrained` through its source, on JSON files that are in memory."""

import ast
import json
import posixpath
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ckptdoctor.environments.constructors import standard
from ckptdoctor.environments.constructors.objects import Objects
from ckptdoctor.environments.constructors.plain import as_text
from ckptdoctor.environments.constructors.statements import Exit
from ckptdoctor.environments.constructors.surroundings import Surroundings
from ckptdoctor.environments.constructors.values import (
    ABSENT,
    UNKNOWN,
    Class,
    Function,
    Instance,
    Raised,
    Scope,
    Undecided,
    Value,
    first_argument,
)
from ckptdoctor.libraries.common.source_parameters import function_parameters, is_parameter

FOLDER = "FOLDER"
LONGEST_ERROR = 300
_ASKS_FOR_PACKAGE = re.compile(r"is_(\w+)_available")
# A declared target is taken to have these, whether or not it lists them.
USUAL_PACKAGES = ("torch", "tokenizers", "pillow")
# These may come from a stand-in that lacks something, so they settle nothing.
_UNSURE_ERRORS = ("AttributeError", "KeyError", "IndexError")


class Native:
    """An object of ours whose attributes the source may use."""


class _File(Native):
    def __init__(self, text: str) -> None:
        self.text = text

    def read(self) -> str:
        return self.text

    def readlines(self) -> list[str]:
        return re.findall(r"[^\n]*\n|[^\n]+", self.text)


class Record(Native):
    def __init__(self, **attributes: Value) -> None:
        vars(self).update(attributes)


def returning(value: Value) -> Callable[..., Value]:
    return lambda *arguments, **named: value


def error_text(error: Raised) -> str:
    if error.kind in _UNSURE_ERRORS:
        raise Undecided(f"it may raise {error}")
    return " ".join(str(error).split())[:LONGEST_ERROR]


class FolderLoad(Objects):
    def __init__(self, surroundings: Surroundings, name: str, has_unlisted: bool) -> None:
        """`has_unlisted` says whether a package that a declared target doesn't list is there."""
        self.folder = surroundings.package(name)
        super().__init__(name, self.folder)
        self.surroundings, self.has_unlisted = surroundings, has_unlisted
        self.unlisted: list[str] = []  # those that the source asked for
        self.files: Mapping[str, Any] = {}  # parsed JSON, or text
        self.replaced: dict[str, Value] = {"logger": UNKNOWN, "http_user_agent": returning("")}
        self.outside = standard.stand_ins(self) | {
            "typing.TYPE_CHECKING": False,
            "str()": lambda value="": str(value) if type(value) is Raised else as_text(value),
            "dataclasses.field": self._field,
            "open": self.open,
            "json.load": lambda file: json.loads(file.read()),
            "json.loads": json.loads,
            "json.dumps": json.dumps,
            "os.fspath": first_argument,
            "os.listdir": lambda path: list(self.files),
            "os.path.basename": posixpath.basename,
            "os.path.join": posixpath.join,
            "os.path.isdir": lambda path: path == FOLDER,
            "os.path.isfile": self.is_file,
            "os.path.exists": lambda path: path == FOLDER or self.is_file(path),
            "importlib.util.find_spec": self.has_package,
            "inspect.signature": lambda function: Record(parameters=self.parameters(function)),
        }

    def is_file(self, path: str | None) -> bool:
        if path is None:
            raise Raised("TypeError", "expected a path, not NoneType")
        return posixpath.dirname(path) == FOLDER and posixpath.basename(path) in self.files

    def open(self, path: str, *mode: str, **options: Value) -> _File:
        if not self.is_file(path):
            raise Raised("OSError", f"No such file: {path}")
        content = self.files[posixpath.basename(path)]
        return _File(content if isinstance(content, str) else json.dumps(content))

    def has_package(self, name: str) -> bool:
        name = "pillow" if name == "vision" else name.replace("_", "-")
        if (is_there := self.surroundings.has(name)) is not None:
            return is_there
        if name in USUAL_PACKAGES:
            return True
        self.unlisted.append(name)
        return self.has_unlisted

    def parameters(self, function: Value) -> dict[str, Value]:
        if type(function) is Class and self.member(function, "__init__") is ABSENT:
            return dict.fromkeys(annotated(function), UNKNOWN)
        if type(function) is Class:
            return dict(list(self.parameters(self.member(function, "__init__")).items())[1:])
        if callable(function):  # a stand-in needs no options
            return {}
        if type(function) is not Function or not isinstance(function.node, ast.FunctionDef):
            raise Undecided("it asks for parameters that are not in its source")
        return dict.fromkeys(function_parameters(function.node).defaults, UNKNOWN)

    def stand_in(self, name: str) -> Value:
        if name not in self.replaced and (asked := _ASKS_FOR_PACKAGE.fullmatch(name)):
            return lambda *arguments, **named: self.has_package(asked[1])
        return self.replaced.get(name, ABSENT)

    def module(self, name: str) -> Value:
        return dict if name == "collections.OrderedDict" else super().module(name)

    def holds_weights(self, value: Value) -> bool:
        return False

    def call(self, function: Value, /, *arguments: Value, **named: Value) -> Value:
        if function is list and arguments and type(enum := arguments[0]) is Class:
            return [self.member(enum, name) for name in (*enum.scope.names, *enum.scope.pending)]
        if function is self.outside["isinstance"] and arguments[1] is self.outside["type"]:
            return type(arguments[0]) is Class
        return super().call(function, *arguments, **named)

    def assign(self, target: ast.expr, value: Value, scope: Scope) -> None:
        match target:
            case ast.Tuple([first, ast.Starred(rest)]):
                items = self.items_of(value)
                target, value = ast.Tuple([first, rest]), [*items[:1], items[1:]]
        super().assign(target, value, scope)

    def follow(self, statements: list[ast.stmt], scope: Scope) -> Exit | None:
        for statement in statements:
            for item in statement.items if isinstance(statement, ast.With) else ():
                if item.optional_vars:
                    self.assign(item.optional_vars, self.value_of(item.context_expr, scope), scope)
            if left := super().follow([statement], scope):
                return left
        return None

    def attribute(self, owner: Value, name: str, default: Value = ABSENT) -> Value:
        is_public = not name.startswith("__") or name in ("__name__", "__getstate__")
        if isinstance(owner, Native) and is_public and hasattr(owner, name):
            return getattr(owner, name)
        if type(owner) is Class and name == "__init__" and self.member(owner, name) is ABSENT:
            return owner  # for its parameters
        if type(owner) is Class and name == "__annotations__":
            return dict.fromkeys(annotated(owner), UNKNOWN)
        return super().attribute(owner, name, default)

    def set_attribute(self, owner: Value, name: str, value: Value) -> None:
        if isinstance(owner, Native) and not name.startswith("__"):
            setattr(owner, name, value)
        else:
            super().set_attribute(owner, name, value)

    def _field(self, default: Value = None, default_factory: Value = None, **more: Value) -> Value:
        return default if default_factory is None else self.call(default_factory)

    def initialize(self, instance: Instance, /, *arguments: Value, **named: Value) -> None:
        """A class without `__init__` is taken to be a dataclass."""
        cls = instance.cls
        if arguments or self.member(cls, "__init__") is not ABSENT:
            super().initialize(instance, *arguments, **named)
            return
        fields = annotated(cls)
        if refused := [name for name in named if name not in fields]:
            said = f"{cls.name}.__init__() got an unexpected keyword argument {refused[0]!r}"
            raise Raised("TypeError", said)
        instance.attributes.update(named)  # the class has the defaults
        if self.member(cls, "__post_init__") is not ABSENT:
            self.call_method(instance, "__post_init__")


def annotated(cls: Class) -> list[str]:
    """The fields of a dataclass or of a typed dict."""
    found = []
    for each in reversed(cls.lineage):
        for line in each.node.body if each.node else ():
            if isinstance(line, ast.AnnAssign) and is_parameter(line):
                found.append(ast.unparse(line.target))
    return found


Load = TypeVar("Load", bound=FolderLoad)
Answer = dict[str, Any]


def answer_from(make: Callable[[bool], Load], ask: Callable[[Load], Answer]) -> Answer:
    """An error counts only if the packages that the target doesn't list would not cure it."""
    answer = ask(load := make(False))
    if answer.get("error") and load.unlisted and not ask(make(True)).get("error"):
        packages = " or ".join(dict.fromkeys(load.unlisted))
        raise Undecided(f"it may need {packages}, which the target doesn't list")
    return answer
