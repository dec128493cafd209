"""Looks a name up in a library's measured table, where the environment's files don't settle it.

A compiled module has no source, and some loaders map names. For a declared release the table comes
first, because its files would have to be fetched.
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


def _in_table(case: Case, library: Library, name: Global, section: str) -> Symbol | None:
    version = case.environment.version_of(library.name)
    if not version:
        return None
    where = f"{library.name} {spelled(version)}"
    if numbers(dict(case.facts.versions).get(library.name, ""))[:2] == version[:2]:
        return Symbol(Status.FOUND, where)
    outcome = intervals.library_table(library).value_at(version, section, " ".join(name))
    return symbol_for(outcome, where) if outcome else None


def look_up(
    case: Case,
    library: Library,
    name: Global,
    symbol: Symbol | None = None,
    section: str = OWN_NAMES,
) -> Symbol:
    """`symbol` is what the files say, if they were asked already.

    Another `section` has the names as a loader maps them.
    """
    is_declared = case.environment.installation is None
    if is_declared and (measured := _in_table(case, library, name, section)):
        return measured
    symbol = symbol or case.resolve(name)
    is_absent = symbol.status in (Status.NO_MODULE, Status.NO_NAME)
    may_be_mapped = is_absent and section != OWN_NAMES and symbol.missing_module != name.package
    if not may_be_mapped and (is_declared or symbol.status is not Status.UNKNOWN):
        return symbol
    version = case.environment.version_of(library.name)
    if version is None:
        return symbol
    if not version:
        return Symbol(Status.UNKNOWN, f"the target doesn't pin {library.name}")
    unmeasured = Symbol(Status.UNKNOWN, f"it was not measured in {library.name} {spelled(version)}")
    return _in_table(case, library, name, section) or unmeasured
