"""Really loads one file, in the interpreter that runs this. Valid from Python 2.7 on."""

import importlib
import json
import sys

MYPY = False
if MYPY:
    from typing import Any

TAKES_A_STREAM = ("pickle", "dill", "cloudpickle")


def find(dotted):
    # type: (str) -> Any
    module, _, name = dotted.rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except ImportError:
        if "." not in module:
            raise
        return getattr(find(module), name)


def main(request):
    # type: (Any) -> None
    sys.path[:0] = request["code_paths"]
    load, options = find(request["loader"]), request["options"]
    if request["safe_globals"]:
        find("torch.serialization.add_safe_globals")([find(n) for n in request["safe_globals"]])
    if request["loader"].split(".")[0] in TAKES_A_STREAM:
        with open(request["path"], "rb") as stream:
            load(stream)
    else:
        load(request["path"], **{str(key): value for key, value in options.items()})


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
