"""The names of torch's loaders, and whether the imported torch takes `weights_only`."""

import sys
from typing import Any, Dict

TORCH_LOAD, JIT_LOAD = "torch.load", "torch.jit.load"


def knows_weights_only() -> bool:
    import inspect

    return "weights_only" in inspect.signature(sys.modules["torch.serialization"].load).parameters


def portable(arguments: Dict[str, Any]) -> Dict[str, Any]:
    """Lets one program say `weights_only=False` to every torch: before 1.13 that is the rule."""
    if "weights_only" not in arguments or knows_weights_only():
        return arguments
    if arguments["weights_only"]:
        version = sys.modules["torch"].__version__
        raise ValueError(f"torch {version} has no weights_only; it came with 1.13")
    return {name: value for name, value in arguments.items() if name != "weights_only"}
