"""A call to one of torch's loaders, as flags for the tool."""

import inspect
import sys
from typing import Any, Callable, Dict, List, Optional

from ckptdoctor.runtime import doctor

TORCH_LOAD, JIT_LOAD = "torch.load", "torch.jit.load"
# `import torch` adds these itself, as the tool knows.
_ALLOWED_BY_TORCH = ("torch.nested.", "torch.distributed._mesh_layout.")


def knows_weights_only(torch: Any) -> bool:
    return "weights_only" in inspect.signature(torch.serialization.load).parameters


def portable(torch: Any, arguments: Dict[str, Any]) -> Dict[str, Any]:
    """Lets one program say `weights_only=False` to every torch: before 1.13 that is the rule."""
    if "weights_only" not in arguments or knows_weights_only(torch):
        return arguments
    if arguments["weights_only"]:
        raise ValueError(f"torch {torch.__version__} has no weights_only; it came with 1.13")
    return {name: value for name, value in arguments.items() if name != "weights_only"}


def _allowed_names() -> List[str]:
    """What the program has given to `add_safe_globals`."""
    get: Callable[[], List[Any]] = getattr(
        sys.modules.get("torch.serialization"), "get_safe_globals", list
    )
    names = {
        entry[1] if isinstance(entry, tuple) else f"{entry.__module__}.{entry.__qualname__}"
        for entry in get()
    }
    return sorted(name for name in names if not name.startswith(_ALLOWED_BY_TORCH))


def flags(loader: Optional[str], arguments: Dict[str, Any]) -> List[str]:
    """This interpreter, this program's code, and the loader's keyword arguments."""
    found = ["--python", sys.executable, *doctor.own_code()]
    if loader is not None:
        found += ["--loader", loader]
    place = arguments.get("map_location")
    if place is not None:
        # What a function or a dict does can't be told, so the file's devices get no blame.
        named = isinstance(place, str) or type(place).__name__ == "device"
        found += ["--map-location", str(place) if named else "cpu"]
    weights_only = arguments.get("weights_only")
    if weights_only is None and arguments.get("pickle_module") is not None:
        weights_only = False if knows_weights_only(sys.modules["torch"]) else None
    if weights_only is not None:
        found.append("--weights-only" if weights_only else "--no-weights-only")
    if weights_only is not False and loader != JIT_LOAD:
        for name in _allowed_names():
            found += ["--safe-global", name]
    return found
