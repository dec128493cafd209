"""Describes the interpreter that runs it, as JSON on the last line of its output.

It is valid from Python 2.7 on. Without an argument it imports nothing but the standard library;
with a kind of device, it imports torch and counts those devices.
"""

import json
import os
import sys

ORDINARY_FINDERS = ("_frozen_importlib", "_distutils_hack", "_virtualenv", "six", "pkg_resources")


def describe():
    # type: () -> object
    editable = []  # type: list[object]
    hooks = False
    for finder in sys.meta_path:
        home = str(getattr(finder, "__module__", ""))
        # setuptools and the `editables` library each keep a map from module to place.
        mapping = getattr(sys.modules.get(home), "MAPPING", getattr(finder, "_redirections", None))
        if isinstance(mapping, dict):
            editable.extend(mapping.items())
        elif not home.startswith(ORDINARY_FINDERS):
            hooks = True
    return {
        "python": "{}.{}.{}".format(*sys.version_info),
        "platform": sys.platform,
        "path": [os.path.abspath(entry) for entry in sys.path if entry],
        "editable": editable,
        "hooks": hooks,
    }


def count(kind):
    # type: (str) -> object
    import torch

    backend = getattr(torch, kind, None) or getattr(getattr(torch, "backends", None), kind, None)
    if backend is None or not getattr(backend, "is_available", bool)():
        return 0
    return getattr(backend, "device_count", lambda: 1)()


if __name__ == "__main__":
    sys.stdout.write("\n" + json.dumps(count(sys.argv[1]) if sys.argv[1:] else describe()) + "\n")
