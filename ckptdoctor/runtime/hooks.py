"""Puts the guard's wrappers into torch, and takes them out again."""

import functools
import importlib
import multiprocessing
import sys
import types
from typing import Any, Callable, List, Optional, Tuple

from ckptdoctor.runtime import active_guards, loading
from ckptdoctor.runtime.torch_loaders import JIT_LOAD, TORCH_LOAD

Function = Callable[..., Any]

_patches: List[Tuple[Any, str, Function, Function]] = []  # owner, name, original, wrapper
_known_to_torchscript: List[Function] = []


def _lazy(module: str, name: str = "guarded") -> Function:
    """A function that is imported at its first call, which keeps attaching quick."""

    def call(original: Function, *args: Any, **kwargs: Any) -> Any:
        try:
            guarded = getattr(importlib.import_module(f"{__package__}.{module}"), name)
        except Exception:  # as in a `__del__` while the interpreter shuts down
            guarded = None
        return guarded(original, *args, **kwargs) if guarded else original(*args, **kwargs)

    return call


def _forward(*args: Any, **kwargs: Any) -> Any:
    return args[0](*args[1:], **kwargs)


def _called_from(caller: Optional[types.FrameType], function: Function) -> Function:
    """The function, as if the caller's module called it.

    torch blames its warnings on the module that called it, and a program's filters can name that.
    """
    if caller is None:  # as for a function that `atexit` calls
        return function
    return functools.partial(types.FunctionType(_forward.__code__, caller.f_globals), function)


def _compiler_switch(torch: Any) -> Optional[Function]:
    """The function that sets this thread's `torch.compile` callback and returns the last one."""
    if not hasattr(getattr(torch, "compiler", None), "is_dynamo_compiling"):
        return None
    frames = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
    return getattr(frames, "set_eval_frame", None)


def _patch(owners: List[Any], name: str, guarded: Function, needs: Tuple[str, ...]) -> Function:
    """Wraps a function under all its names, so that it still pickles.

    `guarded` gets the original, then the parameters in `needs`, then the other arguments.
    """
    original: Function = getattr(owners[0], name)
    torch = sys.modules["torch"]
    set_compiler = _compiler_switch(torch)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        # `torch.compile` would trace the guard too, and warn of each call that it can't follow.
        if set_compiler and torch.compiler.is_dynamo_compiling():
            return original(*args, **kwargs)
        compiler = set_compiler(None) if set_compiler else None
        try:
            function = _called_from(sys._getframe().f_back, original)
            if active_guards and len(args) >= len(needs):
                return guarded(function, *args, **kwargs)
            by_name = needs[len(args) :]
            if not active_guards or any(key not in kwargs for key in by_name):
                return function(*args, **kwargs)
            return guarded(function, *args, *[kwargs.pop(key) for key in by_name], **kwargs)
        finally:
            if set_compiler:
                set_compiler(compiler)

    for owner in owners:
        if getattr(owner, name, None) is original:
            setattr(owner, name, wrapper)
            _patches.append((owner, name, original, wrapper))
    return wrapper


def _patch_save(torch: Any) -> None:
    """TorchScript can compile `torch.save`, which it knows by the function's `id`."""
    table = sys.modules.get("torch.jit._builtins", torch.jit)
    operator = hasattr(table, "_register_builtin") and table._find_builtin(torch.save)
    wrapper = _patch([torch, torch.serialization], "save", _lazy("saving"), ("obj", "f"))
    if operator:
        table._register_builtin(wrapper, operator)
        _known_to_torchscript.append(wrapper)


def attach(torch: Any) -> None:
    if _patches:
        return
    import torch.utils.data as data

    jit_modules = [torch.jit, sys.modules.get("torch.jit._serialization")]
    _patch(
        [torch, torch.serialization], "load", functools.partial(loading.guarded, TORCH_LOAD), ("f",)
    )
    _patch(jit_modules, "load", functools.partial(loading.guarded, JIT_LOAD), ("f",))
    _patch_save(torch)
    load_state_dict = _lazy("state_dict_mismatch")
    _patch([torch.nn.Module], "load_state_dict", load_state_dict, ("self", "state_dict"))
    _patch([data.DataLoader], "__iter__", _lazy("workers"), ("self",))
    # Set in a spawned child while it reads what its parent sends.
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        _patch([sys], "excepthook", _lazy("workers", "explain_echo"), ())


def detach() -> None:
    """A wrapper that somebody else has wrapped in turn stays, and passes calls through."""
    while _patches:
        owner, name, original, wrapper = _patches.pop()
        if getattr(owner, name) is wrapper:
            setattr(owner, name, original)
