"""Finds the formats and the libraries, so that the core imports none of them by name.

A plug-in declares module-level values, such as a `FolderLayout`. `declared(FolderLayout)` returns
all of them. In a package, only `__init__.py` is searched.
"""

import functools
import importlib
import os
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeVar

PACKAGES = ("ckptdoctor.formats", "ckptdoctor.libraries")
Declared = TypeVar("Declared")
_declared: dict[type, tuple[Any, ...]] = {}


@dataclass(frozen=True)
class Library:
    """A supported library. Its `read`, `rules` and `edits` modules are imported on demand."""

    name: str  # of its distribution, as in `--target NAME==1.0`
    module: str  # the `__name__` of the module or package that declares it
    # Its rules apply if the loader's name, or a module that a pickle names, contains one of these.
    imports: tuple[str, ...] = ()
    top_key: str | None = None  # of the dict that it saves, which may name none of its modules
    nan_means_missing: bool = False  # in the arrays that its objects hold
    # By module and name: whether its reader needs only one of a class's objects in a long list.
    is_plain_data: Callable[[str, str], bool] = lambda module, name: False

    @property
    def folder(self) -> str:
        return os.path.dirname(sys.modules[self.module].__file__ or "")

    def submodule(self, name: str) -> ModuleType:
        """`read`, `rules` or `edits`. A small library has those in its own module."""
        own = sys.modules[self.module]
        if hasattr(own, "__path__") and os.path.isfile(os.path.join(self.folder, f"{name}.py")):
            return importlib.import_module(f"{self.module}.{name}")
        return own

    def lazy(self, path: str) -> Callable[..., Any]:
        """A function such as `read.read`, which is imported when it is called."""
        module, _, function = path.partition(".")
        return lambda *arguments: getattr(self.submodule(module), function)(*arguments)


@functools.cache
def modules_in(package: str) -> tuple[ModuleType, ...]:
    """A package inside a library is a plug-in of its own, such as its tokenizers."""
    listed = pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}.")
    modules = []
    for info in sorted(listed, key=lambda info: info.name):
        modules.append(importlib.import_module(info.name))
        if info.ispkg:
            inner = pkgutil.iter_modules(modules[-1].__path__, f"{info.name}.")
            modules += [importlib.import_module(each.name) for each in inner if each.ispkg]
    return tuple(modules)


def values_in(module: ModuleType, kind: type[Declared]) -> list[Declared]:
    return [value for value in vars(module).values() if isinstance(value, kind)]


def declared(kind: type[Declared]) -> tuple[Declared, ...]:
    """The formats' values of a class, and then the libraries'."""
    if kind not in _declared:
        found: dict[int, Declared] = {}  # by identity, as one module may import another's
        for package in PACKAGES:
            for module in modules_in(package):
                found |= {id(value): value for value in values_in(module, kind)}
        _declared[kind] = tuple(found.values())
    return _declared[kind]


@functools.lru_cache(4096)
def named_by(module: str) -> tuple[Library, ...]:
    """The libraries that a pickle or a call concerns by naming this module."""
    libraries = declared(Library)
    return tuple(each for each in libraries if any(word in module for word in each.imports))


@functools.cache
def by_top_key() -> dict[str, Library]:
    return {library.top_key: library for library in declared(Library) if library.top_key}


@functools.cache
def owner_of(module: str) -> Library | None:
    """The library that a module of ours belongs to, as that of a record's or a fix's class."""
    for library in reversed(declared(Library)):  # an inner package comes after its library
        if f"{module}.".startswith(f"{library.module}."):
            return library
    return None
