"""Real saves and loads in the stacks of libraries, and how their outcome is told.

An archive holds `WRITER/CASE`, each a file or a folder, and `truth.json`. In that:

    files[path]            the `family`, the call's `flags`, and the numbers that are `expected`
    loads[reader][path]    the `outcome`, which is `loads`, `fails` or `altered`, and the `error`
"""

import json
import sys
from pathlib import Path

from environments import last_line, recipes
from packaging.utils import canonicalize_name

INSIDE = Path(__file__).resolve().with_name("inside_libraries")
STACKS = {recipe.name: recipe for recipe in recipes() if "libraries" in recipe.corpora}
TOLERANCE = 1e-3  # of the largest number, as releases round differently
INSTALLED = """import importlib.metadata, json
print(json.dumps([[d.metadata["Name"], d.version] for d in importlib.metadata.distributions()]))"""


def stack_name(python):
    """The name of the stack whose pins an interpreter has."""
    installed = {}
    for name, version in json.loads(last_line(python, "-c", INSTALLED)):
        installed.setdefault(canonicalize_name(name), version)  # a venv comes before its base
    for stack in STACKS.values():
        pins = {canonicalize_name(name): version for name, version in stack.pip_pins().items()}
        if pins.items() <= installed.items():
            return stack.name
    sys.exit(f"{python} has the pins of none of the stacks {', '.join(STACKS)}")


def run_cases(python, folder, *arguments):
    """By path, the `result` or the `error`. inside_libraries/run.py describes the arguments."""
    return json.loads(last_line(python, INSIDE / "run.py", *arguments, cwd=folder))


def outcome_of(answer, expected):
    """Whole numbers, such as token ids, must be exactly the writer's."""
    if "error" in answer:
        return "fails"
    if len(answer["result"]) != len(expected):
        return "altered"
    is_exact = all(isinstance(number, int) for number in expected)
    tolerance = 0 if is_exact else TOLERANCE * max(map(abs, expected))
    for got, wanted in zip(answer["result"], expected, strict=True):
        if not abs(got - wanted) <= tolerance:  # a NaN is altered too
            return "altered"
    return "loads"
