"""What live objects cost in memory, and what `torch.save` needs on top of that.

The pickler remembers every object that is not a number in a hash table, keeps alive whatever it
made on the way, and collects its whole output before it writes. For many small objects, that is
as much again as the objects themselves. The constants are those of 64-bit CPython, and
`benchmarks/memory_estimates.py` compares the results with real peaks.
"""

import collections
import contextlib
import gc
import itertools
import sys
import types
from typing import Any, Collection, List, Set, Tuple

SAMPLE = 256  # elements that stand for a longer container
NESTED_SAMPLE = 24  # the same, inside an element that is itself a sample
QUICK_VISITS = 50_000
TENSOR = 520  # bytes of a tensor apart from its numbers
PICKLED_TENSOR = (7, 100, 650)  # memo entries, bytes of pickle, bytes kept until the save ends
ARRAY_KEPT = 480

_BY_NAME = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType)
_SEQUENCES = (list, tuple, set, frozenset)
# An object that this many others refer to is taken to be shared by the rest of a sample's kind.
_WIDELY_SHARED = 8
_GOLDEN = 0.6180339887


def memo_table(entries: float) -> int:
    """Bytes of the pickler's table, which grows when it is two thirds full: fourfold at first."""
    bits = max(3, int(entries * 1.5).bit_length())
    return 16 << (bits | 1 if bits < 17 else bits)


def loading(
    objects: int, memoized: int, pickled: int, storages: int, zipped: bool, weights_only: bool
) -> int:
    """The peak of a load, from the bytes of its objects, its pickle and its storages."""
    # The `weights_only` unpickler is written in Python: its memo is a dict, and no array.
    memo = memoized * (90 if weights_only else 12)
    # An archive's pickle is read whole, and for a moment exists twice.
    return max(objects + memo + storages + pickled * zipped, 2 * pickled * zipped)


def storage_of(tensor: Any) -> Tuple[int, int]:
    """The identity and the bytes of a dense tensor's storage."""
    untyped = hasattr(tensor, "untyped_storage")
    storage = tensor.untyped_storage() if untyped else tensor.storage()
    return storage.data_ptr(), storage.size() * storage.element_size()


def is_loose_view(tensor: Any) -> bool:
    """Whether a plain tensor is a small part of its storage, all of which a save would write."""
    torch = sys.modules["torch"]
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided:
        return False
    if tensor.requires_grad or tensor.is_quantized or getattr(tensor, "is_nested", False):
        return False
    size: int = tensor.numel() * tensor.element_size()
    return not vars(tensor) and storage_of(tensor)[1] > 2 * size


def _pickles_itself(kind: type) -> bool:
    hooks = ("__reduce_ex__", "__reduce__", "__getstate__")
    own = any(getattr(kind, hook, None) is not getattr(object, hook, None) for hook in hooks)
    return own and not issubclass(kind, (list, collections.deque))  # these give their items apart


