"""Small ONNX and GGUF files, written byte by byte."""

import struct

FLOAT, INT64, BOOL, DOUBLE, FLOAT8 = 1, 7, 9, 11, 17
WEIGHTS = struct.pack("<1024f", *range(1024))


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def field(number, *values):
    encoded = b""
    for value in values:
        if isinstance(value, int):
            encoded += varint(number << 3) + varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += varint(number << 3 | 2) + varint(len(data)) + data
    return encoded


def value(name, element=FLOAT, shape=(2, 32)):
    dimensions = field(1, *(field(1, size) for size in shape))
    return field(1, name) + field(2, field(1, field(1, element) + field(2, dimensions)))


def node(operator, inputs="x", outputs="y", domain="", **graphs):
    attributes = (field(1, name) + field(6, body) + field(20, 5) for name, body in graphs.items())
    ends = field(1, *inputs) + field(2, *outputs)
    return ends + field(4, operator) + field(5, *attributes) + field(7, domain)


def tensor(name="w", element=FLOAT, shape=(32, 32), data=WEIGHTS, **external):
    start = field(1, *shape) + field(2, element) + field(8, name)
    if not external:
        return start + field(9, data)
    entries = (field(1, key) + field(2, str(text)) for key, text in external.items())
    return start + field(13, *entries) + field(14, 1)


def graph(nodes, tensors=(), inputs=None, element=FLOAT, output="y"):
    inputs = [value("x", element)] if inputs is None else inputs
    ends = field(11, *inputs) + field(12, value(output, element))
    return field(1, *nodes) + field(2, "g") + field(5, *tensors) + ends


def opset(version, domain=""):
    return field(1, domain) + field(2, version)


def onnx(body=None, ir=8, version=13, domains=(), functions=()):
    """The default opset comes last, so that no cut leaves a whole model."""
    opsets = (*(opset(1, domain) for domain in domains), opset(version))
    start = field(1, ir) + field(2, "tests") + field(7, body or graph([node("Relu")]))
    return start + field(25, *functions) + field(8, *opsets)


def product(weight=None, **options):
    """y = x @ w"""
    return onnx(graph([node("MatMul", "xw")], [weight or tensor()]), **options)


def branching(operator, **options):
    """`operator` lies in the second branch of an If."""
    first, second = (graph([node(op, "x", "r")], inputs=[], output="r") for op in ("Neg", operator))
    choice = node("If", "c", then_branch=first, else_branch=second)
    return onnx(graph([choice], inputs=[value("x"), value("c", BOOL, ())]), **options)


def function(operator):
    ends = field(1, "Own") + field(4, "x") + field(5, "y")
    return ends + field(7, node(operator)) + field(9, opset(13)) + field(10, "own")


def calling(operator, **options):
    """`operator` lies in a function of the model."""
    body = graph([node("Own", domain="own")])
    return onnx(body, domains=["own"], functions=[function(operator)], **options)


def onnx_of_every_part():
    inner = graph([node("Neg", "x", "r")], inputs=[], output="r")
    nodes = [node("If", "c", "z", then_branch=inner), node("Own", "z", domain="own")]
    tensors = [tensor("c", BOOL, (), b"\1"), tensor(location="w.data", offset=0, length=4096)]
    return onnx(graph(nodes, tensors), functions=[function("Relu")])


def _text(text):
    return struct.pack("<Q", len(text)) + text.encode()


def gguf(version=3, tensor_type=8, splits=0, alignment=32):
    """It has one tensor of 64 elements, which as Q8_0 take 68 bytes."""
    settings = [
        _text("general.architecture") + struct.pack("<I", 8) + _text("llama"),
        _text("general.alignment") + struct.pack("<II", 4, alignment),
        _text("tokens") + struct.pack("<IIQ", 9, 8, 2) + _text("a") + _text("bc"),
        _text("scores") + struct.pack("<IIQ2f", 9, 6, 2, 0.5, 1.5),
        _text("split.count") + struct.pack("<IH", 2, splits),
    ]
    start = b"GGUF" + struct.pack("<IQQ", version, 1, len(settings)) + b"".join(settings)
    start += _text("w") + struct.pack("<IQQIQ", 2, 32, 2, tensor_type, 0)
    return start + bytes(-len(start) % 32) + b"\1" * 68
