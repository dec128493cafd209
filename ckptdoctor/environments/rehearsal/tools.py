"""What rehearsal scripts share. It runs in the target's interpreter, from Python 3.7 on."""

from __future__ import annotations

import contextlib
import re
from typing import Any, Iterator

LONGEST_ERROR = 300
MOST_MODULES = 200_000


class GiveUp(BaseException):
    """Ends a rehearsal without an answer. No `except Exception` of a library catches it."""


def error_text(error: BaseException) -> str:
    """An error of the library, on one line. Running out of our own memory cap is none."""
    text = " ".join(re.sub(r"\x1b\[[0-9;]*m", "", str(error)).split())
    if isinstance(error, MemoryError) or re.search("(can't|cannot) allocate memory", text, re.I):
        raise GiveUp("the rehearsal ran out of memory")
    return f"{type(error).__name__}: {text}"[:LONGEST_ERROR]


@contextlib.contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    own = dict(vars(owner))
    setattr(owner, name, value)
    try:
        yield
    finally:
        if name in own:
            setattr(owner, name, own[name])
        else:
            delattr(owner, name)


@contextlib.contextmanager
def empty_weights() -> Iterator[None]:
    """Modules that are built inside get their parameters on the meta device.

    Buffers and other tensors stay real, as constructors compute with them. A parameter's first
    memory is never written to, and is given back at once.
    """
    import torch

    register, construct = torch.nn.Module.register_parameter, torch.nn.Module.__init__
    built = 0

    def register_on_meta(module: Any, name: str, parameter: Any) -> None:
        if parameter is not None and parameter.device.type != "meta":
            parameter = torch.nn.Parameter(parameter.data.to("meta"), parameter.requires_grad)
        register(module, name, parameter)

    def count(module: Any, *arguments: Any, **keywords: Any) -> None:
        nonlocal built
        built += 1
        if built > MOST_MODULES:
            raise GiveUp(f"the model has more than {MOST_MODULES:,} modules, which is the limit")
        construct(module, *arguments, **keywords)

    def on_meta(layer: Any) -> Any:
        original = layer.__init__

        def initialize(module: Any, *arguments: Any, **keywords: Any) -> None:
            if len(arguments) <= 3 and not any(map(torch.is_tensor, keywords.values())):
                keywords["device"] = "meta"
            original(module, *arguments, **keywords)

        return replaced(layer, "__init__", initialize)

    with contextlib.ExitStack() as stack:
        stack.enter_context(replaced(torch.nn.Module, "register_parameter", register_on_meta))
        stack.enter_context(replaced(torch.nn.Module, "__init__", count))
        for layer in (torch.nn.Linear, torch.nn.Embedding):  # one of these can exceed the cap
            stack.enter_context(on_meta(layer))
        yield


def shapes_in(model: Any) -> dict[str, list[int]]:
    """By key, the shapes that a model's `load_state_dict` takes."""
    state = model.state_dict()
    return {key: list(value.shape) for key, value in state.items() if hasattr(value, "shape")}
