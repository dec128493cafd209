"""Says from the measured table whether onnxruntime takes a graph, where none can be asked.

Element types are followed from node to node, as they decide whether there is a kernel. Most shapes,
and the values of attributes, are not looked at.
"""

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping

from ckptdoctor.knowledge.versions import Version
from ckptdoctor.libraries.onnxruntime import codes, operators, shapes
from ckptdoctor.libraries.onnxruntime.operators import Operator, letter_at
from ckptdoctor.libraries.onnxruntime.protobuf import Message
from ckptdoctor.libraries.onnxruntime.schema import ELEMENT_TYPES

STANDARD, OLDEST_OPSET = "ai.onnx", 7
# In the domains that start with these, onnxruntime may have operators that the table lacks.
PARTLY_MEASURED = ("ai.onnx.preview", "ai.onnx.training", "com.microsoft", "com.ms.")
MOST_NODES, DEEPEST = 1_000_000, 50  # with those of a function counted at each call
FLOAT, UINT8, INT64, STRING = 1, 2, 7, 8
# Attributes that set the element type of an output: by holding its number, or by being there.
HOLDING_A_TYPE = ("to", "dtype", "output_dtype", "output_datatype", "stash_type")
IMPLYING_A_TYPE = {
    **dict.fromkeys(("value_float", "value_floats"), FLOAT),
    **dict.fromkeys(("value_int", "value_ints", "classlabels_int64s", "classlabels_ints"), INT64),
    **dict.fromkeys(("value_string", "value_strings", "classlabels_strings"), STRING),
}
USUAL_OUTPUT = {"ConstantOfShape": FLOAT, "QuantizeLinear": UINT8}
# Their kernels refuse some values of these attributes.
UNSETTLING = {
    **dict.fromkeys(("GRU", "LSTM", "RNN"), "layout"),
    "DFT": "inverse",
    "MeanVarianceNormalization": "axes",
    "RotaryEmbedding": "rotary_embedding_dim",
}
Types = MutableMapping[str, int]  # by a value's name; 0 if it is not known, or no tensor
Opsets = Mapping[str, int]


class Refused(Exception):
    """Its arguments are a rule, and what is to be said of the release."""


class Unsettled(Exception):
    """Its text is the reason."""


def _opsets(owner: Message) -> dict[str, int]:
    listed = owner.get("opset_import", ())
    return {each.get("domain") or STANDARD: each.get("version", 0) for each in listed}


def _declared_type(value: Message) -> int:
    return int(value.get("type", {}).get("tensor_type", {}).get("data_type", 0))


def _spelled(kinds: Iterable[int]) -> str:
    names = (ELEMENT_TYPES[kind][0] if kind in ELEMENT_TYPES else str(kind) for kind in kinds)
    return " and ".join(dict.fromkeys(names))


def _type_by_attribute(name: str, attributes: Mapping[str, Message]) -> int:
    for key, attribute in attributes.items():
        if "ref_attr_name" in attribute:
            continue
        if key in HOLDING_A_TYPE and attribute.get("i"):
            return int(attribute["i"])
        if key == "value" and "t" in attribute:
            return int(attribute["t"].get("data_type", 0))
        if key in IMPLYING_A_TYPE:
            return IMPLYING_A_TYPE[key]
    is_passed_in = any("ref_attr_name" in each for each in attributes.values())
    return 0 if is_passed_in else USUAL_OUTPUT.get(name, 0)


def _chosen_types(name: str, operator: Operator, inputs: list[int | None]) -> dict[str, int]:
    """By letter. An input that is left out is None."""
    chosen: dict[str, int] = {}
    for position, kind in enumerate(inputs):
        if kind is None:
            continue
        letter = letter_at(operator.inputs, position)
        if letter is None:
            raise Unsettled(f"a {name} has more inputs than were measured")
        if kind not in operators.MEASURED_TYPES:
            given = _spelled([kind]) if kind else "a value that is no tensor of a known type"
            raise Unsettled(f"{name} was not measured with {given}")
        if kind not in operator.allowed[letter] or chosen.setdefault(letter, kind) != kind:
            given = _spelled(each for each in inputs if each)
            if not operator.is_standard:
                raise Unsettled(f"{name} was not measured with {given}")
            raise Refused(codes.GRAPH_REFUSED, f"refuses {name} with inputs of {given}")
    return chosen


def _check_form(
    name: str, operator: Operator, node: Message, attributes: Mapping[str, Message]
) -> None:
    needed = [key for key, is_required in operator.attributes.items() if is_required]
    if odd := sorted(attributes.keys() - operator.attributes.keys()):
        raise Unsettled(f"{name} was not measured with the attribute {odd[0]}")
    if odd := [key for key in needed if key not in attributes]:
        raise Unsettled(f"a {name} lacks the attribute {odd[0]}")
    if setting := attributes.get(UNSETTLING.get(name, "")):
        if setting.get("i") or setting.get("ints"):
            raise Unsettled(f"{name} was not measured with this {UNSETTLING[name]}")
    if name == "StringNormalizer":
        raise Unsettled(f"{name} needs a locale of the machine")
    for end, letters in (("input", operator.inputs), ("output", operator.outputs)):
        given = node.get(end, [])
        fewest = sum(not letter.endswith("?") for letter in letters)
        if len(given) < fewest or (given and not letter_at(letters, len(given) - 1)):
            raise Unsettled(f"a {name} has another number of {end}s than was measured")


