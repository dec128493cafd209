"""Finds every attribute that keeps an object from being sent to a worker process.

It follows the pickle protocol object by object and writes nothing, so it goes on after a fault,
and never copies an array or moves a tensor to shared memory.
"""

import collections
import copyreg
import io
import itertools
import logging
import pickle
import sys
import types
from typing import Any, Deque, Dict, Iterable, Iterator, List, NamedTuple, Optional, Tuple

from ckptdoctor.runtime.wording import printable

GLANCE_ITEMS, GLANCE_OBJECTS = 16, 5_000
MOST_DEPTH = 10_000  # far past what pickle can recurse into; `__reduce__` can go on for ever

_ATOMS = (type(None), bool, int, float, complex, str, bytes, bytearray)
_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__")
_MODULE_REGISTRIES = ("_modules", "_parameters", "_buffers")
_LATER = "make it in the worker, on first use or in `worker_init_fn`"
_LOGGER = (
    "loggers pickle from Python 3.7 on. On 3.6, keep the logger's name in `__getstate__` and call "
    "`logging.getLogger` again, or start the workers by fork"
)
_HANDLER = "a logging handler never pickles: keep the logger, or its name, and not the handler"
_FUNCTION = (
    "lambdas and local functions never pickle: define the function at the top level of a module, "
    "and bind its arguments with `functools.partial`"
)
_CLASS = "local classes never pickle: define the class at the top level of a module"
_FILE = "open files never pickle: keep the path, and open it in the worker"
_MAIN = "a worker can't import what a notebook or `python -c` defines: move it into a module"

_AttributePath = Optional[Tuple[Any, str]]  # the path of the parent, and one step


class Problem(NamedTuple):
    """An attribute that doesn't pickle: where it is, what it is, and what to do."""

    path: str
    what: str
    fix: str

    def __str__(self) -> str:
        return f"{self.path}: {self.what}; {self.fix}"


def _spell(path: _AttributePath) -> str:
    steps = []
    while path is not None:
        path, step = path
        steps.append(step)
    return printable("".join(reversed(steps)))


def _entries(pairs: Iterable[Any], attributes: bool = False) -> Iterator[Tuple[str, Any]]:
    for key, value in pairs:
        if type(key) not in _ATOMS:
            yield ".keys()", key
        if attributes and key in _MODULE_REGISTRIES and isinstance(value, dict):
            yield from _entries(value.items(), attributes)
        elif type(value) not in _ATOMS:
            plain = f"[{key!r:.80}]" if type(key) in _ATOMS else "[...]"
            yield f".{key}" if attributes else plain, value


def _elements(items: Iterable[Any]) -> Iterator[Tuple[str, Any]]:
    return ((f"[{n}]", item) for n, item in enumerate(items) if type(item) not in _ATOMS)


def _travels_by_itself(value: Any) -> bool:
    """Arrays, and what multiprocessing sends in a way of its own while it starts a child."""
    kind = type(value)
    if issubclass(kind, getattr(sys.modules.get("numpy"), "ndarray", ())):
        return not value.dtype.hasobject
    if str(kind.__module__).startswith("multiprocessing."):
        return kind.__module__ != "multiprocessing.pool"
    pickler = getattr(sys.modules.get("multiprocessing.reduction"), "ForkingPickler", None)
    special = kind in getattr(pickler, "_extra_reducers", ())
    return special and not callable(value)


