"""The model types that a release has, read from its source."""

import ast
import functools
from collections.abc import Iterator

from ckptdoctor.environments.finder import ModulePath
from ckptdoctor.libraries.common.source_files import source_text


def _keys(statement: ast.stmt) -> Iterator[object]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Tuple | ast.Dict):
            keys = node.elts[:1] if isinstance(node, ast.Tuple) else node.keys
            yield from (key.value for key in keys if isinstance(key, ast.Constant))


@functools.cache
def model_types(folder: ModulePath) -> frozenset[str] | None:
    """The keys of transformers' CONFIG_MAPPING_NAMES; None if they can't be found."""
    found = set()
    for name in ("auto_mappings.py", "configuration_auto.py"):
        try:
            module = ast.parse(source_text(folder.child("models", "auto", name)))
        except (SyntaxError, ValueError):
            return None
        for statement in module.body:
            if isinstance(statement, ast.Assign | ast.AnnAssign | ast.Expr):
                names = [n.id for n in ast.walk(statement) if isinstance(n, ast.Name)]
                if names[:1] == ["CONFIG_MAPPING_NAMES"]:
                    found |= {key for key in _keys(statement) if isinstance(key, str)}
    return frozenset(found) or None
