"""Stand-ins for torch's layers, which have the weights of the real ones as shapes.

Source: the constructors in torch/nn/modules, whose weights are the same from 1.4 to 2.13.
"""

import functools
from collections.abc import Callable, Iterator

from ckptdoctor.environments.constructors.values import (
    Class,
    Instance,
    Raised,
    Tensor,
    Undecided,
    Value,
    do_nothing,
    first_argument,
    is_instance,
    stand_in_class,
)

HOOKED = "has a load hook"  # an attribute that no source can name
WEIGHTLESS = (
    "Identity Flatten Unfold Upsample PixelShuffle PixelUnshuffle Softmax LogSoftmax Sigmoid Tanh "
    "ReLU ReLU6 LeakyReLU ELU GELU GLU SiLU Mish Softplus Hardswish Hardsigmoid Hardtanh "
    "MaxPool1d MaxPool2d AvgPool1d AvgPool2d AdaptiveAvgPool1d AdaptiveAvgPool2d ZeroPad2d "
    "ConstantPad1d ConstantPad2d ReflectionPad1d CrossEntropyLoss MSELoss L1Loss SmoothL1Loss"
)


def children(module: Instance) -> dict[str, Instance]:
    return {name: each for name, each in module.attributes.items() if is_instance(each, "Module")}


def modules(module: Instance, path: str = "") -> Iterator[tuple[str, Instance]]:
    yield path, module
    for name, child in children(module).items():
        yield from modules(child, f"{path}.{name}" if path else name)


def state_dict(model: Instance) -> dict[str, Tensor]:
    found = {}
    for path, module in modules(model):
        for name, value in module.attributes.items():
            if type(value) is Tensor and value.role:
                found[f"{path}.{name}" if path else name] = value
    return found


def _named(role: str) -> Callable[..., list[tuple[str, Tensor]]]:
    def tensors(self: Instance, **options: Value) -> list[tuple[str, Tensor]]:
        return [(key, each) for key, each in state_dict(self).items() if each.role == role]

    return tensors


def _set(self: Instance, name: str, value: Value) -> None:
    self.attributes[name] = value


def buffer(data: Value = None, persistent: bool = True) -> Tensor:
    return Tensor(data.shape if type(data) is Tensor else None, "buffer" if persistent else "")


def _register_buffer(self: Instance, name: str, tensor: Value, persistent: bool = True) -> None:
    self.attributes[name] = None if tensor is None else buffer(tensor, persistent)


MODULE = stand_in_class(
    "Module",
    __init__=do_nothing,
    training=False,
    add_module=_set,
    get_submodule=lambda self, path: dict(modules(self))[path],
    register_parameter=_set,
    register_buffer=_register_buffer,
    named_modules=lambda self, **options: list(modules(self)),
    modules=lambda self: [module for _, module in modules(self)],
    children=lambda self: list(children(self).values()),
    named_children=lambda self: list(children(self).items()),
    named_parameters=_named("parameter"),
    named_buffers=_named("buffer"),
    parameters=lambda self: [tensor for _, tensor in _named("parameter")(self)],
    _register_load_state_dict_pre_hook=lambda self, *more, **named: _set(self, HOOKED, True),
    **dict.fromkeys(("apply", "to", "float", "train", "eval", "requires_grad_"), first_argument),
)


def _extend(self: Instance, more: Value = None) -> None:
    for module in children(more).values() if type(more) is Instance else more or ():
        self.attributes[str(len(self.entries))] = self.entries[len(self.entries)] = module


def _update(self: Instance, more: Value = None) -> None:
    self.attributes.update(more.entries if type(more) is Instance else more or {})


def _sequential(self: Instance, *layers: Value) -> None:
    if layers and is_instance(layers[0], "OrderedDict"):
        _update(self, layers[0])
    else:
        _extend(self, layers)


def _weights(self: Instance, **shapes: tuple[Value, ...] | None) -> None:
    for name, shape in shapes.items():
        self.attributes[name] = None if shape is None else Tensor(as_shape(shape), "parameter")


def as_shape(sizes: Value) -> tuple[int, ...]:
    if not all(type(size) is int and size >= 0 for size in sizes):
        raise Undecided("a size is computed, or is no whole number")
    return tuple(sizes)


def _linear(
    self: Instance, in_features: int, out_features: int, bias: bool = True, *_: Value, **__: Value
) -> None:
    self.attributes.update(in_features=in_features, out_features=out_features)
    _weights(self, weight=(out_features, in_features), bias=(out_features,) if bias else None)


def _embedding(
    self: Instance, num_embeddings: int, embedding_dim: int, padding_idx: Value = None, **_: Value
) -> None:
    if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
        raise Raised("AssertionError", "Padding_idx must be within num_embeddings")
    self.attributes.update(
        num_embeddings=num_embeddings, embedding_dim=embedding_dim, padding_idx=padding_idx
    )
    _weights(self, weight=(num_embeddings, embedding_dim))


