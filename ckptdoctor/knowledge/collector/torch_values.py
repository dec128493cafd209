"""The forms in which releases have stored tensors, each with a check of the loaded value."""

import struct

import torch

from .handmade import built, call, name, new, tensor, tensor_arguments

MYPY = False
if MYPY:
    from typing import Any, Callable, Dict, Tuple

    from .handmade import Checkpoint, Raw

    Form = Tuple[Callable[[Checkpoint], Any], Callable[[Any], Any]]

VALUES = [1.5, -2.25]
STORAGE_SIZES = {
    "Bool": 1, "Byte": 1, "Char": 1, "Short": 2, "Int": 4, "Long": 8, "Half": 2, "BFloat16": 2,
    "Float": 4, "Double": 8, "ComplexFloat": 8, "ComplexDouble": 16,
}  # fmt: skip
DEVICES = ("cuda", "mps", "xpu", "xla", "hpu", "npu", "mtia", "meta")


class Subclass(torch.Tensor):  # type: ignore[misc]
    pass


def has_values(value):
    # type: (Any) -> Any
    return value.tolist() == VALUES


def vector(file, **options):
    # type: (Checkpoint, **Any) -> Raw
    return tensor(file.floats(VALUES, **options), (2,))


def typed_storage(kind, size):
    # type: (str, int) -> Form
    return (
        lambda file: tensor(file.storage(kind, 2, b"\0" * 2 * size), (2,)),
        lambda value: tuple(value.shape) == (2,) and value.element_size() == size,
    )


def with_type(function, kind, state):
    # type: (str, str, Any) -> Form
    def make(file):
        # type: (Checkpoint) -> Raw
        arguments = tensor_arguments(file.floats(VALUES), (2,))
        rebuild = name("torch._utils._rebuild_tensor_v2")
        return call("torch._tensor." + function, rebuild, name(kind), arguments, state)

    return make, lambda value: has_values(value) and vars(value) == (state or {})


def sparse(layout, *extra):
    # type: (str, *Any) -> Form
    def make(file):
        # type: (Checkpoint) -> Raw
        blocked = layout in ("bsr", "bsc")
        values = file.numbers("Float", "f", VALUES, (2, 1, 1) if blocked else (2,))
        if layout == "coo":
            indices = (file.numbers("Long", "q", [0, 1, 0, 1], (2, 2)),)  # type: Tuple[Raw, ...]
        else:
            indices = (
                file.numbers("Long", "q", [0, 1, 2], (3,)),
                file.numbers("Long", "q", [0, 1], (2,)),
            )
        parts = indices + (values, call("torch.Size", (2, 2))) + extra
        kind = call("torch.serialization._get_layout", "torch.sparse_" + layout)
        return call("torch._utils._rebuild_sparse_tensor", kind, parts)

    return make, lambda value: sorted(set(value.to_dense().view(-1).tolist())) == [-2.25, 0, 1.5]


def quantized(scheme, parameters):
    # type: (str, Callable[[Checkpoint], Tuple[Any, ...]]) -> Form
    def make(file):
        # type: (Checkpoint) -> Raw
        arguments = tensor_arguments(file.storage("torch.QUInt8Storage", 2, b"\x09\x04"), (2, 1))
        quantizer = (name("torch." + scheme),) + parameters(file)
        return call(
            "torch._utils._rebuild_qtensor", *(arguments[:4] + (quantizer,) + arguments[4:])
        )

    return make, lambda value: value.dequantize().tolist() == [[1.5], [0.25]]


def untyped(file):
    # type: (Checkpoint) -> Raw
    storage = file.storage("torch.storage.UntypedStorage", 8, struct.pack("<2f", *VALUES))
    arguments = tensor_arguments(storage, (2,)) + (name("torch.float32"),)
    return call("torch._utils._rebuild_tensor_v3", *arguments)


def nested(file):
    # type: (Checkpoint) -> Raw
    sizes, strides = (file.numbers("Long", "q", [1, 1], (2, 1)) for _ in range(2))
    offsets = file.numbers("Long", "q", [0, 1], (2,))
    return call("torch._utils._rebuild_nested_tensor", vector(file), sizes, strides, offsets)


def generator(file):
    # type: (Checkpoint) -> Raw
    state = torch.manual_seed(7).get_state().tolist()
    stored = file.numbers("Byte", "B", state, (len(state),))
    return built(call("torch._C.Generator", call("torch.device", "cpu")), (7, None, stored))


def early_tensor(file):
    # type: (Checkpoint) -> Raw
    return built(call("torch.FloatTensor"), (file.floats(VALUES), 0, (2,), (1,)))


def early_variable(instance):
    # type: (Raw) -> Form
    return lambda file: built(instance, (vector(file), None, None, False, False)), has_values


def forms():
    # type: () -> Dict[str, Form]
    per_channel = "per_channel_affine"
    subclass = __name__ + ".Subclass"
    table = {
        "tensor": (vector, has_values),
        "tensor of untyped storage": (untyped, has_values),
        "tensor with negative bit": (
            lambda file: tensor(file.floats([-1.5, 2.25]), (2,), {"neg": True}),
            lambda value: has_values(value * 1),
        ),
        "storage view": (
            lambda file: tensor(file.floats([0.0] + VALUES, view=("v", 1, 2)), (2,)),
            has_values,
        ),
        "storage of cuda type": (
            lambda file: tensor(
                file.storage("torch.cuda.FloatStorage", 2, struct.pack("<2f", *VALUES)), (2,)
            ),
            has_values,
        ),
        "early tensor": (early_tensor, has_values),
        "early variable": early_variable(new("torch.autograd.variable.Variable")),
        "early parameter": early_variable(new("torch.nn.parameter.Parameter")),
        "tensor attributes": with_type("_rebuild_from_type_v2", "torch.Tensor", {"a": 1}),
        "subclass attributes": with_type("_rebuild_from_type_v2", subclass, {"a": 1}),
        "subclass without state": with_type("_rebuild_from_type_v2", subclass, None),
        "nested tensor": (nested, lambda value: [t.item() for t in value.unbind()] == VALUES),
        "generator": (generator, lambda value: value.initial_seed() == 7),
        "sparse coo with flag": sparse("coo", True),
        "quantized per tensor": quantized("per_tensor_affine", lambda file: (0.25, 3)),
        "quantized per channel, lists": quantized(
            per_channel, lambda file: ([0.25] * 2, [3, 3], 0)
        ),
        "quantized per channel, tensors": quantized(
            per_channel,
            lambda file: (
                file.numbers("Double", "d", [0.25] * 2, (2,)),
                file.numbers("Long", "q", [3, 3], (2,)),
                0,
            ),
        ),
    }  # type: Dict[str, Form]
    for layout in ("coo", "csr", "csc", "bsr", "bsc"):
        table["sparse " + layout] = sparse(layout)
    for kind, size in STORAGE_SIZES.items():
        table["storage " + kind] = typed_storage("torch." + kind + "Storage", size)
    return table
