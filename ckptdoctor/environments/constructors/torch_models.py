"""Follows the constructors of a library whose models are torch's modules."""

import functools
import math

from ckptdoctor.environments.constructors import standard, torch_layers
from ckptdoctor.environments.constructors.objects import Objects
from ckptdoctor.environments.constructors.torch_layers import as_shape
from ckptdoctor.environments.constructors.values import (
    ABSENT,
    UNKNOWN,
    Instance,
    Tensor,
    Unknown,
    Value,
    is_instance,
)
from ckptdoctor.environments.finder import ModulePath
from ckptdoctor.knowledge.versions import Version

PARAMETRIZED_NORM = "torch.nn.utils.parametrizations.weight_norm"
PARAMETRIZED_NORM_FROM = (2, 1)
FILLED = ("zeros", "ones", "empty", "rand", "randn", "Tensor", "FloatTensor")
KEEPING_SHAPE = frozenset(
    "log exp expm1 sqrt clamp tril triu float long bool to type clone contiguous detach cpu "
    "zeros_like ones_like empty_like requires_grad_ normal_ uniform_ fill_ zero_".split()
)


def _shaped(sizes: Value) -> Value:
    if len(sizes) == 1 and type(sizes[0]) in (list, tuple):
        sizes = sizes[0]
    is_known = all(type(size) is int for size in sizes) and -1 not in sizes
    return Tensor(as_shape(sizes)) if is_known else UNKNOWN


def _filled(*sizes: Value, size: Value = None, **options: Value) -> Value:
    return _shaped(sizes if size is None else size)


def _like(tensor: Value, *more: Value, **options: Value) -> Value:
    return Tensor(tensor.shape) if type(tensor) is Tensor else UNKNOWN


def _from_data(data: Value, **options: Value) -> Value:
    if type(data) in (list, tuple) and all(isinstance(each, int | float) for each in data):
        return Tensor((len(data),))
    return Tensor(()) if isinstance(data, int | float) else _like(data)


def _arange(*ends: Value, **options: Value) -> Value:
    if not ends or any(isinstance(end, Unknown) for end in ends) or "step" in options:
        return UNKNOWN
    start, stop, step = (*((0, *ends) if len(ends) == 1 else ends), 1)[:3]
    return Tensor((max(0, math.ceil((stop - start) / step)),))


def _parameter(data: Value = None, requires_grad: bool = True) -> Tensor:
    return Tensor(data.shape if type(data) is Tensor else None, "parameter")


class TorchModels(Objects):
    def __init__(self, name: str, folder: ModulePath, torch: Version) -> None:
        super().__init__(name, folder)
        self.outside = standard.stand_ins(self)
        for layer, cls in torch_layers.layers().items():
            self.outside[f"torch.nn.{layer}"] = cls
        self.outside |= {f"torch.{each}": _filled for each in FILLED}
        self.outside |= {
            f"torch.{each}": _like for each in KEEPING_SHAPE - {"float", "long", "bool"}
        }
        self.outside |= {
            "torch.tensor": _from_data,
            "torch.arange": _arange,
            "torch.full": lambda size, *more, **options: _shaped(size),
            "torch.linspace": lambda start, end, steps, **options: _shaped([steps]),
            "torch.nn.Parameter": _parameter,
            "torch.nn.parameter.Parameter": _parameter,
            "torch.nn.Buffer": torch_layers.buffer,
            "torch.nn.utils.weight_norm": functools.partial(torch_layers.weight_norm, False),
            PARAMETRIZED_NORM: functools.partial(torch_layers.weight_norm, True),
        }
        if torch < PARAMETRIZED_NORM_FROM:
            self.outside[PARAMETRIZED_NORM] = ABSENT

    def holds_weights(self, value: Value) -> bool:
        if type(value) is Instance and is_instance(value, "Module"):
            return bool(torch_layers.state_dict(value))
        return super().holds_weights(value)

    def tensor_attribute(self, tensor: Tensor, name: str) -> Value:
        shape = tensor.shape
        if shape is None:
            return UNKNOWN
        if name in KEEPING_SHAPE:
            return functools.partial(_like, tensor)
        if name in ("view", "reshape", "expand"):
            return _filled
        if name == "size":
            return lambda axis=None: shape if axis is None else shape[axis]
        if name == "tolist" and len(shape) == 1:
            return lambda: self.items_of(tensor)
        return {"shape": shape, "data": Tensor(shape)}.get(name, UNKNOWN)
