"""Follows the constructors of a library whose models are torch's modules."""

import functools
import math

from ckptdoctor.environments.constructors import standard, torch_layers
from ckptdoctor.environments.constructors.objects import Objects
from ckptdoctor.environments.constructors.surroundings import Surroundings
from ckptdoctor.environments.constructors.torch_layers import as_shape
from ckptdoctor.environments.constructors.values import (
    ABSENT,
    UNKNOWN,
    Instance,
    Tensor,
    Unknown,
    Value,
    is_instance,
    stand_in_class,
)

Shape = tuple[int, ...]
PARAMETRIZED_NORM = "torch.nn.utils.parametrizations.weight_norm"
PARAMETRIZED_NORM_FROM = "2.1"
FILLED = ("zeros", "ones", "empty", "rand", "randn", "Tensor", "FloatTensor")
DEVICE = stand_in_class("device", type="meta")
_KEEPING_SHAPE = """
    log exp expm1 sqrt clamp tril triu float long bool to type clone contiguous detach cpu
    zeros_like ones_like empty_like requires_grad_ normal_ uniform_ fill_ zero_
"""
KEEPING_SHAPE = frozenset(_KEEPING_SHAPE.split())
DTYPE_NAMES = ("float", "long", "bool")  # methods of a tensor, but no functions of torch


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


def _expanded(shape: Shape, *sizes: Value) -> Value:
    sizes = sizes[0] if type(sizes[0]) in (list, tuple) else sizes
    padded = (-1,) * (len(sizes) - len(shape)) + shape
    return _shaped([old if new == -1 else new for old, new in zip(padded, sizes, strict=True)])


def _unsqueezed(shape: Shape, dim: int) -> Tensor:
    place = dim % (len(shape) + 1)
    return Tensor((*shape[:place], 1, *shape[place:]))


def _indexed(shape: Shape, key: Value) -> Value:
    """Only new axes and slices are followed."""
    rest, sizes = list(shape), []
    for step in key if type(key) is tuple else (key,):
        if step is not None and type(step) is not slice:
            return UNKNOWN
        sizes.append(1 if step is None else len(range(rest.pop(0))[step]))
    return Tensor((*sizes, *rest))


def _joined(tensors: Value, dim: int = 0, **options: Value) -> Value:
    shapes = [each.shape if type(each) is Tensor else None for each in tensors]
    if options or not all(shape and len(shape) == 1 for shape in shapes):
        return UNKNOWN
    return Tensor((sum(shape[0] for shape in shapes if shape),))


def _parameter(data: Value = None, requires_grad: bool = True) -> Tensor:
    return Tensor(data.shape if type(data) is Tensor else None, "parameter")


RESHAPING: dict[str, Value] = {
    "expand": _expanded,
    "split": lambda shape, sizes: [_shaped((size, *shape[1:])) for size in sizes],
    "unsqueeze": _unsqueezed,
    "__getitem__": _indexed,
}


def stand_ins() -> dict[str, Value]:
    """By their dotted names in torch."""
    found: dict[str, Value] = {
        f"torch.nn.{name}": cls for name, cls in torch_layers.layers().items()
    }
    found |= {f"torch.{each}": _filled for each in FILLED}
    found |= {f"torch.{each}": _like for each in KEEPING_SHAPE if each not in DTYPE_NAMES}
    return found | {
        "torch.tensor": _from_data,
        "torch.cat": _joined,
        "torch.arange": _arange,
        "torch.full": lambda size, *more, **options: _shaped(size),
        "torch.linspace": lambda start, end, steps, **options: _shaped([steps]),
        "torch.nn.Parameter": _parameter,
        "torch.nn.parameter.Parameter": _parameter,
        "torch.nn.Buffer": torch_layers.buffer,
        "torch.nn.utils.weight_norm": functools.partial(torch_layers.weight_norm, False),
        PARAMETRIZED_NORM: functools.partial(torch_layers.weight_norm, True),
    }


class TorchModels(Objects):
    def __init__(self, surroundings: Surroundings, name: str) -> None:
        super().__init__(name, surroundings.package(name))
        self.surroundings = surroundings
        self.outside = standard.stand_ins(self) | stand_ins()

    def module(self, name: str) -> Value:
        if name == "torch.__version__":
            return self.surroundings.version("torch")
        if (
            name == PARAMETRIZED_NORM
            and self.surroundings.order("torch", PARAMETRIZED_NORM_FROM) < 0
        ):
            return ABSENT
        return super().module(name)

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
        if name in ("view", "reshape"):
            return _filled
        if name in RESHAPING:
            return functools.partial(RESHAPING[name], shape)
        if name == "size":
            return lambda axis=None: shape if axis is None else shape[axis]
        if name == "tolist" and len(shape) == 1:
            return lambda: self.items_of(tensor)
        return {"shape": shape, "data": Tensor(shape), "device": DEVICE}.get(name, UNKNOWN)
