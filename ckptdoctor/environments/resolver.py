"""Resolves a pickle's names in an environment, in the order in which Python would.

First a local folder that shadows a package; then the profiles of torch, numpy and the standard
library; then the environment's own files, which for a declared library are those of its wheel.
"""

import functools
import sys
from dataclasses import dataclass

from ckptdoctor.environments import import_names
from ckptdoctor.environments.environment import Environment
from ckptdoctor.environments.finder import Finder, Module, ModulePath
from ckptdoctor.environments.symbols import Arity, Status, Symbol, unknown
from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.model.facts import Global
from ckptdoctor.remote.index import IndexFailure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ckptdoctor.environments.source_lookup import SourceLookup

MOST_HOPS = 40  # re-exports that are followed
# Already imported when a script starts, so that no local file hides them.
_UNSHADOWED = {*sys.builtin_module_names, "os", "codecs", "abc", "io", "__builtin__"}
_ONLY_ON = {"posix": ("linux", "macos"), "nt": ("windows",), "winreg": ("windows",)}


@dataclass(frozen=True)
class UserCode:
    folders: tuple[str, ...] = ()
    script: str | None = None


class ModuleFiles:
    """What was read from disk, which all the environments of one run share."""

    def __init__(self, code: UserCode) -> None:
        self.code = code
        self.local = [ModulePath.from_search_path(folder) for folder in code.folders]
        self.finders = {namespaces: Finder(namespaces) for namespaces in (False, True)}

    @functools.cached_property
    def sources(self) -> "SourceLookup":
        from ckptdoctor.environments.source_lookup import SourceLookup

        return SourceLookup()

    @functools.cached_property
    def script_text(self) -> str:
        data = ModulePath(self.code.script).read() if self.code.script else None
        return (data or b"").decode(errors="replace")


def in_profile(release: Profile, name: Global) -> Symbol:
    where, module = str(release), name.module
    while (listing := release.get("names", module, ".")) is None and "." in module:
        module = module.rpartition(".")[0]
    if listing == "unlisted":
        return unknown(f"the names in {module} were not measured")
    if module != name.module:
        missing = ".".join(name.module.split(".")[: module.count(".") + 2])
        return Symbol(Status.NO_MODULE, where, missing, is_measured=True)
    first, _, rest = name.name.partition(".")
    kind = release.get("names", module, first)
    if rest and release.get("names", f"{module}.{first}", "."):
        return in_profile(release, Global(f"{module}.{first}", rest))
    if first == "torch" and module in ("torch", "torch._utils"):
        # A memory format is pickled as `torch.channels_last` in a module that imports torch.
        return in_profile(release, Global("torch", rest or "Tensor"))
    if rest and kind and first.startswith("_VariableFunctions"):
        return in_profile(release, Global("torch", rest))
    if kind is None and first.startswith("__") and first.endswith("__"):
        if module == "copyreg":  # its documented helpers
            return Symbol(Status.FOUND, where, is_measured=True)
        return unknown(f"names like {first} were not measured")
    if kind is None and rest and first.islower():
        return unknown(f"{module} may import a module {first}, which was not measured")
    if kind is None:
        return Symbol(Status.NO_NAME, where, is_measured=True)
    if rest:
        return Symbol(Status.FOUND, where, is_measured=True)
    word, _, arity = kind.partition(" ")
    return Symbol(
        Status.FOUND,
        where,
        is_measured=True,
        is_class=word == "class",
        call_arity=Arity.parse(arity) if arity else None,
        torch_base=first if word == "class" and module.startswith("torch.nn") else None,
    )


