"""For folders that list their components, as a pipeline or a stack of modules does."""

import os
import re
from collections.abc import Mapping
from typing import Any

from ckptdoctor.environments.symbols import Status
from ckptdoctor.formats import layouts
from ckptdoctor.model.call import loaders
from ckptdoctor.model.facts import Global, Part
from ckptdoctor.model.findings import Evidence, Finding
from ckptdoctor.model.limits import Limit
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.rule import Rule

_LISTS = ("model_index.json", "modules.json")
_COUNTS = (
    (re.compile(r"layers|blocks|depth|experts"), Limit("layers that a setting asks for", 10_000)),
    (re.compile(r"timesteps"), Limit("timesteps that a setting asks for", 10_000_000)),
)


def check_counts(settings: Mapping[str, Any]) -> None:
    """Raises LimitExceeded for a count that would keep a rehearsal busy."""
    for key, value in settings.items():
        for pattern, limit in _COUNTS:
            numbers = value if isinstance(value, list) else [value]
            for number in numbers if pattern.search(key) else ():
                if isinstance(number, int):
                    limit.check(number)


def is_loader_of_files(name: str) -> bool:
    """With such a folder, a loader of files speaks of the weight files in it."""
    return name in loaders() and not loaders()[name].reads_folders


def read_component(folder: str, member: str) -> Part | None:
    """None also for a component that lists components itself, as links could form a circle."""
    if any(os.path.lexists(os.path.join(folder, member, name)) for name in _LISTS):
        return None
    return layouts.read_inner(folder, member)


def foreign_class(case: Case, rule: Rule, name: str, member: str, has_code: bool) -> Finding:
    """For a class from outside the library, which a rehearsal must not import."""
    module, _, cls = name.rpartition(".")
    if has_code:
        message = f"{name} comes with its own code, which is not checked"
        return rule.doubt(message, member=member, notes=("the load runs that code",))
    is_spelled_right = all(word.isidentifier() for word in (*module.split("."), cls))
    if is_spelled_right and case.environment.installation:
        symbol = case.resolve(Global(module, cls))
        if symbol.status is Status.NO_MODULE:
            return rule.finding(
                f"{name} is needed, and the interpreter has no {symbol.missing_module}",
                member=member,
                advice=("use the library, and the release, that saved the folder",),
                evidence=Evidence.SOURCE,
            )
    return rule.doubt(f"{name} is another package's class, which is not checked", member=member)
