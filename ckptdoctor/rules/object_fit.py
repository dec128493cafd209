"""How the objects in a pickle fit the classes that the reader has, by the source of those."""

import functools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from ckptdoctor.environments import package_search
from ckptdoctor.environments.package_search import stem
from ckptdoctor.environments.resolver import torch_source
from ckptdoctor.environments.symbols import Definition, Status, Symbol
from ckptdoctor.environments.tracing.gaps import Gap, find_gaps, unused_weights
from ckptdoctor.environments.tracing.neutral_values import neutral_value
from ckptdoctor.environments.tracing.saved_model import SavedModel
from ckptdoctor.model import plugins
from ckptdoctor.model.facts import Global, PickleFacts
from ckptdoctor.model.fixes import SetAttribute
from ckptdoctor.remote.index import IndexFailure
from ckptdoctor.rules.case import Case

Answers = dict[Global, Definition | None]


@dataclass(frozen=True)
class Fit:
    """Classes have the names that the file gives them, and are judged where they moved to."""

    model: SavedModel
    moves: dict[Global, Global]
    gaps: list[Gap]
    lost_methods: list[tuple[Global, str]]
    unused: list[tuple[Global, str]]  # weights
    fixes: dict[Gap, SetAttribute]

    @property
    def is_curable(self) -> bool:
        """Whether the file loads and works after the moves and the fixes."""
        is_filled = all(gap in self.fixes for gap in self.gaps)
        return is_filled and not self.lost_methods and not self.unused

    @property
    def is_usable(self) -> bool:
        """As `is_curable`, but a doubt about the user's own class is left to them."""
        for gap in self.gaps:
            is_library = self.model.is_installed(self.model.objects[gap.position].cls)
            if gap not in self.fixes and (gap.is_certain or is_library):
                return False
        return not self.lost_methods and not self.unused


def _new_place(case: Case, pickle: PickleFacts, name: Global) -> Global | None:
    """Of several with the name: the one in a module of the same name, or in one of the file's."""
    try:
        modules = package_search.definitions(case.environment, name, case.resolve)
    except IndexFailure as failure:
        case.environment.note_failure(failure)
        return None
    imported = {each.module for each, _ in pickle.names}
    alike = [module for module in modules if stem(module) == stem(name.module)]
    for choices in (modules, alike, [module for module in modules if module in imported]):
        if len(choices) == 1:
            new = Global(choices[0], name.name)
            is_taken = any(each == new for each, _ in pickle.names)  # by another class of the file
            return new if case.resolve(new).status is Status.FOUND and not is_taken else None
    return None


def _moves(case: Case, pickle: PickleFacts) -> Iterator[tuple[Global, Global]]:
    for name, _ in pickle.names:
        symbol = case.symbol(name)
        if symbol.status in (Status.NO_MODULE, Status.NO_NAME) and not symbol.is_measured:
            if not _has_own_rules(name) and (new := _new_place(case, pickle, name)):
                yield name, new


def _has_own_rules(cls: Global) -> bool:
    """Such a library, as scikit-learn is, judges its pickled objects itself."""
    readers = (library.submodule("read") for library in plugins.named_by(cls.module))
    return any(hasattr(reader, "pickle_traits") for reader in readers)


def _lost_methods(model: SavedModel, pickle: PickleFacts) -> Iterator[tuple[Global, str]]:
    for name, method in pickle.methods:
        cls = model.classes.get(name)
        if cls and not cls.source.member(method) and not cls.source.member("__getattr__"):
            if method not in cls.mentioned and not cls.may_inherit(method):
                yield name, method


def _fixes(model: SavedModel, gaps: list[Gap]) -> dict[Gap, SetAttribute]:
    """A fix applies to every object of a class, so those have to agree on the value."""
    alike: dict[tuple[Global, str], list[Gap]] = {}
    for gap in gaps:
        alike.setdefault((model.objects[gap.position].cls, gap.attribute), []).append(gap)
    fixes: dict[Gap, SetAttribute] = {}
    for (cls, name), group in alike.items():
        if not model.is_installed(cls) or any(gap.is_saved for gap in group):
            continue
        lacking = (i for i, saved in enumerate(model.objects) if saved.cls == cls)
        values = {neutral_value(model, i, name) for i in lacking if name not in model.values[i]}
        if len(values) == 1 and (value := values.pop()):
            fixes |= dict.fromkeys(group, SetAttribute(cls, name, value))
    return fixes


def _fit(case: Case, pickle: PickleFacts, moves: dict[Global, Global], asked: Answers) -> Fit:
    def resolve(name: Global) -> Symbol:
        place = moves.get(name, name)
        symbol = case.resolve(place)
        asked[place] = symbol.definition
        return symbol

    model = SavedModel(pickle.objects, resolve, torch_source(case.environment))
    gaps = []
    for gap in find_gaps(model):
        saved = model.objects[gap.position]
        if saved.is_in_model or (model.is_installed(saved.cls) and not _has_own_rules(saved.cls)):
            gaps.append(gap)
    unused = list(dict.fromkeys(unused_weights(model, is_of_another_release=bool(moves or gaps))))
    return Fit(model, moves, gaps, list(_lost_methods(model, pickle)), unused, _fixes(model, gaps))


def fit_after(case: Case, pickle: PickleFacts, moves: dict[Global, Global]) -> Fit:
    return _fit(case, pickle, moves, {})


# A declared target has many variants, which nearly all have the same classes.
_recent: deque[tuple[PickleFacts, Answers, Fit]] = deque(maxlen=4)


@functools.lru_cache(1)  # the checks of names and of attributes ask in turn
def examine(case: Case, pickle: PickleFacts) -> Fit:
    moves = dict(_moves(case, pickle))
    if case.environment.installation:
        return fit_after(case, pickle, moves)
    for examined, asked, fit in list(_recent):
        if examined is pickle and fit.moves == moves:
            if all(case.resolve(name).definition == asked[name] for name in list(asked)):
                return fit
    asked = {}
    fit = _fit(case, pickle, moves, asked)
    _recent.append((pickle, asked, fit))
    return fit
