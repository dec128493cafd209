"""Looks a name up in source files: through re-exports, stubs and lazy modules."""

import ast
import functools
from collections.abc import Callable
from dataclasses import replace

from ckptdoctor.environments import bindings
from ckptdoctor.environments.bindings import Bindings, Imported
from ckptdoctor.environments.finder import Module, ModulePath
from ckptdoctor.environments.symbols import Definition, Status, Symbol, unknown
from ckptdoctor.model.facts import Global
from ckptdoctor.model.syntax import dotted

LARGEST_BINARY = 200_000_000
Resolve = Callable[[Global], Symbol]


class SourceLookup:
    def __init__(self) -> None:
        self.parsed = functools.cache(self._parse)

    @staticmethod
    def _parse(module: Module, file: ModulePath) -> Bindings | None:
        source = file.read()
        package = module.name if module.folders else module.name.rpartition(".")[0]
        if source is None:
            return None
        return bindings.read_module(source, package, module.name == "__main__")

    def makes_modules(self, module: Module) -> bool:
        """Whether importing it may make submodules that have no file."""
        if module.source is None:
            return module.compiled is not None
        found = self.parsed(module, module.source)
        return found is None or found.makes_modules

    def lookup(self, module: Module, name: str, resolve: Resolve) -> Symbol:
        if module.source:
            symbol = self._in_file(module, module.source, name, resolve)
        elif module.compiled:
            symbol = unknown(f"{module.compiled} is compiled")
            # Cython and most other tools store the dotted names of their classes and functions.
            dotted_name = f"{module.name}.{name}\0".encode(errors="replace")
            if dotted_name in (module.compiled.read(LARGEST_BINARY) or b""):
                return Symbol(Status.FOUND, str(module.compiled))
        else:
            return Symbol(Status.NO_NAME, str(module.folders[0]))
        if symbol.status is Status.UNKNOWN and module.stub:
            stubbed = self._in_file(module, module.stub, name, resolve)
            if stubbed.status is Status.FOUND:
                return Symbol(Status.FOUND, stubbed.where, is_class=stubbed.is_class)
        return symbol

    def _in_file(self, module: Module, file: ModulePath, name: str, resolve: Resolve) -> Symbol:
        scope, where = self.parsed(module, file), str(file)
        if scope is None:
            return unknown(f"{where} can't be parsed")
        first, _, rest = name.partition(".")
        bound = scope.names.get(first)
        if bound is None and scope.makes_names and first in scope.for_type_checkers:
            bound = [scope.for_type_checkers[first]]
        if bound is None:
            return self._unbound(scope, where, name, resolve)
        if len(bound) > 1:
            return Symbol(Status.FOUND, where)
        node = bound[0]
        if isinstance(node, Imported):
            path = ".".join(filter(None, (node.name, rest)))
            followed = resolve(Global(node.module, path)) if path else None
            if followed and followed.status is Status.FOUND:
                definition = followed.definition or Definition(Global(node.module, path))
                return replace(followed, is_measured=False, definition=definition)
            if followed and (rest or followed.status is Status.NO_MODULE):
                return unknown(f"{where} takes {first} from {node.module}, which was not found")
            return Symbol(Status.FOUND, where)
        while rest and isinstance(node, ast.ClassDef):
            first, _, rest = rest.partition(".")
            members = bindings.read_block(node.body, "").names
            if first not in members:
                inherits = any(dotted(base) != "object" for base in node.bases)
                if inherits or node.decorator_list or scope.makes_names:
                    return unknown(f"{node.name} in {where} may inherit {first}")
                return Symbol(Status.NO_NAME, where)
            node = members[first][-1]
            if not isinstance(node, ast.ClassDef):
                return Symbol(Status.FOUND, where)
        if rest or isinstance(node, Imported):
            return unknown(f"{where} computes {first}")
        symbol = self._describe(node, module, scope, where, resolve)
        return replace(symbol, definition=Definition(Global(module.name, name), node), file=file)

    @staticmethod
    def _unbound(scope: Bindings, where: str, name: str, resolve: Resolve) -> Symbol:
        doubt = None
        for star in reversed(scope.stars):
            symbol = resolve(Global(star, name))
            if symbol.status is Status.FOUND and not name.startswith("_"):
                return replace(symbol, is_measured=False)
            if symbol.status is not Status.NO_NAME:
                doubt = unknown(f"{where} imports * from {star}, which can't be listed")
        if scope.makes_names:
            return unknown(f"{where} makes names as it runs")
        return doubt or Symbol(Status.NO_NAME, where)

    @staticmethod
    def _describe(
        node: ast.AST, module: Module, scope: Bindings, where: str, resolve: Resolve
    ) -> Symbol:
        found = Symbol(Status.FOUND, where, new_arity=bindings.tuple_arity(node))
        if isinstance(node, ast.FunctionDef):
            return replace(found, is_class=False, call_arity=bindings.arity(node))
        if not isinstance(node, ast.ClassDef):
            return found
        members = bindings.read_block(node.body, "")
        found = replace(found, is_class=True)
        if node.decorator_list or node.keywords:
            return found
        match members.names.get("__init__"), "__new__" in members.names:
            case [ast.FunctionDef() as constructor], False:
                found = replace(found, call_arity=bindings.arity(constructor, 1))
        base = dotted(node.bases[0]) if len(node.bases) == 1 else ""
        if base and {"forward", "__setstate__", "__getattr__"}.isdisjoint(members.names):
            return replace(found, torch_base=resolve(Global(module.name, base)).torch_base)
        return found