class _Walk:
    """Goes on after a node that it can't settle, as a later one may be refused."""

    def __init__(self, model: Message, release: Version) -> None:
        self.release, self.nodes, self.depth = release, 0, 0
        self.doubts: list[str] = []
        self.functions = {
            (each.get("domain"), each.get("name"), each.get("overload", "")): each
            for each in model.get("functions", ())
        }

    def graph(self, graph: Message, outer: Types, opsets: Opsets) -> list[int]:
        """The element types of its outputs."""
        types = ChainMap({}, outer)
        for value in graph.get("input", ()):
            types[value.get("name", "")] = _declared_type(value)
        for tensor in graph.get("initializer", ()):
            types[tensor.get("name", "")] = tensor.get("data_type", 0)
        ends = graph.get("output", [])
        self.body(graph.get("node", []), [*graph.get("value_info", ()), *ends], types, opsets)
        return self.types_of([each.get("name", "") for each in ends], types)

    def types_of(self, names: list[str], types: Types) -> list[int]:
        if unmade := [name for name in names if name and name not in types]:
            self.doubts.append(f"no earlier node makes the value {unmade[0][:80]}")
        return [types.get(name, 0) for name in names]

    def body(
        self, nodes: list[Message], hints: list[Message], types: Types, opsets: Opsets
    ) -> None:
        declared = {value.get("name", ""): _declared_type(value) for value in hints}
        self.nodes, self.depth = self.nodes + len(nodes), self.depth + 1
        if self.nodes > MOST_NODES or self.depth > DEEPEST:
            raise RecursionError
        for node in nodes:
            try:
                made = iter(self.node(node, types, opsets))
            except Unsettled as reason:
                self.doubts.append(str(reason))
                made = iter(())
            for name in node.get("output", ()):
                kind, hint = next(made, 0), declared.get(name, 0)
                if kind and hint and kind != hint:
                    self.doubts.append(f"{name[:80]} is declared with another element type")
                types[name] = kind or hint
        self.depth -= 1

    def call(self, function: Message, inputs: list[int]) -> list[int]:
        types = dict.fromkeys(function.get("input", ()), 0)
        types.update(zip(list(types), inputs, strict=False))
        self.body(function.get("node", []), [], types, _opsets(function))
        return self.types_of(function.get("output", []), types)

    def operator(self, domain: str, name: str, opsets: Opsets) -> Operator:
        if domain not in opsets:
            raise Unsettled(f"the model names no opset for {domain}")
        if found := operators.find(self.release, domain, name, opsets[domain]):
            return found
        if domain.startswith(PARTLY_MEASURED):
            raise Unsettled(f"the operator {domain}:{name} was not measured")
        if domain == STANDARD:
            raise Refused(codes.OPERATOR, f"has no operator {name} in opset {opsets[domain]}")
        raise Refused(codes.OPERATOR, f"doesn't know the operator {domain}:{name}")

    def node(self, node: Message, types: Types, opsets: Opsets) -> list[int]:
        domain, name = node.get("domain") or STANDARD, node.get("op_type", "")
        names = node.get("input", [])
        inputs = self.types_of(names, types)
        if function := self.functions.get((domain, name, node.get("overload", ""))):
            return self.call(function, inputs)
        operator = self.operator(domain, name, opsets)
        attributes = {each.get("name", ""): each for each in node.get("attribute", ())}
        _check_form(name, operator, node, attributes)
        inner = [
            self.graph(each["g"], types, opsets) for each in attributes.values() if "g" in each
        ]
        if inner and name in ("If", "Loop", "Scan"):
            if any(ends != inner[0] for ends in inner):
                raise Unsettled("the branches of an If give different element types")
            return inner[0][name == "Loop" :]  # a loop's first output is its condition
        given = [kind if each else None for each, kind in zip(names, inputs, strict=True)]
        chosen = _chosen_types(name, operator, given)
        has_kernel = name == "Constant" or operator.has_kernel(chosen)
        what = f"{name} with {_spelled(chosen.values()) or 'no input'}"
        if has_kernel is None:
            raise Unsettled(f"{what} was not measured")
        if not has_kernel:
            raise Refused(codes.KERNEL, f"has no CPU kernel for {what}")
        return self.outputs(name, operator, chosen, attributes, len(node.get("output", ())))

    def outputs(
        self,
        name: str,
        operator: Operator,
        chosen: Mapping[str, int],
        attributes: Mapping[str, Message],
        count: int,
    ) -> list[int]:
        made = []
        for position in range(count):
            letter = letter_at(operator.outputs, position) or ""
            allowed = operator.allowed[letter]
            kind = chosen.get(letter) or (allowed[0] if len(allowed) == 1 else 0)
            kind = kind or (_type_by_attribute(name, attributes) if allowed else 0)
            if kind and kind not in allowed:
                raise Unsettled(f"{name} was not measured with an output of {_spelled([kind])}")
            made.append(kind)
        return made


def check_graph(model: Message, release: Version) -> None:
    """Raises Refused or Unsettled. The IR version is left to the caller."""
    highest, opsets = operators.measured(release, "highest"), _opsets(model)
    for domain, opset in opsets.items():
        if domain != "IR" and opset > int(highest.get(domain, opset)):
            said = f"supports {domain} up to opset {highest[domain]}"
            raise Refused(codes.OPSET, f"{said}, and the model has opset {opset}")
    if opsets.get(STANDARD, OLDEST_OPSET) < OLDEST_OPSET:
        raise Unsettled(f"opsets before {OLDEST_OPSET} were not measured")
    walk = _Walk(model, release)
    try:
        walk.graph(model["graph"], {}, opsets)
    except RecursionError:
        raise Unsettled("its functions and subgraphs are too many, or nested too deeply") from None
    if doubt := next(iter(walk.doubts), None) or shapes.conflict_in(model["graph"]):
        raise Unsettled(doubt)
