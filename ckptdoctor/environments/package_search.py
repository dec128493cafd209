"""Searches installed packages: for the modules that define a name, and for operators."""

import ast
import functools
import os
import re
from collections.abc import Iterator

from ckptdoctor.environments.environment import Installation
from ckptdoctor.environments.finder import ModulePath
from ckptdoctor.environments.source_lookup import LARGEST_BINARY
from ckptdoctor.model.syntax import parse

LIBRARY_FOLDERS = ("site-packages", "dist-packages")
NOT_SEARCHED = ("__pycache__", "test", "tests", "testing")
_DEFINITION = re.compile(rb"\n(?:class|def) (\w+)")


def is_in_library(path: str) -> bool:
    """Whether a file was installed, as opposed to being the user's own code."""
    return any(step in LIBRARY_FOLDERS for step in re.split(r"[\\/]", path))


def package_folder(installation: Installation, package: str) -> str | None:
    for entry in installation.path:
        if package in ModulePath(entry).names() and os.path.isdir(os.path.join(entry, package)):
            return os.path.join(entry, package)
    return None


def _sources(folder: ModulePath, module: str) -> Iterator[tuple[str, bytes]]:
    for name in sorted(folder.names()):
        child = folder.child(name)
        if name.endswith(".py"):
            inner = module if name == "__init__.py" else f"{module}.{name.removesuffix('.py')}"
            yield inner, child.read() or b""
        elif name.isidentifier() and name not in NOT_SEARCHED and not os.path.islink(child.path):
            yield from _sources(child, f"{module}.{name}")


@functools.cache
def definitions(installation: Installation, package: str) -> dict[str, list[str]]:
    """For each class and function at the top of a module, the modules that have one of its name."""
    found: dict[str, list[str]] = {}
    folder = package_folder(installation, package)
    if folder and is_in_library(folder):
        for module, source in _sources(ModulePath(folder), package):
            for name in dict.fromkeys(_DEFINITION.findall(b"\n" + source)):
                found.setdefault(name.decode(), []).append(module)
    return found


@functools.cache
def has_operator(installation: Installation, package: str, operator: str) -> bool:
    """Whether a compiled part of the package has the operator's name."""
    folder = package_folder(installation, package)
    for inner in (folder, os.path.join(folder, "lib")) if folder else ():
        for name in ModulePath(inner).names():
            if name.endswith((".so", ".pyd", ".dll", ".dylib")):
                if operator.encode() in (ModulePath(inner).child(name).read(LARGEST_BINARY) or b""):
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
