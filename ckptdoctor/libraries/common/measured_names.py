"""Looks a name up in a library's measured table, where the environment's files don't settle it.

A declared release has no files, a compiled module has no source, and some loaders map names.
"""

from ckptdoctor.environments.symbols import Status, Symbol
from ckptdoctor.knowledge import intervals
from ckptdoctor.knowledge.versions import numbers, spelled
from ckptdoctor.model.facts import Global
from ckptdoctor.model.plugins import Library
from ckptdoctor.rules.case import Case

OWN_NAMES = "names"


def symbol_for(outcome: str, where: str) -> Symbol:
    """`outcome` is "found", "no name", or "no module" with that module's name."""
    if outcome == "found":
        return Symbol(Status.FOUND, where)
    if outcome == "no name":
        return Symbol(Status.NO_NAME, where)
    return Symbol(Status.NO_MODULE, where, outcome.removeprefix("no module "))


def look_up(
    case: Case, library: Library, name: Global, symbol: Symbol, section: str = OWN_NAMES
) -> Symbol:
    """`symbol` is what the files say. Another `section` has the names as a loader maps them."""
    if symbol.missing_module == name.package:
        return symbol
    is_mapped = section != OWN_NAMES
    is_absent = symbol.status in (Status.NO_MODULE, Status.NO_NAME)
    is_settled = case.environment.installation and symbol.status is not Status.UNKNOWN
    if is_settled and not (is_mapped and is_absent):
        return symbol
    version = case.environment.version_of(library.name)
    if version is None:
        return symbol
    if not version:
        return Symbol(Status.UNKNOWN, f"the target doesn't pin {library.name}")
    where = f"{library.name} {spelled(version)}"
    if numbers(dict(case.facts.versions).get(library.name, ""))[:2] == version[:2]:
        return Symbol(Status.FOUND, where)
    outcome = intervals.library_table(library).value_at(version, section, " ".join(name))
    if outcome:
        return symbol_for(outcome, where)
    if is_absent and not is_mapped:
        return symbol
    return Symbol(Status.UNKNOWN, f"it was not measured in {where}")
