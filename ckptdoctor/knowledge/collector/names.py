"""The modules of a package, and the classes and functions that a pickle could name in them.

A module's section holds the key `.`: `listed` if its names follow, `unlisted` if only its
existence was recorded. A module without a section does not exist, unless it lies under an
unlisted one.
"""

import importlib
import inspect
import os
import pkgutil
import re
import sys
import types

MYPY = False
if MYPY:
    from typing import Any, Dict, Iterable, Iterator, Optional

    from . import Table

# Compilers, tests and programs: nothing in them is stored in a checkpoint, or importing acts.
UNLISTED = re.compile(
    r"(torch\.(_inductor|_functorch|_refs|_prims\w*|_decomp|_export|_higher_order_ops|_numpy|_lazy"
    r"|_native|_vendor|_strobelight|_meta_registrations|testing|onnx|contrib|legacy|for_onnx|bin"
    r"|_dynamo\.(?!eval_frame$|decorators$)\w+|fx\.(experimental|passes)|backends\.\w+"
    r"|utils\.(?!data)\w+|distributed\.(elastic|launch\w*|run|rpc|pipelin\w+|_tools|debug"
    r"|flight_recorder|algorithms|benchmarks|_symmetric_memory)|ao\.(ns|pruning)"
    r"|(ao\.)?quantization\.(fx|pt2e|quantizer|experimental)|lib|share|include|csrc|test|_thnn)"
    r"|numpy\.(distutils|f2py|testing|typing|_typing|doc|_pyinstaller|array_api|conftest)"
    r"|antigravity|this|idlelib|turtle\w*|[tT]kinter|test|_?_?test\w*|lib2to3|ensurepip|venv|user"
    r"|distutils|pydoc\w*|__(?!builtin)\w+__|encodings\.\w+|_pyrepl|bsddb|xx\w*|_xx\w*|_sysconfigdata.*"
    r"|.*\.(tests?|setup|setupscons|__main__|examples|generate_numpy_api|cversions))$"
)
# Modules whose plain values (dtypes, layouts, ufuncs) are pickled by name.
WITH_VALUES = ("torch", "numpy", "builtins", "__builtin__", "datetime", "typing")
# Namespaces of compiled functions, which have no file.
COMPILED = ("torch._C._nn", "torch._C._fft", "torch._C._linalg", "torch._C._special")


def arity(function):
    # type: (Any) -> str
    code = function.__code__
    least = code.co_argcount - len(function.__defaults__ or ())
    return "{}-{}".format(least, "" if code.co_flags & inspect.CO_VARARGS else code.co_argcount)


def kind(name, value):
    # type: (str, Any) -> str
    if inspect.isclass(value):
        return "class"
    if isinstance(value, types.FunctionType) and name.startswith("_"):
        return "def " + arity(value)  # the private functions are the ones that pickles call
    return "def" if callable(value) else "value"


def members(module, root):
    # type: (Any, Optional[str]) -> Dict[str, str]
    found = {".": "listed"}
    names = set(vars(module)) | set(getattr(module, "__all__", ()))
    names |= set(vars(sys.modules.get(forwarded(module.__name__), module)))
    for name in names:
        if name.startswith("__") and name.endswith("__"):
            continue
        try:
            value = getattr(module, name)
            home = str(getattr(value, "__module__", None) or root)
        except Exception:
            continue
        ours = root is None or home.split(".")[0] == root
        wanted = module.__name__ in WITH_VALUES or (callable(value) and ours)
        if wanted and not inspect.ismodule(value):
            found[name] = kind(name, value)
    return found


def forwarded(name):
    # type: (str) -> str
    """numpy.core and numpy._core stand in for each other through a module `__getattr__`."""
    if name.startswith("numpy._core"):
        return name.replace("numpy._core", "numpy.core")
    return name.replace("numpy.core", "numpy._core")


def walk(names, root):
    # type: (Iterable[str], Optional[str]) -> Table
    table = {}  # type: Table
    pending = list(names)
    while pending:
        name = pending.pop()
        table[name] = {".": "unlisted"}
        if UNLISTED.match(name):
            continue
        try:
            module = importlib.import_module(name)
        except BaseException:  # some modules call sys.exit when a dependency is missing
            continue
        table[name] = members(module, root)
        pending.extend(submodules(module, name))
    return table


def submodules(module, name):
    # type: (Any, str) -> Iterator[str]
    for _, child, _ in pkgutil.iter_modules(vars(module).get("__path__") or []):
        yield name + "." + child


def measure_package(root):
    # type: (str) -> Table
    table = walk([root], root)
    for name, module in list(sys.modules.items()):
        parent = table.get(name.rpartition(".")[0], {})
        if module is not None and name not in table and parent.get(".") == "listed":
            table[name] = members(module, root) if name in COMPILED else {".": "unlisted"}
    functions = getattr(sys.modules.get("torch._C"), "_VariableFunctions", None)
    if root == "torch" and functions is not None:
        table["torch._C"]["_VariableFunctions"] = kind("", functions)
    return table


def measure_standard_library():
    # type: () -> Table
    library = os.path.dirname(os.__file__)
    folders = [path for path in sys.path if path.startswith(library) and "-packages" not in path]
    names = [name for _, name, _ in pkgutil.iter_modules(folders)]
    table = walk(names + list(sys.builtin_module_names), None)
    for name in ("os.path", "collections.abc"):
        if name in sys.modules:
            table[name] = members(sys.modules[name], None)
    return table