def _layer_norm(
    self: Instance,
    normalized_shape: Value,
    eps: Value = None,
    elementwise_affine: bool = True,
    bias: bool = True,
    **others: Value,
) -> None:
    shape = (normalized_shape,) if type(normalized_shape) is int else normalized_shape
    shape = shape if elementwise_affine else None
    has_bias = bias and not self.cls.derives_from("RMSNorm")
    _weights(self, weight=shape, bias=shape if has_bias else None)


def _group_norm(
    self: Instance, num_groups: int, num_channels: int, eps: Value = None, affine: bool = True
) -> None:
    if num_channels % num_groups:
        raise Undecided("the channels of a norm don't divide into its groups")
    _layer_norm(self, num_channels, eps, affine)


def _batch_norm(
    self: Instance,
    num_features: int,
    eps: Value = None,
    momentum: Value = None,
    affine: bool = True,
    track_running_stats: bool = True,
    **others: Value,
) -> None:
    self.attributes["num_features"] = num_features
    _layer_norm(self, num_features, eps, affine)
    if track_running_stats:
        for name in ("running_mean", "running_var"):
            self.attributes[name] = Tensor((num_features,), "buffer")
        self.attributes["num_batches_tracked"] = Tensor((), "buffer")


def _convolution(axes: int, is_transposed: bool) -> Callable[..., None]:
    order = ["in_channels", "out_channels", "kernel_size", "stride", "padding"]
    order += ["output_padding" if is_transposed else "dilation", "groups", "bias"]

    def start(self: Instance, *arguments: Value, **named: Value) -> None:
        given = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "bias": True}
        given |= dict(zip(order, arguments, strict=False)) | named
        has_bias, groups = given.pop("bias"), given["groups"]
        for name in ("kernel_size", "stride", "padding", "dilation"):
            self.attributes[name] = (
                (given[name],) * axes if type(given[name]) is int else given[name]
            )
        self.attributes = given | self.attributes
        inputs, outputs = given["in_channels"], given["out_channels"]
        if inputs % groups or outputs % groups:
            raise Undecided("the channels of a convolution don't divide into its groups")
        sides = (inputs, outputs // groups) if is_transposed else (outputs, inputs // groups)
        weight = (*sides, *self.attributes["kernel_size"])
        _weights(self, weight=weight, bias=(outputs,) if has_bias else None)

    return start


def _attention(
    self: Instance, embed_dim: int, num_heads: int, dropout: Value = 0, **named: Value
) -> None:
    if embed_dim % num_heads or not named.keys() <= {"batch_first"}:
        raise Undecided("it has an unusual MultiheadAttention")
    _weights(self, in_proj_weight=(3 * embed_dim, embed_dim), in_proj_bias=(3 * embed_dim,))
    self.attributes["out_proj"] = Instance(MODULE)
    _linear(self.attributes["out_proj"], embed_dim, embed_dim)


def _dropout(self: Instance, p: Value = 0.5, inplace: bool = False) -> None:
    if p is None or (isinstance(p, int | float) and not 0 <= p <= 1):
        raise Undecided(f"a dropout has the probability {p}")
    self.attributes["p"] = p


def weight_norm(
    is_parametrized: bool, module: Instance, name: str = "weight", dim: int = 0
) -> Value:
    shape = module.attributes[name].shape
    length = tuple(size if axis == dim else 1 for axis, size in enumerate(shape))
    module.attributes[name] = Tensor(shape)
    if is_parametrized:
        holder = Instance(MODULE)
        module.attributes["parametrizations"] = Instance(MODULE, {name: holder})
        _weights(holder, original0=length, original1=shape)
    else:
        _weights(module, **{f"{name}_g": length, f"{name}_v": shape})
    return module


@functools.cache
def layers() -> dict[str, Class]:
    """By their names in `torch.nn`."""
    starts: dict[str, Value] = dict.fromkeys(WEIGHTLESS.split(), do_nothing)
    starts |= {"Linear": _linear, "Embedding": _embedding, "Dropout": _dropout}
    starts |= {"LayerNorm": _layer_norm, "RMSNorm": _layer_norm, "GroupNorm": _group_norm}
    starts["MultiheadAttention"] = _attention
    for axes in (1, 2, 3):
        starts[f"BatchNorm{axes}d"] = _batch_norm
        starts[f"Conv{axes}d"] = _convolution(axes, is_transposed=False)
        starts[f"ConvTranspose{axes}d"] = _convolution(axes, is_transposed=True)
    found = {name: stand_in_class(name, MODULE, __init__=each) for name, each in starts.items()}
    sequence = stand_in_class(
        "Sequence",
        MODULE,
        extend=_extend,
        append=lambda self, module: _extend(self, [module]),
        __iter__=lambda self: list(self.entries.values() or children(self).values()),
        __getitem__=lambda self, index: list(self.entries.values())[index],
        __len__=lambda self: len(self.entries),
    )
    for name, start in (("ModuleList", _extend), ("ParameterList", _extend)):
        found[name] = stand_in_class(name, sequence, __init__=start)
    found["Sequential"] = stand_in_class("Sequential", sequence, __init__=_sequential)
    found["ModuleDict"] = stand_in_class(
        "ModuleDict", MODULE, __init__=_update, update=_update, __setitem__=_set
    )
    return found | {"Module": MODULE}
