"""Turns the guard on and off, and waits for torch to be imported.

Every guarded interpreter pays for this file at start-up, so it imports nothing, not even `typing`.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, List, Optional

FIX_VARIABLE = "CKPTDOCTOR_FIX"
TARGET_VARIABLE = "CKPTDOCTOR_TARGET"

active: "List[Guard]" = []


class Guard:
    """A guard that is on, until `undo()` or the end of its `with` block."""

    is_from_run = False  # `ckptdoctor run` started it, so the program doesn't know of it

    def __init__(self, fix: "Optional[bool]", target: "Optional[str]") -> None:
        self.fix, self.target = fix, target

    def undo(self) -> None:
        """When the last guard is undone, torch has its own functions back."""
        if self in active:
            active.remove(self)
        if not active:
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
    active.append(Guard(fix, target))
    if sys.modules.get("torch") is not None:
        _attach()
    elif _WATCHER not in sys.meta_path:
        sys.meta_path.insert(0, _WATCHER)
    return active[-1]


def is_only_from_run() -> bool:
    return all(each.is_from_run for each in active)


def fixes(asked: "Optional[bool]" = None) -> bool:
    choices = [asked] + [each.fix for each in reversed(active)]
    return next((choice for choice in choices if choice is not None), False)


def target(asked: "Optional[str]" = None) -> "Optional[str]":
    choices = [asked] + [each.target for each in reversed(active)]
    return next((choice for choice in choices if choice is not None), None)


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
        if active:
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
