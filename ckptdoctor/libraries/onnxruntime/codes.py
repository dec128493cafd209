"""The rules of onnxruntime's findings."""

from ckptdoctor.model.findings import Verdict
from ckptdoctor.rules.rule import Rule, Stage

IR_TOO_NEW = Rule(
    "onnx-ir-version",
    Stage.CONTAINER,
    Verdict.FAILS,
    "this onnxruntime doesn't read the model's IR version",
    "The IR version is that of the file format. The onnx package writes its newest one, though "
    "few models use what it added, and onnxruntime refuses any that is newer than it knows.",
    "Run `convert`, which lowers the number where nothing needs it, or use a newer onnxruntime.",
    (r"Unsupported model IR version",),
)
OPSET = Rule(
    "onnx-opset",
    Stage.NAMES,
    Verdict.FAILS,
    "this onnxruntime doesn't support an opset of the model",
    "An opset is a version of the operators of one domain. Operators change their meaning between "
    "opsets, so `convert` doesn't lower that number.",
    "Use a newer onnxruntime, or export the model again with a lower opset.",
    (r"only \*guarantees\* support for models stamped with official released onnx opset",),
)
OPERATOR = Rule(
    "onnx-operator",
    Stage.NAMES,
    Verdict.FAILS,
    "this onnxruntime doesn't know an operator of the model",
    "The operator is newer than this release, is not part of the opset that the model names, or "
    "comes from a library of custom operators. It may lie in a subgraph or in a function.",
    "Use an onnxruntime that has the operator. If a library such as onnxruntime-extensions brings "
    "it, pass that to `SessionOptions.register_custom_ops_library`.",
    (r"is not a registered function/op", r"No Op registered for \S+ with domain_version"),
)
KERNEL = Rule(
    "onnx-kernel",
    Stage.NAMES,
    Verdict.FAILS,
    "this onnxruntime has no CPU kernel for an operator of the model",
    "It knows the operator, and doesn't implement it for that opset and those element types. Some "
    "operators and types, such as bfloat16, have kernels mostly for GPUs.",
    "Use a newer onnxruntime or another execution provider, or export the model with other "
    "element types.",
    (r"Could not find an implementation for", r"Failed to find kernel for"),
)
GRAPH_REFUSED = Rule(
    "onnx-graph",
    Stage.VALUES,
    Verdict.FAILS,
    "this onnxruntime refuses the model's graph",
    "It checks the types, shapes and attributes of every node when it makes a session. The "
    "exporter may have written an invalid graph, or one that only a newer release accepts.",
    "Export the model again, or try a newer onnxruntime.",
    (r"ONNXRuntimeError.*(INVALID_GRAPH|Type Error|(Shape|Type)InferenceError)",),
)
DATA_OUTSIDE = Rule(
    "onnx-data-outside",
    Stage.CONTAINER,
    Verdict.FAILS,
    "the model's external data lies outside its folder",
    "A tensor names its file by an absolute path or with `..`, or the file is a link to another "
    "folder. Newer releases of onnxruntime refuse that, as a model could read any file that way. "
    "Where the release accepts such a name, the verdict is `unknown`: it is not followed here.",
    "Save the model again with its data beside it, or replace the link with a copy of the file.",
    (r"External data path.*(escapes|[Aa]bsolute)", r"Absolute path not allowed"),
)
