"""Really loads one file, in the interpreter that runs this. Valid from Python 2.7 on."""

import ast
import importlib
import json
import runpy
import sys
import types

MYPY = False
if MYPY:
    from typing import Any

TAKES_A_STREAM = ("pickle", "dill", "cloudpickle")
MAKE_A_CLASS = ("namedtuple", "NamedTuple", "Enum", "IntEnum", "TypeVar")


def find(dotted):
    # type: (str) -> Any
    module, _, name = dotted.rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except ImportError:
        if "." not in module:
            raise
        return getattr(find(module), name)


def find_first(names):
    # type: (Any) -> Any
    for name in names[:-1]:
        try:
            return find(name)
        except AttributeError:
            pass
    return find(names[-1])


def is_definition(statement):
    # type: (Any) -> bool
    """Whether a statement of a script defines something, as opposed to doing the script's work."""
    if isinstance(statement, (ast.Import, ast.ImportFrom, ast.ClassDef, ast.FunctionDef)):
        return True
    if type(statement).__name__ in ("Try", "TryExcept"):
        return all(is_definition(inner) for inner in statement.body)
    if type(statement).__name__ not in ("Assign", "AnnAssign"):
        return False
    callees = [node.func for node in ast.walk(statement) if isinstance(node, ast.Call)]
    return all(getattr(each, "attr", getattr(each, "id", None)) in MAKE_A_CLASS for each in callees)


def define_main(script):
    # type: (str) -> Any
    """Makes `__main__` a module with the script's definitions. Returns the one that it was."""
    with open(script, "rb") as stream:
        tree = ast.parse(stream.read(), script)
    previous, module = sys.modules["__main__"], types.ModuleType("__main__")
    module.__file__ = script
    sys.modules["__main__"] = module
    statements = [statement for statement in tree.body if is_definition(statement)]
    futures = [each for each in statements if getattr(each, "module", None) == "__future__"]
    for statement in statements:
        tree.body = futures + [statement]
        try:
            exec(compile(tree, script, "exec"), vars(module))
        except Exception:  # it needs what the script computes; the load says so if that matters
            pass
    return previous


def main(request):
    # type: (Any) -> None
    sys.path[:0] = request["code_paths"]
    if request["script"]:
        request["kept"] = define_main(request["script"])  # Python 2 empties a module that goes
    options = request["options"]
    if request["trial_script"]:
        load = runpy.run_path(request["trial_script"])["load"]
        options["loader"] = request["loaders"][0]
    else:
        load = find_first(request["loaders"])
    if request["safe_globals"]:
        find("torch.serialization.add_safe_globals")([find(n) for n in request["safe_globals"]])
    if request["loaders"][-1].split(".")[0] in TAKES_A_STREAM:
        with open(request["path"], "rb") as stream:
            load(stream)
    else:
        load(request["path"], **{str(key): value for key, value in options.items()})


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