def spread(items: Collection[Any], count: int) -> List[Any]:
    """A sample of about `count` items, of at least as many."""
    if isinstance(items, (list, tuple)) and len(items) > count:
        # One from each stretch, at a place that is in step with no pattern in the data.
        return [items[int((n + n * _GOLDEN % 1) * len(items) / count)] for n in range(count)]
    return list(itertools.islice(items, 0, None, max(1, len(items) // count)))


class CostEstimate:
    """Adds up the cost of objects that go into one file. Long containers are sampled.

    A `quick` one is for any save: it bounds its work, calls no pickling method and touches no
    tensor. It may come out too low, and its `alive` leaves out the tensors' numbers.
    """

    def __init__(self, quick: bool = False) -> None:
        self.quick = quick
        self.alive = 0.0  # bytes that the objects take
        self.memoized = 0.0  # entries in the pickler's table
        self.pickled = 0.0  # bytes of pickle
        self.kept = 0.0  # bytes that the pickler makes, and keeps until it ends
        self._shared: Set[int] = set()
        self._classes: Set[type] = set()
        self._tensor = getattr(sys.modules.get("torch"), "Tensor", ())
        self._array = getattr(sys.modules.get("numpy"), "ndarray", ())

    def saving(self, zipped: bool = True) -> int:
        """The peak of a save, beyond the objects. For an archive the pickle is copied once."""
        table = memo_table(self.memoized)
        return int(self.kept + self.pickled + table + max(table / 2, zipped * self.pickled))

    def packages(self) -> Set[str]:
        return {str(cls.__module__).partition(".")[0] for cls in self._classes}

    def add(self, value: object) -> None:
        pending: List[Tuple[Collection[Any], float]] = [((value,), 1.0)]
        shared, visits = self._shared, 0
        size_of, references_to = sys.getsizeof, sys.getrefcount
        while pending and not (self.quick and visits > QUICK_VISITS):
            items, weight = pending.pop()
            most, own = SAMPLE if weight == 1 else NESTED_SAMPLE, 3
            if len(items) > most:
                sample = spread(items, most)
                items, weight, own = sample, weight * len(items) / len(sample), 4
            visits += len(items)
            alive = memoized = pickled = 0.0  # of these items, before their weight
            for item in items:
                kind = type(item)
                if kind is int and -5 <= item <= 256:
                    pickled += 2
                elif kind is int or kind is float:
                    alive += 32
                    pickled += 4 if kind is int else 9
                elif item is None or kind is bool:
                    pickled += 1
                else:
                    share = 1.0
                    # `own` counts the container, `item`, the argument and the sample.
                    if references_to(item) > own:
                        pickled += 5
                        if id(item) in shared:
                            continue
                        shared.add(id(item))
                        if references_to(item) > own + _WIDELY_SHARED:
                            share = max(1 / weight, 1 / (references_to(item) - own))
                    memoized += share
                    if kind is str or kind is bytes:
                        alive += share * (size_of(item) + 8)
                        pickled += share * (len(item) + 10)
                        if kind is bytes:
                            self._add_bytes(len(item), share * weight)
                    else:
                        pickled += share * 8
                        alive += share * self._open(item, share * weight, pending)
            self.alive += weight * alive
            self.memoized += weight * memoized
            self.pickled += weight * pickled

    def _add_bytes(self, size: int, weight: float) -> None:
        """Protocol 2 has no bytes: they become text, and then UTF-8."""
        self.memoized += 2 * weight
        self.pickled += weight * size / 2
        self.kept += weight * (2.5 * size + 150)

    def _open(self, item: Any, weight: float, pending: List[Any]) -> int:
        """Queues what an object holds, and returns its own size."""
        kind = type(item)
        if kind is dict:
            pending += [(item.keys(), weight), (item.values(), weight)]
            return sys.getsizeof(item)
        if kind in _SEQUENCES:
            pending.append((item, weight))
            return sys.getsizeof(item) + 8
        if issubclass(kind, _BY_NAME):
            return 0
        self._classes.add(kind)
        if issubclass(kind, self._tensor):
            self.memoized += weight * PICKLED_TENSOR[0]
            self.pickled += weight * PICKLED_TENSOR[1]
            self.kept += weight * PICKLED_TENSOR[2]
            return TENSOR + (0 if self.quick else self._numbers(item))
        if issubclass(kind, self._array):
            self.memoized += weight * 6
            self.pickled += weight * (item.nbytes + 60)
            self.kept += weight * (item.nbytes + ARRAY_KEPT)
            self._add_bytes(item.nbytes, weight)
            if item.dtype.kind == "O":
                pending.append((item.ravel().tolist(), weight))
            return int(128 + item.nbytes)
        if issubclass(kind, dict):
            pending += [(dict.keys(item), weight), (dict.values(item), weight)]
            return 2 * dict.__sizeof__(item)
        if not self.quick and _pickles_itself(kind):  # such as an image, whose pixels are in C
            with contextlib.suppress(Exception):  # the save will raise it again
                pending.append(((item.__reduce_ex__(2)[1:3],), weight))
                return 64
        parts = gc.get_referents(item)
        if not any(type(part) is dict for part in parts):  # pickling will make its `__dict__`
            self.memoized += weight
            self.kept += weight * 64
        self.pickled += weight * (8 + 2 * len(parts))
        pending.append((parts, weight))
        return 64 + 8 * len(parts) if parts else sys.getsizeof(item, 64)

    def _numbers(self, tensor: Any) -> int:
        try:
            if not is_loose_view(tensor):
                identity, size = storage_of(tensor)
                if identity in self._shared:
                    return 0
                self._shared.add(identity)
                return size
        except (RuntimeError, TypeError):  # sparse, or otherwise without one storage
            if getattr(tensor, "is_sparse", False):
                return self._numbers(tensor._values()) + self._numbers(tensor._indices())
        return int(tensor.numel() * tensor.element_size())
