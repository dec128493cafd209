"""Searches packages and the user's folders: for modules that define a name, and for operators."""

import ast
import functools
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence

from ckptdoctor.environments.environment import Environment
from ckptdoctor.environments.finder import ModulePath
from ckptdoctor.environments.source_lookup import LARGEST_BINARY, Resolve
from ckptdoctor.model.facts import Global
from ckptdoctor.model.syntax import parse

NOT_SEARCHED = ("__pycache__", "test", "tests", "testing")
LARGEST_SEARCH = 4 << 20  # the bytes that are fetched to read every module of one release
MOST_OWN_ENTRIES = 20_000  # that are looked at in a folder of the user's, the shallowest first
_DEFINITION = re.compile(rb"\n(?:class|def) (\w+)")


def stem(module: str) -> str:
    return module.rpartition(".")[2].strip("_")


def _source_files(folder: ModulePath, module: str) -> Iterator[tuple[str, ModulePath]]:
    for name in sorted(folder.names()):
        child = folder.child(name)
        if name.endswith(".py"):
            yield module if name == "__init__.py" else f"{module}.{name[:-3]}", child
        elif name.isidentifier() and name not in NOT_SEARCHED:
            if folder.release or not os.path.islink(child.path):
                yield from _source_files(child, f"{module}.{name}")


@functools.cache
def modules_in(folder: ModulePath, package: str) -> dict[str, ModulePath]:
    """The source file of each module in a package's folder."""
    return dict(_source_files(folder, package))


@functools.cache
def _defined_in(file: ModulePath) -> frozenset[str]:
    return frozenset(name.decode() for name in _DEFINITION.findall(b"\n" + (file.read() or b"")))


def _is_searchable(folder: ModulePath, files: dict[str, ModulePath]) -> bool:
    """Fetches these files of a release, unless they are too many."""
    paths = [file.path for file in files.values()]
    if folder.release:
        if folder.release.packed_size(paths) > LARGEST_SEARCH:
            return False
        folder.release.prefetch(paths)
    return True


def _reexported(name: Global, resolve: Resolve) -> list[str]:
    """The module from which one of the packages above the name's own module takes it."""
    module = name.module
    while module := module.rpartition(".")[0]:
        definition = resolve(Global(module, name.name)).definition
        if definition and definition.node and definition.name.name == name.name:
            return [definition.name.module] if definition.name.package == name.package else []
    return []


def definitions(environment: Environment, name: Global, resolve: Resolve) -> list[str]:
    """The modules of the name's package that have a class or function of that name at their top.

    Of a declared release little is fetched: if the name is in just one module that is called like
    its own, or if a package above re-exports it, no others are listed. Raises IndexFailure.
    """
    folder, first = environment.package(name.package), name.name.partition(".")[0]
    if folder is None or not folder.is_in_library:
        return []

    def among(files: dict[str, ModulePath]) -> list[str]:
        return _defining(files, name) if _is_searchable(folder, files) else []

    files = modules_in(folder, name.package)
    if folder.release:
        alike = among({each: files[each] for each in files if stem(each) == stem(name.module)})
        if likely := alike if len(alike) == 1 else _reexported(Global(name.module, first), resolve):
            return likely
    return among(files)


@functools.cache
def _own_modules(folder: ModulePath) -> dict[str, ModulePath]:
    """A folder of the user's may hold a whole dataset beside the code."""
    found: dict[str, ModulePath] = {}
    pending: deque[tuple[ModulePath, tuple[str, ...]]] = deque([(folder, ())])
    seen = 0
    while pending and seen < MOST_OWN_ENTRIES:
        inner, steps = pending.popleft()
        names = sorted(inner.names())
        seen += len(names)
        for name in names:
            if name == "__init__.py" and steps:
                found[".".join(steps)] = inner.child(name)
            elif name.endswith(".py") and name[:-3].isidentifier() and not name.startswith("__"):
                found[".".join((*steps, name[:-3]))] = inner.child(name)
            elif name.isidentifier() and name not in NOT_SEARCHED and "pyvenv.cfg" not in names:
                pending.append((inner.child(name), (*steps, name)))
    return found


def _defining(files: dict[str, ModulePath], name: Global) -> list[str]:
    first = name.name.partition(".")[0]
    return [module for module, file in files.items() if first in _defined_in(file)]


def in_own_code(folders: Sequence[ModulePath], name: Global) -> list[str]:
    """The modules that define a class or function of that name. A file counts once."""
    by_file: dict[str, str] = {}
    for folder in folders:
        files = _own_modules(folder)
        for module in _defining(files, name):
            by_file.setdefault(os.path.realpath(str(files[module])), module)
    return list(by_file.values())


def in_other_packages(environment: Environment, name: Global) -> list[str]:
    """The installed modules that are called like the name's own, and define it."""
    installation = environment.installation
    if installation is None:
        return []
    tops = {top for top, _ in installation.editable}
    for folder in map(ModulePath.from_search_path, installation.path):
        if "os.py" not in (names := folder.names()):  # that is the standard library
            tops.update(filter(str.isidentifier, names))
    found = []
    for top in sorted(tops - {name.package, "torch", "numpy"}):
        if package := environment.package(top):
            files = modules_in(package, top)
            found += _defining({m: files[m] for m in files if stem(m) == stem(name.module)}, name)
    return found


@functools.cache
def has_operator(folder: ModulePath, operator: str) -> bool:
    """Whether a compiled part of the package in this folder has the operator's name."""
    for inner in (folder, folder.child("lib")):
        for name in inner.names():
            if name.endswith((".so", ".pyd", ".dll", ".dylib")):
                if operator.encode() in (inner.child(name).read(LARGEST_BINARY) or b""):
                    return True
    return False


def imported_packages(program: str) -> set[str] | None:
    """None if there is no program, or if it may bring in code without an `import`."""
    tree = parse(program.encode()) if program else None
    if tree is None or re.search(
        r"import_module|__import__|load_library|\bhub\b|\bexec\b", program
    ):
        return None
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            found.add("." if node.level else (node.module or "").partition(".")[0])
    return found
