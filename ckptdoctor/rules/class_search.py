"""Finds where the classes that a file names have gone: in the user's code, or in another package.

That another package has a class of the same name proves little. So the attributes in the file must
fit it, and the result is only proposed as `--rename`.
"""

import functools

from ckptdoctor.environments import package_search
from ckptdoctor.environments.symbols import Status
from ckptdoctor.model.facts import Global, PickleFacts
from ckptdoctor.remote.index import IndexFailure
from ckptdoctor.rules import moved_names, object_fit
from ckptdoctor.rules.case import Case

MOST_NAMES, MOST_NAMESAKES = 100, 20
EXACT, LIKELY, UNFIT = range(3)


def _is_lost(case: Case, name: Global) -> bool:
    """A declared target may have what it doesn't list, but the user's code is no such thing."""
    symbol = case.symbol(name)
    if symbol.status is Status.UNKNOWN:
        is_undeclared = case.environment.declared and not case.environment.declares(name.package)
        is_own = is_undeclared and not moved_names.is_well_known(name.package)
        return name.module == "__main__" or bool(is_own)
    if symbol.status is Status.FOUND or symbol.is_measured:
        return False
    return not moved_names.cure_for_missing(case, name)


def _namesakes(case: Case, name: Global) -> list[Global]:
    def exists(place: Global) -> bool:
        return case.resolve(place).status is Status.FOUND

    if case.script_text and exists(in_script := Global("__main__", name.name)):
        return [in_script]
    modules = package_search.in_own_code(case.code_folders, name)
    if name.module != "__main__":
        modules += package_search.definitions(case.environment, name, case.resolve)
        modules += package_search.in_other_packages(case.environment, name)
    places = [Global(module, name.name) for module in dict.fromkeys(modules)]
    return list(filter(exists, places)) if len(places) <= MOST_NAMESAKES else []


def _likeness(case: Case, pickle: PickleFacts, name: Global, place: Global) -> int:
    """How well the saved objects of a class suit the class in another place."""
    fit, worst = object_fit.fit_after(case, pickle, {name: place}), EXACT
    model = fit.model
    for position, saved in enumerate(model.objects):
        if saved.cls != name:
            continue
        cls = model.class_of(position)
        if cls is None:
            return UNFIT
        own = {key for key in model.values[position] if key[:1] != "_" and key != "training"}
        foreign = {key for key in own - cls.known if key.isidentifier()}
        lacking = model.lacking(position)
        if saved.layers is None:  # nothing says which of its attributes are read
            is_needed = bool(lacking)
        else:
            is_needed = any(gap.position == position and gap.is_certain for gap in fit.gaps)
        if is_needed or foreign.intersection(saved.weights) or 2 * len(foreign) > len(own):
            return UNFIT
        worst = LIKELY if foreign or lacking else worst
    return worst


def _only_fitting(case: Case, pickle: PickleFacts, name: Global) -> Global | None:
    likeness = {place: _likeness(case, pickle, name, place) for place in _namesakes(case, name)}
    best = min([LIKELY, *likeness.values()])
    fitting = [place for place in likeness if likeness[place] == best]
    return fitting[0] if len(fitting) == 1 else None


@functools.lru_cache(1)
def renames(case: Case, pickle: PickleFacts) -> dict[Global, Global]:
    """A place for every lost name that `convert` doesn't follow by itself. Else it is empty."""
    lost = [name for name, _ in pickle.names if _is_lost(case, name)]
    if any(case.symbol_by_library(name) for name in lost):
        return {}  # such objects belong to their release, and a new name would not suit them
    found = {}
    try:
        for name in lost if len(lost) <= MOST_NAMES else ():
            if (place := _only_fitting(case, pickle, name)) is None:
                return {}
            found[name] = place
    except IndexFailure:  # no verdict depends on this search
        return {}
    is_spellable = all(step.isidentifier() for name in found for step in str(name).split("."))
    if not found or not is_spellable:
        return {}
    moves = object_fit.examine(case, pickle).moves | found
    return found if object_fit.fit_after(case, pickle, moves).is_usable else {}
