"""Turns the guard on and off, and waits for torch to be imported.

Every guarded interpreter pays for this file at start-up, so it doesn't even import `typing`.
"""

import sys

from ckptdoctor.runtime import GuardSettings, active_guards

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, Optional

FIX_VARIABLE = "CKPTDOCTOR_FIX"
TARGET_VARIABLE = "CKPTDOCTOR_TARGET"


class Guard(GuardSettings):
    """A guard that is on, until `undo()` or the end of its `with` block."""

    def undo(self) -> None:
        """When the last guard is undone, torch has its own functions back."""
        if self in active_guards:
            active_guards.remove(self)
        if not active_guards:
            if _WATCHER in sys.meta_path:
                sys.meta_path.remove(_WATCHER)
            if "ckptdoctor.runtime.hooks" in sys.modules:
                sys.modules["ckptdoctor.runtime.hooks"].detach()

    def __enter__(self) -> "Guard":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def guard(*, fix: "Optional[bool]" = None, target: "Optional[str]" = None) -> Guard:
    """Guards torch's loads, saves and DataLoaders in every thread, from now on.

    With `fix`, a file that doesn't load is converted into a private cache, and loaded from there.
    With a `target` such as `"torch==1.4.0,python==3.6"`, saved files are made to load there.
    Guards nest: an argument that is left out is that of the guard around this one.
    """
    if target is not None and not isinstance(target, str):
        raise TypeError(f"target must be text such as 'torch==1.4.0', not {target!r}")
    new = Guard(fix, target)
    active_guards.append(new)
    if sys.modules.get("torch") is not None:
        _attach()
    elif _WATCHER not in sys.meta_path:
        sys.meta_path.insert(0, _WATCHER)
    return new


def _attach() -> None:
    try:
        from ckptdoctor.runtime import hooks

        hooks.attach(__import__("torch"))
    except Exception as error:
        if sys.stderr is not None:
            sys.stderr.write(f"ckptdoctor: could not attach the guard to torch: {error!r}\n")


class _Loader:
    """Stands in for torch's loader until the module runs, and leaves no trace in it."""

    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: "ModuleType") -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if active_guards:
            _attach()


class _Watcher:
    """An import finder that finds nothing itself."""

    searching = False  # other finders of this kind ask every finder too

    def find_spec(
        self, name: str, path: "Any" = None, target: "Optional[ModuleType]" = None
    ) -> "Optional[ModuleSpec]":
        if name != "torch" or self.searching:
            return None
        self.searching = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self.searching = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


_WATCHER = _Watcher()