class Resolver:
    def __init__(self, environment: Environment, files: ModuleFiles) -> None:
        self.environment, self.files = environment, files
        self.finder = files.finders[environment.python.minor >= (3,)]
        self.known: dict[Global, Symbol] = {}
        self.hops = 0

    def __call__(self, name: Global) -> Symbol:
        try:
            symbol = self._remembered(name)
        except IndexFailure as failure:
            if self.hops:  # nothing is known of the name that led here either
                raise
            self.environment.note_failure(failure)
            return unknown(str(failure))
        if declared := self.environment.declared:
            declared.note_use(name.package)
            declared.note_use(symbol.definition.name.package if symbol.definition else "")
        return symbol

    def _remembered(self, name: Global) -> Symbol:
        if name not in self.known:
            if self.hops >= MOST_HOPS:
                return unknown(f"{name} is re-exported more than {MOST_HOPS} times")
            self.known[name] = Symbol(Status.NO_NAME)  # what a circle of imports would find
            self.hops += 1
            try:
                self.known[name] = self._resolve(name)
            except BaseException:
                del self.known[name]
                raise
            finally:
                self.hops -= 1
        return self.known[name]

    def _resolve(self, name: Global) -> Symbol:
        top, environment = name.package, self.environment
        if not all(name.module.split(".")):
            return Symbol(Status.NO_MODULE, "any environment", name.module)
        if top == "__main__":
            if self.files.code.script is None:
                return unknown("it lies in the program that loads the file")
            return self._in_files(Module(top, ModulePath(self.files.code.script)), name)
        local = None if top in _UNSHADOWED else self.finder.find(top, self.files.local)
        if local and not local.is_namespace:
            return self._in_files(local, name)
        if top in ("torch", "numpy"):
            release = environment.torch if top == "torch" else environment.numpy
            if release is None:
                return Symbol(Status.NO_MODULE, str(environment), top)
            return self._measured(release, name)
        if environment.os not in _ONLY_ON.get(top, (environment.os,)):
            return Symbol(Status.NO_MODULE, environment.os, top, is_measured=True)
        if environment.python.get("names", top, "."):
            return self._measured(environment.python, name)
        if top in _ONLY_ON:
            return unknown(f"the names in {top} were measured on no system that has it")
        return self._installed(name, local)

    def _measured(self, release: Profile, name: Global) -> Symbol:
        symbol = in_profile(release, name)
        if symbol.status is Status.UNKNOWN and (module := self._top_module(name.package)):
            return self._in_files(module, name)
        return symbol

    def _top_module(self, top: str) -> Module | None:
        installation = self.environment.installation
        if installation is None:
            return None
        is_editable = any(module == top for module, _ in installation.editable)
        local = [] if is_editable else self.files.local
        return self.finder.find(top, [*local, *installation.folders_for(top)])

    def _installed(self, name: Global, local: Module | None) -> Symbol:
        top, installation = name.package, self.environment.installation
        if installation is None:
            return self._declared(name, local)
        if module := self._top_module(top):
            return self._in_files(module, name)
        if installation.has_import_hooks:
            return unknown(f"no file provides {top}, but an import hook may")
        return self._absent(name, top, installation.interpreter)

    def _declared(self, name: Global, local: Module | None) -> Symbol:
        top, environment = name.package, self.environment
        if local and (symbol := self._in_files(local, name)).status is not Status.NO_MODULE:
            if symbol.status is Status.FOUND or not environment.declares(top):
                return symbol
        if environment.declared and environment.declares(top):
            return self._in_release(environment.declared.root(top), name)
        if _is_standard_elsewhere(top):
            return Symbol(Status.NO_MODULE, str(environment.python), top, is_measured=True)
        return unknown(f"the target doesn't declare {import_names.candidates(top)[0]}")

    def _in_release(self, root: ModulePath, name: Global) -> Symbol:
        module = self.finder.find(name.package, [root])
        if module is None:
            return unknown(f"{root} has no source for {name.package}")
        symbol = self._in_files(module, name)
        if symbol.status is Status.NO_MODULE and module.is_namespace:
            return unknown(f"another distribution than {root} may add {symbol.missing_module}")
        if symbol.status is Status.NO_MODULE and root.release and root.release.needs_build:
            return unknown(f"{root} has only an sdist, whose build may make {name.module}")
        return symbol

    def _absent(self, name: Global, module: str, where: str) -> Symbol:
        text = self.files.script_text
        if "sys.modules" in text and any(q + module + q in text for q in "'\""):
            return unknown(f"{self.files.code.script} may put {module} into sys.modules")
        return Symbol(Status.NO_MODULE, where, module)

    def _in_files(self, module: Module, name: Global) -> Symbol:
        parents = [module]
        for step in name.module.split(".")[1:]:
            inner = f"{module.name}.{step}"
            child = self.finder.find(inner, module.folders)
            if child is None:
                if maker := next(filter(self.files.sources.makes_modules, parents), None):
                    return Symbol(
                        Status.UNKNOWN, f"{inner} has no file, but {maker.name} may make it", inner
                    )
                where = module.folders[0] if module.folders else module.source
                return self._absent(name, inner, str(where))
            module = child
            parents.append(child)
        return self.files.sources.lookup(module, name.name, self)


class _SourceResolver(Resolver):
    def _measured(self, release: Profile, name: Global) -> Symbol:
        module = self._top_module(name.package)
        return self._in_files(module, name) if module else unknown("its source is not here")


@functools.lru_cache(16)
def torch_source(environment: Environment) -> Resolver:
    """Reads torch's own classes from their source too, for what the tables don't list."""
    return _SourceResolver(environment, ModuleFiles(UserCode()))


@functools.cache
def _is_standard_elsewhere(top: str) -> bool:
    """Whether a module is in the standard library of some other Python."""
    from ckptdoctor.knowledge import profile

    return any(python.get("names", top, ".") for python in profile.releases("python")[1:])
