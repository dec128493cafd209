"""Describes a loaded value in plain data that is the same in every Python 3 and torch.

As a program, it loads the files that it is given and prints one JSON line for each.
"""

import collections
import enum
import functools
import json
import pathlib
import pickle
import sys
import warnings

import numpy
import torch


def _numbers(tensor):
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if "complex" in str(tensor.dtype):
        return repr((tensor * 1).tolist())
    return repr((tensor.double() if tensor.is_floating_point() else tensor.long()).tolist())


def portrait(value):
    """Types, values, order, and which containers and storages are one and the same."""
    seen = {}

    def place(key, owner):
        return seen.setdefault(key, (len(seen), owner))[0]

    def of_tensor(x):
        memory = None
        if x.layout == torch.strided and x.numel() and not x.is_quantized:
            storage = x.untyped_storage() if hasattr(x, "untyped_storage") else x.storage()
            memory = place(("memory", storage.data_ptr()), storage)
        return [
            str(x.dtype),
            list(x.shape),
            x.requires_grad,
            memory,
            _numbers(x),
            draw(dict(vars(x))),
        ]

    def inside(x):
        if torch.is_tensor(x):
            return of_tensor(x)
        if isinstance(x, torch.nn.Module):
            output = x.eval()(torch.arange(24.0).cos().reshape(2, 3, 4))
            output = output[0] if isinstance(output, tuple) else output
            return [
                draw(dict(x.state_dict())),
                [round(n, 3) + 0 for n in output.flatten().tolist()],
            ]
        if isinstance(x, dict):
            return [[draw(key), draw(item)] for key, item in x.items()]
        if isinstance(x, (list, collections.deque)):
            return [draw(item) for item in x]
        if isinstance(x, (set, frozenset)):
            return sorted(map(repr, x))
        if isinstance(x, numpy.ndarray):
            return [x.dtype.str, list(x.shape), repr(x.tolist())]
        if isinstance(x, numpy.random.RandomState):
            return x.randint(1000, size=4).tolist()
        if isinstance(x, numpy.random.Generator):
            return x.integers(1000, size=4).tolist()
        if isinstance(x, functools.partial):
            return draw([x.func, x.args, x.keywords])
        return draw(dict(vars(x))) if hasattr(x, "__dict__") else str(x)

    def draw(x):
        if isinstance(x, numpy.generic):
            return [x.dtype.str, repr(x.item())]
        if isinstance(x, pathlib.PurePath):
            return ["path", x.as_posix()]
        if isinstance(x, enum.Enum):
            return [type(x).__name__, x.name]
        if isinstance(x, str):
            return ["str", str(x)]
        if x is None or isinstance(x, (int, float, complex, bytes, torch.dtype, torch.device)):
            return repr(x)
        if isinstance(x, tuple):
            return [type(x).__name__] + [draw(item) for item in x]
        if callable(x) and hasattr(x, "__name__"):
            return ["callable", x.__name__]
        if id(x) in seen:
            return ["again", place(id(x), x)]
        return [type(x).__name__, place(id(x), x), inside(x)]

    return draw(value)


def outcome(path, **options):
    """`{"portrait": ...}`, or `{"error": ...}` if the load or the first use raises."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if str(path).endswith(".pkl"):
                with open(str(path), "rb") as stream:
                    return {"portrait": portrait(pickle.load(stream))}
            return {"portrait": portrait(torch.load(str(path), **options))}
    except Exception as error:
        return {"error": "{}: {}".format(type(error).__name__, error)}


if __name__ == "__main__":
    sys.path.insert(1, str(pathlib.Path(__file__).parents[2] / "sample_files"))
    for name in sys.argv[1:]:
        print(json.dumps(outcome(name)))
