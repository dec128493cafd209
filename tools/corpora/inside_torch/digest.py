"""A hash of a loaded value that is the same in every Python and torch. Valid from Python 2.7 on.

It covers dtypes, shapes, values, `requires_grad`, the order of an OrderedDict, objects' state, and
which tensors and containers are shared. It leaves out what a release is free to change: module
paths, strides, devices and private attributes. A change here voids every recorded archive.
"""

import collections
import functools
import hashlib
import json
import numbers

import numpy
import torch

TEXT = type(b"".decode("ascii"))  # `unicode` in Python 2


def digest(value):
    return sha1(json.dumps(Describer().describe(value)).encode())[:12]


def sha1(data):
    return hashlib.sha1(bytes(data)).hexdigest()


def public_attributes(value):
    return {name: item for name, item in vars(value).items() if name[0] != "_"}


def element_bytes(tensor):
    """As float64 or int64, which numpy has in every release."""
    if "complex" in str(tensor.dtype):
        tensor = torch.stack([tensor.real * 1, tensor.imag * 1])  # `* 1` resolves a conjugate
    wide = tensor.double() if tensor.dtype.is_floating_point else tensor.long()
    return wide.contiguous().numpy().tobytes()


class Describer(object):
    """Turns a value into lists and strings. Things that are shared get the same number."""

    def __init__(self):
        self.ancestors = []
        self.numbered = {}

    def number(self, address, owner):
        # The owner is kept, so that nothing else can get its address.
        return self.numbered.setdefault(address, (len(self.numbered), owner))[0]

    def describe(self, value):
        if any(value is ancestor for ancestor in self.ancestors):
            return "cycle"
        self.ancestors.append(value)
        number = self.number(id(value), value) if isinstance(value, (list, dict, set)) else None
        description = [number, self.content(value)]
        self.ancestors.pop()
        return description

    def content(self, value):
        kind = type(value).__name__
        if isinstance(value, (numpy.ndarray, numpy.generic)):
            return self.array(value)
        if value is None or isinstance(value, (bool, float)):
            return repr(value)
        if isinstance(value, numbers.Integral):
            return ["int", str(int(value))]
        if isinstance(value, TEXT):
            return ["text", sha1(value.encode("utf-8"))]
        if isinstance(value, (bytes, bytearray)):
            return ["text" if isinstance(value, str) else kind, sha1(value)]
        if torch.is_tensor(value):
            return self.tensor(value)
        if torch.is_storage(value):
            return ["storage", self.describe(value.tolist())]
        if isinstance(value, torch.nn.Module):
            return ["module", bool(value.training), self.describe(dict(value.state_dict()))]
        if isinstance(value, dict):
            return [kind, self.pairs(value), self.describe(getattr(value, "_metadata", None))]
        if isinstance(value, (set, frozenset)):
            return [kind, sorted(json.dumps(self.describe(item)) for item in value)]
        if isinstance(value, (list, tuple, collections.deque)):
            return [kind, [self.describe(item) for item in value]]
        return self.other_object(value, kind)

    def pairs(self, mapping):
        items = list(mapping.items())
        if not isinstance(mapping, collections.OrderedDict):  # Python 2 keeps no order
            items.sort(key=lambda item: json.dumps(Describer().describe(item[0])))
        return [[self.describe(key), self.describe(item)] for key, item in items]

    def other_object(self, value, kind):
        if callable(value) and hasattr(value, "__name__"):
            return ["callable", value.__name__]
        if isinstance(value, functools.partial):
            return ["partial", self.describe([value.func, value.args, value.keywords or {}])]
        if kind.endswith("Path"):
            return ["path", value.as_posix()]
        if hasattr(value, "bit_generator"):
            return [kind, self.describe(value.bit_generator.state)]
        if isinstance(value, numpy.random.RandomState) or kind == "Generator":
            return [kind, self.describe(value.get_state())]
        if getattr(value, "__dict__", None):
            return [kind, self.describe(public_attributes(value))]
        return [kind, "" if " at 0x" in str(value) else str(value)]

    def array(self, array):
        if array.dtype.hasobject:
            return ["numpy", "object", self.describe(array.tolist())]
        return ["numpy", array.dtype.str, [int(n) for n in array.shape], sha1(array.tobytes())]

    def tensor(self, tensor):
        parts = [type(tensor).__name__, str(tensor.dtype), tensor.requires_grad]
        parts.append(self.describe(public_attributes(tensor)))
        if getattr(tensor, "is_nested", False):
            return parts + [Describer().describe([row.clone() for row in tensor.unbind()])]
        parts += [str(tensor.layout), [int(n) for n in tensor.shape]]
        if tensor.device.type == "meta":
            return parts
        tensor = tensor.detach()
        if tensor.layout != torch.strided:
            tensor = tensor.to_dense()
        elif getattr(tensor, "is_quantized", False):
            tensor = tensor.dequantize()
        elif tensor.numel():
            storage = getattr(tensor, "untyped_storage", tensor.storage)()
            parts.append(self.number(("storage", storage.data_ptr()), storage))
        return parts + [sha1(element_bytes(tensor))]
