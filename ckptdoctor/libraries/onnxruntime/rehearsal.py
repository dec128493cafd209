"""Has onnxruntime make a session for a graph without its weights. No node is computed."""

from __future__ import annotations

import os
import re
import tempfile
from typing import Any

from ckptdoctor.environments.rehearsal.tools import GiveUp

ZEROS_FOR_INITIALIZERS = 1 << 25  # bytes; the initializers beyond them become inputs
MOST_ZEROS = 1 << 29  # bytes, with the constants and the weights of subgraphs
PROVIDERS_WITHOUT_OWN_KERNELS = ("CPUExecutionProvider", "AzureExecutionProvider")
MODEL_FILE, DATA_FILE = "model.onnx", "data"
# An error names the C++ file and function that raised it, which can take hundreds of characters.
PLACE_IN_SOURCE = r"\S+\.(cc|h):\d+ ([\w:<>&* ]*::\w+\(.*?\)( const)? (\[with .*?\] )?(?![*&,)]))?"
LONGEST_ERROR = 1000  # that of an opset ends with the numbers


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


class _Writer:
    """Makes protobuf of the JSON. Small external tensors stay external, in a file of our own."""

    def __init__(self, schema: dict[str, Any], small: dict[str, str], location: str) -> None:
        self.schema, self.small, self.location = schema, small, location
        self.data, self.zeros = bytearray(), 0

    def _filled(self, tensor: dict[str, Any]) -> dict[str, Any]:
        values = self.small.get(str(tensor.get("external")))
        if values is None:
            self.zeros += tensor["left_out"]
            if self.zeros > MOST_ZEROS:
                raise GiveUp("the constants and subgraphs hold too many weights for a rehearsal")
            return dict(tensor, raw_data="\0" * tensor["left_out"])
        place = {"location": self.location, "offset": len(self.data), "length": len(values) // 2}
        self.data += bytes.fromhex(values)
        entries = [{"key": key, "value": str(value)} for key, value in place.items()]
        return dict(tensor, data_location=1, external_data=entries)

    def _field(self, number: int, kind: str, value: Any) -> bytes:
        if kind == "int":
            return _varint(number << 3) + _varint(value)
        if kind in ("float", "double"):
            wire_type, size = (5, 4) if kind == "float" else (1, 8)
            return _varint(number << 3 | wire_type) + int(value).to_bytes(size, "little")
        is_text = kind == "text"
        data: bytes = (
            value.encode("utf-8", "surrogateescape") if is_text else self.write(kind, value)
        )
        return _varint(number << 3 | 2) + _varint(len(data)) + data

    def write(self, kind: str, message: dict[str, Any]) -> bytes:
        if "left_out" in message:
            message = self._filled(message)
        pieces = []
        for name, value in message.items():
            if name in self.schema[kind]:
                number, inner = self.schema[kind][name]
                values = value if isinstance(value, list) else [value]
                pieces += [self._field(number, inner, each) for each in values]
        return b"".join(pieces)


def _value(name: str, data_type: int, dims: list[int]) -> dict[str, Any]:
    shape = {"dim": [{"dim_value": size} for size in dims]}
    return {"name": name, "type": {"tensor_type": {"data_type": data_type, "shape": shape}}}


def _make_inputs_of_weights(graph: dict[str, Any], small: dict[str, str]) -> None:
    """An input has a type and a shape, and takes no memory."""
    inputs = graph.setdefault("input", [])
    names = {value.get("name") for value in inputs}
    kept, zeros = [], 0
    for tensor in sorted(graph.get("initializer", []), key=lambda each: each.get("left_out", 0)):
        size, name = tensor.get("left_out", 0), tensor.get("name", "")
        is_unread = "external" in tensor and str(tensor["external"]) not in small
        zeros += size
        if zeros <= ZEROS_FOR_INITIALIZERS and not is_unread:
            kept.append(tensor)
        elif name not in names:
            names.add(name)
            inputs.append(_value(name, tensor.get("data_type", 0), tensor.get("dims", [])))
    graph["initializer"] = kept


def _tiny_model(ir_version: int) -> dict[str, Any]:
    node = {"input": ["x"], "output": ["y"], "op_type": "Relu"}
    ends = {"input": [_value("x", 1, [1])], "output": [_value("y", 1, [1])]}
    graph = dict(ends, name="tiny", node=[node])
    return {"ir_version": ir_version, "graph": graph, "opset_import": [{"version": 7}]}


def _error_of_session(path: str) -> str | None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        onnxruntime.InferenceSession(
            path,
            options,
            providers=["CPUExecutionProvider"],
            disabled_optimizers=["ConstantFolding"],  # it would compute nodes
        )
    except Exception as error:
        said = str(error).replace(f"Load model from {path} failed:", "")
        if isinstance(error, MemoryError) or re.search("bad_alloc|allocate memory", said):
            raise GiveUp("the rehearsal ran out of memory") from None
        return " ".join(re.sub(PLACE_IN_SOURCE, "", said).split())[:LONGEST_ERROR]
    return None


def _save(model: dict[str, Any], writer: _Writer, folder: str, data_folder: str) -> str:
    path = os.path.join(folder, MODEL_FILE)
    with open(path, "wb") as stream:
        stream.write(writer.write("Model", model))
    with open(os.path.join(data_folder, DATA_FILE), "wb") as stream:
        stream.write(writer.data)
    return path


def _error_of(model: dict[str, Any], schema: dict[str, Any], small: dict[str, str]) -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        return _error_of_session(_save(model, _Writer(schema, small, DATA_FILE), folder, folder))


def session(request: dict[str, Any]) -> dict[str, Any]:
    """If the IR version is refused, the model is also tried with the highest one that is read."""
    import onnxruntime

    model, schema, small = request["model"], request["schema"], request["small"]
    _make_inputs_of_weights(model["graph"], small)
    providers = onnxruntime.get_available_providers()
    answer = {
        "release": onnxruntime.__version__,
        "providers": [name for name in providers if name not in PROVIDERS_WITHOUT_OWN_KERNELS],
        "error": _error_of(model, schema, small),
    }
    if "Unsupported model IR version" in (answer["error"] or ""):
        for version in range(min(model["ir_version"], 128) - 1, 2, -1):
            if _error_of(_tiny_model(version), schema, {}) is None:
                answer["highest_ir"] = model["ir_version"] = version
                answer["error_at_highest_ir"] = _error_of(model, schema, small)
                break
    return answer


def way_out(request: dict[str, Any]) -> dict[str, Any]:
    """Tries a tiny model of our own, whose data lies outside its folder in the same way."""
    model, way = _tiny_model(4), request["way"]
    weight = {"name": "x", "dims": [1], "data_type": 1, "left_out": 4, "external": 0}
    model["graph"].update(input=[], initializer=[weight])
    with tempfile.TemporaryDirectory() as top:
        own, other = os.path.join(top, "own"), os.path.join(top, "other")
        os.mkdir(own)
        os.mkdir(other)
        data, path = os.path.join(other, DATA_FILE), os.path.join(own, MODEL_FILE)
        location = {"absolute": data, "parent": os.path.relpath(data, own)}.get(way, DATA_FILE)
        writer = _Writer(request["schema"], {"0": "00000000"}, location)
        if way == "shared link":
            os.symlink(_save(model, writer, other, other), path)
        else:
            _save(model, writer, own, other)
        if location == DATA_FILE:
            os.symlink(data, os.path.join(own, DATA_FILE))
        return {"is_refused": _error_of_session(path) is not None}
