"""How a release of ultralytics calls `torch.load`, read from its source.

It has a release every few days, and is often changed by its users, so no table is kept.
"""

import ast
import functools
import os
from collections.abc import Iterator
from typing import NamedTuple

from ckptdoctor.environments.finder import ModulePath
from ckptdoctor.libraries.common.source_files import source_text
from ckptdoctor.model.facts import Global
from ckptdoctor.remote.index import IndexFailure
from ckptdoctor.rules.case import Case

FUNCTION = Global("ultralytics.nn.tasks", "torch_safe_load")
# Later releases wrap `torch.load` in utils/patches.py, in a function with this line.
TRUSTING_PATCH = 'kwargs["weights_only"] = False'


class Unpickling(NamedTuple):
    is_trusting: bool  # it passes weights_only=False; otherwise it leaves the argument out
    modules: dict[str, str]  # the aliases that it sets up for the load
    names: dict[str, str]


def _aliases(call: ast.Call, position: int, keyword: str) -> Iterator[tuple[str, str]]:
    given = [each.value for each in call.keywords if each.arg == keyword]
    for argument in given or call.args[position : position + 1]:
        for node in ast.walk(argument):
            for pair in zip(node.keys, node.values, strict=True) if type(node) is ast.Dict else ():
                match pair:
                    case ast.Constant(value=str(old)), ast.Constant(value=str(new)):
                        yield old, new


@functools.cache
def _read(tasks: ModulePath, modified: float) -> Unpickling | None:
    """`modified` only keeps the cache from outliving the file's content."""
    try:
        body = ast.parse(source_text(tasks)).body
    except (SyntaxError, ValueError, RecursionError):
        return None
    functions = [f for f in body if type(f) is ast.FunctionDef and f.name == FUNCTION.name]
    if not functions:
        return None
    modules: dict[str, str] = {}
    names: dict[str, str] = {}
    for node in ast.walk(functions[-1]):
        if type(node) is ast.Call and ast.unparse(node.func) == "temporary_modules":
            modules.update(_aliases(node, 0, "modules"))
            names.update(_aliases(node, 1, "attributes"))
    patches = tasks.parent.parent.child("utils", "patches.py")
    is_patched = TRUSTING_PATCH in source_text(patches)
    return Unpickling(
        is_patched or "weights_only=False" in ast.unparse(functions[-1]), modules, names
    )


def unpickling(case: Case) -> Unpickling | None:
    """None if the target has no source of ultralytics, or one without the function."""
    file = case.resolve(FUNCTION).file
    if file is None:
        return None
    if file.release is None and os.path.isfile(file.path):
        return _read(ModulePath(os.path.abspath(file.path)), os.path.getmtime(file.path))
    try:
        return _read(file, 0)
    except IndexFailure as failure:
        case.environment.note_failure(failure)
        return None
