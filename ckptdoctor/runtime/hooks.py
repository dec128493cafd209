"""Puts the guard's wrappers into torch, and takes them out again."""

import functools
import sys
from typing import Any, Callable, List, Tuple

from ckptdoctor.runtime import guarding, saving, state_dicts, workers
from ckptdoctor.runtime.calls import JIT_LOAD, TORCH_LOAD
from ckptdoctor.runtime.loading import Load

Function = Callable[..., Any]

_patches: List[Tuple[Any, str, Function, Function]] = []  # owner, name, original, wrapper
_known_to_torchscript: List[Function] = []


def _load(loader: str, original: Function, f: Any, *args: Any, **kwargs: Any) -> Any:
    return Load(loader, original, f, args, kwargs).run(guarding.fixes())


def _patch(owners: List[Any], name: str, guarded: Function, needs: Tuple[str, ...]) -> Function:
    """Wraps a function under all its names, so that it still pickles.

    `guarded` gets the original, then the parameters in `needs`, then the other arguments.
    """
    original: Function = getattr(owners[0], name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        by_name = needs[len(args) :]
        if not guarding.active or any(key not in kwargs for key in by_name):
            return original(*args, **kwargs)
        return guarded(original, *args, *[kwargs.pop(key) for key in by_name], **kwargs)

    for owner in owners:
        if getattr(owner, name, None) is original:
            setattr(owner, name, wrapper)
            _patches.append((owner, name, original, wrapper))
    return wrapper


def _patch_save(torch: Any) -> None:
    """TorchScript can compile `torch.save`, which it knows by the function's `id`."""
    table = sys.modules.get("torch.jit._builtins", torch.jit)
    operator = hasattr(table, "_register_builtin") and table._find_builtin(torch.save)
    wrapper = _patch([torch, torch.serialization], "save", saving.guarded, ("obj", "f"))
    if operator:
        table._register_builtin(wrapper, operator)
        _known_to_torchscript.append(wrapper)


def attach(torch: Any) -> None:
    if _patches:
        return
    import torch.utils.data as data

    jit_homes = [torch.jit, sys.modules.get("torch.jit._serialization")]
    _patch([torch, torch.serialization], "load", functools.partial(_load, TORCH_LOAD), ("f",))
    _patch(jit_homes, "load", functools.partial(_load, JIT_LOAD), ("f",))
    _patch_save(torch)
    _patch([torch.nn.Module], "load_state_dict", state_dicts.guarded, ("self", "state_dict"))
    _patch([data.DataLoader], "__iter__", workers.guarded, ("self",))
    if workers.is_starting():
        _patch([sys], "excepthook", workers.explain_echo, ())


def detach() -> None:
    """A wrapper that somebody else has wrapped in turn stays, and passes calls through."""
    while _patches:
        owner, name, original, wrapper = _patches.pop()
        if getattr(owner, name) is wrapper:
            setattr(owner, name, original)
