"""A class as its source defines it, with what it inherits. Nothing is imported or run."""

import ast
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ckptdoctor.environments import bindings
from ckptdoctor.environments.symbols import Definition, Symbol
from ckptdoctor.model.facts import Global
from ckptdoctor.model.syntax import dotted

MOST_ANCESTORS = 30  # in one line of descent
# Bases that give an instance no attributes.
EMPTY_BASES = ("object", "ABC", "Generic", "Protocol")
Resolve = Callable[[Global], Symbol]


class Member(NamedTuple):
    """What the body of a class binds to a name."""

    owner: Global
    node: ast.AST  # a function or an assigned value

    @property
    def decorators(self) -> list[str]:
        """Without their modules and arguments."""
        listed = getattr(self.node, "decorator_list", ())
        called = (each.func if isinstance(each, ast.Call) else each for each in listed)
        return [dotted(each).rpartition(".")[2] for each in called]

    @property
    def is_property(self) -> bool:
        return any(each.endswith("property") for each in self.decorators)


@dataclass(frozen=True, eq=False)
class ClassSource:
    lineage: tuple[Definition, ...]  # the class and its bases, in the order of attribute lookup

    @property
    def name(self) -> Global:
        return self.lineage[0].name

    @property
    def unread_bases(self) -> list[Global]:
        """Those that are compiled, computed, or part of torch, numpy or the standard library."""
        return [each.name for each in self.lineage if each.node is None]

    @property
    def nodes(self) -> list[ast.AST]:
        return [each.node for each in self.lineage if each.node]

    def ancestor(self, spelled: str) -> Global | None:
        """The class in the lineage that an expression such as `layers.Base` names."""
        short = spelled.rpartition(".")[2]
        return next((name for name, _ in self.lineage if name.name == short), None)

    def members(self, name: str, after: Global | None = None) -> Iterator[Member]:
        """Each definition of a name. With `after`, those that `super()` in that class finds.

        The setter of a property `x` has the name `x.setter`.
        """
        is_reached = after is None
        for owner, node in self.lineage:
            if is_reached and isinstance(node, ast.ClassDef) and name in _body(node):
                yield Member(owner, _body(node)[name])
            is_reached |= owner == after

    def member(self, name: str, after: Global | None = None) -> Member | None:
        return next(self.members(name, after), None)


@functools.lru_cache(4096)
def _body(cls: ast.ClassDef) -> dict[str, ast.AST]:
    found: dict[str, ast.AST] = {}
    for name, bound in bindings.read_block(cls.body, "").names.items():
        for node in bound:
            if isinstance(node, ast.AnnAssign):  # an annotation without a value binds nothing
                continue
            decorators = map(dotted, getattr(node, "decorator_list", ()))
            role = next((each for each in decorators if each.startswith(f"{name}.")), name)
            found[role] = node if isinstance(node, ast.AST) else ast.Pass()
    return found


def _lineage(cls: Definition, resolve: Resolve, depth: int) -> list[Definition]:
    if not isinstance(cls.node, ast.ClassDef) or depth > MOST_ANCESTORS:
        return [Definition(cls.name)]
    found = [cls]
    for base in cls.node.bases:
        spelled = dotted(base.value if isinstance(base, ast.Subscript) else base)
        if spelled.rpartition(".")[2] in EMPTY_BASES:
            continue
        name = Global(cls.name.module, spelled or "?")
        parent = resolve(name).definition
        if parent is None or parent.node is cls.node:
            parent = Definition(name)
        inherited = _lineage(parent, resolve, depth + 1)
        # A shared ancestor comes after all the classes that derive from it.
        found = [each for each in found if each not in inherited] + inherited
    return found


def read_class(name: Global, resolve: Resolve) -> ClassSource | None:
    """`resolve` is a `Case.resolve`. None if the class has no source that can be read."""
    definition = resolve(name).definition
    if definition is None or not isinstance(definition.node, ast.ClassDef):
        return None
    return ClassSource(tuple(_lineage(definition, resolve, 0)))
