"""ONNX graphs of one operator, run by onnxruntime."""

import os

from cases import faults
from cases.kit import add, wave


def build_model(operator, opset, weights=()):
    from onnx import TensorProto, helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 4]) for name in "xy")
    node = helper.make_node(operator, ["x", *(weight.name for weight in weights)], ["y"])
    graph = helper.make_graph([node], "g", [x], [y], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def run_model(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {"x": wave(2, 4).numpy()})[0].flatten().tolist()


def single_file(name, operator, opset, ir_version=None):
    def save(path):
        import onnx

        model = build_model(operator, opset)
        model.ir_version = ir_version or model.ir_version
        onnx.save(model, path)

    add(name, "onnx", "onnxruntime", save, run_model)


def with_external_data(name, fault=None):
    def save(path):
        import onnx

        model = build_model("MatMul", 14, [onnx.numpy_helper.from_array(wave(4, 4).numpy(), "w")])
        model.ir_version = 8
        os.mkdir(path)
        options = {
            "save_as_external_data": True,
            "location": "model.onnx_data",
            "size_threshold": 0,
        }
        onnx.save(model, f"{path}/model.onnx", **options)

    add(
        name, "onnx", "onnxruntime", save, lambda path: run_model(f"{path}/model.onnx"), fault=fault
    )


single_file("relu.onnx", "Relu", 13)
single_file("relu_ir7.onnx", "Relu", 13, ir_version=7)
single_file("mish.onnx", "Mish", 18, ir_version=10)
single_file("gelu.onnx", "Gelu", 20, ir_version=9)
with_external_data("onnx_external")
with_external_data("fault_onnx_data", faults.remove("model.onnx_data"))
