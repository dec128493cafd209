"""A call to one of torch's loaders, as flags for the tool."""

import sys
from typing import Any, Callable, Dict, List, Optional

from ckptdoctor.runtime import doctor
from ckptdoctor.runtime.torch_loaders import JIT_LOAD, knows_weights_only

# `import torch` adds these itself, as the tool knows.
_ALLOWED_BY_TORCH = ("torch.nested.", "torch.distributed._mesh_layout.")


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
        weights_only = False if knows_weights_only() else None
    if weights_only is not None:
        found.append("--weights-only" if weights_only else "--no-weights-only")
    if weights_only is not False and loader != JIT_LOAD:
        for name in _allowed_names():
            found += ["--safe-global", name]
    return found
