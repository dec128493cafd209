"""The question that a check is asked: this file, in that environment, by that call."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ckptdoctor.environments.environment import Environment
from ckptdoctor.environments.finder import ModulePath
from ckptdoctor.environments.symbols import Symbol
from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.model import plugins
from ckptdoctor.model.call import SAFETENSORS_LOAD, TORCH_LOAD, LoadCall, library_loader
from ckptdoctor.model.facts import Facts, Format, Global, PickleFacts, Use
from ckptdoctor.model.findings import Finding
from ckptdoctor.model.fixes import Container
from ckptdoctor.model.plugins import Library
from ckptdoctor.pickles import opcodes

LONGEST_ERROR = 160  # of a longer one, the first sentence is quoted
PICKLED = (Format.ZIP, Format.LEGACY, Format.TAR, Format.PICKLE)


def error_of(outcome: str | None) -> str | None:
    """The error in a measured outcome such as `fails: KeyError: 'x'`."""
    error = re.sub(r"version_ <= .*?(?=Attempted)|\. Your PyTorch inst.*", "", outcome or "")
    error = error.partition(": ")[2]
    return (error.partition(". ")[0] if len(error) > LONGEST_ERROR else error) or None


@dataclass(frozen=True, eq=False)
class Case:
    facts: Facts
    environment: Environment
    call: LoadCall
    resolve: Callable[[Global], Symbol]
    may_rehearse: bool = True
    script_text: str = ""  # of the program that loads the file, if the user named it
    code_folders: tuple[ModulePath, ...] = ()  # the user's, from which that program imports

    @property
    def torch(self) -> Profile | None:
        return self.environment.torch

    @property
    def can_rehearse(self) -> bool:
        return self.may_rehearse and self.environment.installation is not None

    @property
    def unpickled(self) -> PickleFacts | None:
        """The pickle, if the call would give it to a Python unpickler."""
        unpickles = self.call.loader == TORCH_LOAD or self.call.reads_plain_pickles
        return self.facts.pickle if unpickles and self.facts.format in PICKLED else None

    @functools.cached_property
    def libraries(self) -> tuple[Library, ...]:
        """Those whose rules apply: by the file's record, by what it imports, or by the call."""
        names = self.facts.pickle.names if self.facts.pickle else ()
        own = library_loader(self.facts)
        callers = self.call.loader, self.call.made_by or "", own.name if own else ""
        modules = frozenset((*callers, *(name.module for name, _ in names)))
        return _libraries(plugins.owner_of(type(self.facts.record).__module__), modules)

    @functools.cached_property
    def forms(self) -> dict[str, Use]:
        return dict(self.unpickled.forms) if self.unpickled else {}

    @functools.cached_property
    def is_restricted(self) -> bool:
        """Whether `weights_only` is in force."""
        if self.torch is None or self.call.loader != TORCH_LOAD:
            return False
        measured = self.torch.section("loading", "weights_only")
        installation = self.environment.installation
        variables = installation.variables if installation else frozenset()
        if not measured:
            return False
        if "TORCH_FORCE_WEIGHTS_ONLY_LOAD" in variables:
            return measured["forced on by variable"] == "yes" or bool(self.call.weights_only)
        if self.call.weights_only is not None:
            return self.call.weights_only
        is_forced_off = "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD" in variables
        is_forced_off &= measured["forced off by variable"] == "yes"
        return measured["default"] == "on" and not is_forced_off

    def as_imported(self, name: Global) -> Global:
        """The name that the unpickler will look for."""
        pickle = self.facts.pickle
        if self.environment.python.minor < (3,) and pickle:
            lowered = opcodes.to_python2(name) if pickle.protocol > 2 else name
            return dict(pickle.spellings).get(name, lowered)
        # Source: `load_module_mapping` in torch/serialization.py, which only the zip reader has.
        is_mapped = name.module == "torch.tensor" and self.facts.format is Format.ZIP
        if is_mapped and self.torch and self.torch.has("torch._tensor", "."):
            return Global("torch._tensor", name.name)
        return name

    def symbol_by_library(self, name: Global) -> Symbol | None:
        """What a library's own rules say of a name, if they cover it."""
        name = self.as_imported(name)
        for lookup in _lookups(self.libraries):
            if symbol := lookup.find(self, name):
                return symbol
        return None

    def symbol(self, name: Global) -> Symbol:
        return self.symbol_by_library(name) or self.resolve(self.as_imported(name))

    def lacks_package(self, top: str) -> bool:
        """Only an interpreter surely does: a declared target may get it as a requirement."""
        is_installed = self.environment.installation is not None
        return is_installed and self.resolve(Global(top, "_")).missing_module == top

    @property
    def containers(self) -> frozenset[Container]:
        """Those that the call reads."""
        if self.call.loader == SAFETENSORS_LOAD:
            return frozenset({Container.SAFETENSORS})
        if self.call.loader != TORCH_LOAD:
            return frozenset({Container.PICKLE})
        measured = self.torch.section("loading", "containers") if self.torch else {}
        needs = {
            Container.ZIP: ("zip version 3", "zip storages under data"),
            Container.EARLY_ZIP: ("zip version 2", "zip storages under tensors"),
            Container.LEGACY: (),
        }
        if self.call.suffix == ".safetensors" and measured.get("safetensors by suffix") == "ok":
            return frozenset({Container.SAFETENSORS})
        return frozenset(c for c in needs if all(measured.get(key) == "ok" for key in needs[c]))


class NameLookup(NamedTuple):
    """As a decorator in a library's rules: it settles the names for which it gives a symbol."""

    find: Callable[[Case, Global], Symbol | None]


class Amendment(NamedTuple):
    """As a decorator in a library's rules: it may change a finding, or with None take it back.

    A library knows better what helps with its own call, and with its own checkpoints.
    """

    amend: Callable[[Case, Finding], Finding | None]


@functools.lru_cache(1024)
def _libraries(owner: Library | None, modules: frozenset[str]) -> tuple[Library, ...]:
    named = {library for module in modules for library in plugins.named_by(module)}
    return tuple(each for each in plugins.declared(Library) if each is owner or each in named)


@functools.cache
def _lookups(libraries: tuple[Library, ...]) -> list[NameLookup]:
    modules = [library.submodule("rules") for library in libraries]
    return [lookup for module in modules for lookup in plugins.values_in(module, NameLookup)]
