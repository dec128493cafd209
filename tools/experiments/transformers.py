"""The model types that transformers has and, for each, its settings with their defaults."""

import ast
import json
import re
from pathlib import Path

from ckptdoctor.environments.finder import ModulePath, package_in
from ckptdoctor.libraries.transformers.registered_names import model_types

LONGEST_DEFAULT = 40
LOOKED_UP = re.compile(r"""getattr\(\s*(?:self\.)?config,\s*"(\w+)",\s*([\w."]+)\s*\)""")
# These are the same in every architecture, or change no result.
LEFT_OUT = re.compile(r"_.*|.*_token_id|use_cache|initializer_range|self")


def spelled_default(node):
    """As JSON, or `?` if it is computed, or long."""
    try:
        text = json.dumps(ast.literal_eval(node))
    except (ValueError, TypeError):
        return "?"
    return text if len(text) <= LONGEST_DEFAULT else "?"


def settings_of(cls):
    """A config's model type, and its arguments or, from release 5 on, its fields."""
    model_type, settings = None, {}
    for statement in cls.body:
        match statement:
            case ast.Assign([ast.Name("model_type")], ast.Constant(name)):
                model_type = name
            case ast.AnnAssign(ast.Name(name), _, default):
                settings[name] = spelled_default(default)
            case ast.FunctionDef("__init__", arguments):
                for argument, default in zip(
                    arguments.args[::-1], arguments.defaults[::-1], strict=False
                ):
                    settings[argument.arg] = spelled_default(default)
    return model_type, settings


def optional_settings(folder):
    """Those that a model looks up with a default, though its config doesn't declare them."""
    found = {}
    for path in sorted(folder.glob("modeling_*.py")):
        for name, default in LOOKED_UP.findall(path.read_text("utf-8")):
            found[name] = spelled_default(default)
    return found


def read_source(path):
    folder = package_in("transformers", [ModulePath(entry) for entry in path])
    types = folder and model_types(folder)
    if not types:
        return None
    sections = {"model types": dict.fromkeys(types, "found")}
    models = Path(folder.path, "models")
    for file in sorted(models.rglob("configuration_*.py")):
        optional = optional_settings(file.parent)
        for node in ast.parse(file.read_text("utf-8")).body:
            model_type, settings = settings_of(node) if isinstance(node, ast.ClassDef) else ("", {})
            if model_type:
                rows = sections.setdefault(f"settings {model_type}", {})
                for name, default in (optional | settings).items():
                    if not LEFT_OUT.fullmatch(name):
                        rows[name] = default
    return sections
