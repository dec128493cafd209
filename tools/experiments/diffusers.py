"""The settings of each model, scheduler and pipeline of diffusers, with their defaults."""

import ast
import json
import re
from pathlib import Path

# Only signatures are parsed, as the package has half a million lines.
CLASS = re.compile(r"^class (\w+)\(([^)]*)\):(.*?)(?=^class |\Z)", re.M | re.S)
SIGNATURE = re.compile(r"^    (def __init__\(.*?\)(?: -> None)?:)(?: +#[^\n]*)?$", re.M | re.S)


def default_of(node):
    try:
        return json.dumps(ast.literal_eval(node))
    except ValueError:
        return "computed"


def settings_in(signature):
    """Those without a default are left out, as no value of theirs is neutral."""
    arguments = ast.parse(signature + " pass").body[0].args
    pairs = [*zip(arguments.args[::-1], arguments.defaults[::-1], strict=False)]
    pairs += zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return {argument.arg: default_of(node) for argument, node in pairs if node}


def read_source(path):
    sections = {}
    for folder in path:
        for file in sorted(Path(folder, "diffusers").rglob("*.py")):
            for name, bases, body in CLASS.findall(file.read_text("utf-8")):
                is_saved = "ConfigMixin" in bases or "DiffusionPipeline" in bases
                signature = SIGNATURE.search(body) if is_saved else None
                if signature and not name.startswith(("Flax", "Onnx")):
                    sections[name] = settings_in(signature[1])
    return sections