class _PickleWalk:
    def __init__(self, glance: bool) -> None:
        self.glance = glance
        self.most = GLANCE_ITEMS if glance else None

    def parts(self, value: Any) -> Iterator[Tuple[str, Any]]:
        """What pickling the value pickles in turn. Raises what pickling it would raise."""
        kind = type(value)
        if kind in (list, tuple, set, frozenset):
            yield from _elements(itertools.islice(value, self.most))
        elif kind is dict:
            yield from _entries(itertools.islice(value.items(), self.most))
        elif kind is types.FunctionType or issubclass(kind, type):
            pickle.dumps(value)
            if value.__module__ == "__main__" and not hasattr(sys.modules["__main__"], "__file__"):
                raise ImportError(_MAIN)
        elif kind is types.MethodType:
            yield ".__self__", value.__self__
        elif issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ())):
            if value.requires_grad and not value.is_leaf:
                raise RuntimeError("it is part of an autograd graph; `.detach()` it")
        elif not _travels_by_itself(value):
            yield from self.reduced(value)

    def reduced(self, value: Any) -> Iterator[Tuple[str, Any]]:
        kind = type(value)
        own = any(isinstance(getattr(kind, hook, None), types.FunctionType) for hook in _HOOKS)
        if self.glance and own:
            return  # under fork it would never run, and it may close or delete something
        reduce = copyreg.dispatch_table.get(kind)
        recipe: Any = reduce(value) if reduce else value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        if isinstance(recipe, str):
            pickle.dumps(value)
            return
        function, arguments, *rest = recipe
        state, items, pairs = [*rest, None, None, None][:3]
        yield from (("", part) for part in (function, *arguments))
        for part in state if type(state) is tuple else (state,):
            yield from _entries(part.items(), True) if type(part) is dict else [("", part)]
        yield from _elements(itertools.islice(items or (), self.most))
        yield from _entries(itertools.islice(pairs or (), self.most))

    def run(self, root: Any, name: str) -> Iterator[Problem]:
        """Breadth first, so that each fault is named by its shortest path."""
        seen: Dict[int, Any] = {id(root): root}
        queue: Deque[Tuple[Any, _AttributePath, str, int]] = collections.deque(
            [(root, (None, name), "", 0)]
        )
        while queue and not (self.glance and len(seen) > GLANCE_OBJECTS):
            value, path, fix, depth = queue.popleft()
            if issubclass(type(value), logging.Logger) and sys.hexversion < 0x03070000:
                fix = _LOGGER
            elif issubclass(type(value), logging.Handler):
                fix = fix or _HANDLER
            try:
                if depth > MOST_DEPTH:
                    yield Problem(name, "it is nested too deeply", "keep it in a flat container")
                    return
                for step, part in self.parts(value):
                    if type(part) not in _ATOMS and id(part) not in seen:
                        seen[id(part)] = part
                        queue.append((part, (path, step), fix, depth + 1))
            except MemoryError:
                raise
            except Exception as error:
                what, advice = _judge(value, error)
                yield Problem(_spell(path), printable(what), fix or advice)


def _judge(value: Any, error: Exception) -> Tuple[str, str]:
    kind = type(value)
    if kind is types.FunctionType or issubclass(kind, type):
        noun = "function" if kind is types.FunctionType else "class"
        what = "a lambda" if value.__name__ == "<lambda>" else f"the {noun} {value.__qualname__}"
        if error.args == (_MAIN,):
            return what, _MAIN
        if "<" not in value.__qualname__:
            return what, f"it must be what `{value.__module__}.{value.__qualname__}` refers to"
        return what, _CLASS if noun == "class" else _FUNCTION
    if issubclass(kind, io.IOBase):
        return "an open file", _FILE
    if kind is types.ModuleType:
        return f"the module {value.__name__}", "import it where it is used"
    if kind is types.GeneratorType:
        return "a generator", "keep a list, or create the generator in `__iter__`"
    what = f"a {kind.__module__}.{kind.__qualname__}".replace(" builtins.", " ")
    if kind.__module__ == "_thread":
        return what, f"locks never pickle: leave it out in `__getstate__`, and {_LATER}"
    return f"{what} ({error})", f"leave it out in `__getstate__`, and {_LATER}"


def glance(value: object, name: str) -> List[Problem]:
    """A bounded look that trusts, and never calls, a class's own pickling methods."""
    return list(_PickleWalk(glance=True).run(value, name))


def check_picklable(obj: object, name: Optional[str] = None) -> List[Problem]:
    """Every attribute that stops `obj` from reaching a worker under spawn or forkserver.

    The list is empty if there is none. Paths start with `name`, which is `dataset` for a dataset
    and else `obj`. Of a DataLoader, what it sends to its workers is checked.
    """
    data = sys.modules.get("torch.utils.data")
    if isinstance(obj, getattr(data, "DataLoader", ())):
        return [p for key, part in sent_by(obj) for p in check_picklable(part, key)]
    is_dataset = isinstance(obj, getattr(data, "Dataset", ())) or (
        hasattr(obj, "__getitem__") and hasattr(obj, "__dict__") and not isinstance(obj, dict)
    )
    return list(_PickleWalk(glance=False).run(obj, name or ("dataset" if is_dataset else "obj")))


def sent_by(loader: object) -> List[Tuple[str, object]]:
    return [(key, getattr(loader, key)) for key in ("dataset", "collate_fn", "worker_init_fn")]
