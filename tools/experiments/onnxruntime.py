"""The IR versions, opsets, operators and element types for which onnxruntime makes a CPU session.

Each operator is tried alone, in its first and last opset, with each choice of element types for its
inputs. A signature reads `T T? I* > T ; T=1,11 I=7 ; axis:2! keepdims:2`: the inputs and outputs,
the element types that each letter allows, and the attributes with their kinds. Early releases don't
list their operators, so they are tried with the signatures that later ones put into the table.
"""

import itertools
import re
import struct
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

TABLE = Path(__file__).parents[2] / "ckptdoctor/libraries/onnxruntime/measured.txt"
DOMAINS = ("ai.onnx", "ai.onnx.ml", "com.microsoft")
OLDEST_OPSET, HIGHEST_TRIED, MOST_CHOICES = 7, 64, 200
TYPES = "float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64"
NUMBERS = {f"tensor({name})": n for n, name in enumerate(TYPES.split(), 1)}
NUMBERS["tensor(bfloat16)"] = 16
USUAL_TYPES = (1, 2, 3, 6, 7, 10)  # for an operator with too many choices
ONE_OF_SEVERAL = ("classlabels_int64s", "cats_int64s")  # attributes of which a node needs one
MARKS = {"Single": "", "Optional": "?", "Variadic": "*"}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


ONE = struct.pack("<f", 1)
# By the kind of an attribute: a value for it.
VALUES = {1: b"\x15" + ONE, 2: field(3, 1), 3: field(4, "a"), 6: b"\x3d" + ONE, 7: field(8, 1)}
VALUES[8] = field(9, "a")


def error_of(domain, operator, inputs, outputs, attributes, opsets, ir_version=7):
    """For a model of one node. An input is its element type, or 0 if it is left out."""
    import onnxruntime

    node = field(4, operator) + field(7, "" if domain == "ai.onnx" else domain) + attributes
    graph = field(2, "probe")
    for position, element in enumerate(inputs):
        node += field(1, f"x{position}" if element else "")
        if element:
            graph += field(11, field(1, f"x{position}") + field(2, field(1, field(1, element))))
    for position in range(outputs):
        node += field(2, f"y{position}")
        graph += field(12, field(1, f"y{position}"))
    model = field(1, ir_version) + field(7, field(1, node) + graph)
    for name, version in opsets.items():
        model += field(8, field(1, "" if name == "ai.onnx" else name) + field(2, version))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        return str(error)
    return None


def highest_versions():
    def is_read(opsets, ir_version=7):
        return not error_of("ai.onnx", "Relu", [1], 1, b"", {"ai.onnx": 7, **opsets}, ir_version)

    tried = range(1, HIGHEST_TRIED)
    highest = {"IR": max(version for version in tried if is_read({}, version))}
    for domain in DOMAINS:
        highest[domain] = max(version for version in tried if is_read({domain: version}))
    return highest


def signature_of(schema):
    letters = {}

    def spelled(parameters):
        for each in parameters:
            letter = re.sub(r"\W", "", each.typeStr)
            letters[letter] = sorted(NUMBERS[kind] for kind in each.types if kind in NUMBERS)
            yield letter + MARKS[each.option.name]

    ends = " ".join([*spelled(schema.inputs), ">", *spelled(schema.outputs)])
    allowed = " ".join(f"{name}={','.join(map(str, each))}" for name, each in letters.items())
    attributes = sorted(schema.attributes.items())
    listed = " ".join(f"{name}:{int(each.type)}{'!' * each.required}" for name, each in attributes)
    return f"{ends} ; {allowed} ; {listed}"


def signatures():
    """By domain, name and first opset."""
    from onnxruntime.capi import _pybind_state

    if not hasattr(_pybind_state, "get_all_operator_schema"):
        section = TABLE.read_text("utf-8").partition("[operators]\n")[2].partition("\n[")[0]
        return dict(line.split("\t")[:2] for line in reversed(section.splitlines()))
    found = {}
    for schema in _pybind_state.get_all_operator_schema():
        found[f"{schema.domain or 'ai.onnx'} {schema.name} {schema.since_version}"] = schema
    return {key: signature_of(found[key]) for key in found if key.split()[0] in DOMAINS}


def outcome_of(error):
    if error is None or "Exception during initialization" in error:  # the kernel was found
        return "kernels"
    if re.search("No Op registered|not a registered function", error):
        return "unknown operator"
    is_lacking = re.search("Could not find an implementation|Failed to find kernel", error)
    return "no kernels" if is_lacking else "undecided"


def try_operator(key, signature, tried_opsets):
    """For each outcome, the choices of element types that had it, in the order of the letters."""
    domain, operator, _ = key.split()
    ends, allowed, listed = (part.split() for part in signature.split(";"))
    inputs, outputs = ends[: ends.index(">")], ends[ends.index(">") + 1 :]
    types = {each.split("=")[0]: list(map(int, re.findall(r"[=,](\d+)", each))) for each in allowed}
    letters = list(dict.fromkeys(each.rstrip("?*") for each in inputs))
    choices = list(itertools.islice(itertools.product(*map(types.get, letters)), MOST_CHOICES + 1))
    if len(choices) > MOST_CHOICES:
        usual = [[n for n in types[letter] if n in USUAL_TYPES] for letter in letters]
        choices = itertools.islice(itertools.product(*usual), MOST_CHOICES)
    attributes = b""
    for name, kind, is_required in re.findall(r"(\w+):(\d+)(!?)", " ".join(listed)):
        if is_required or name in ONE_OF_SEVERAL:
            value = field(20, int(kind)) + VALUES.get(int(kind), b"")
            attributes += field(5, field(1, name) + value)
    count = max(1, sum(not each.endswith("?") for each in outputs))
    outcomes = {}
    for choice in choices:
        chosen, given, seen = dict(zip(letters, choice)), [], set()  # noqa: B905
        for each in inputs:  # an optional input is given only for its letter's sake
            letter = each.rstrip("?*")
            given.append(0 if each.endswith("?") and letter in seen else chosen[letter])
            seen.add(letter)
        while given and not given[-1]:
            given.pop()
        found = set()
        for opset in tried_opsets:
            opsets = {"ai.onnx": 11, domain: opset}
            found.add(outcome_of(error_of(domain, operator, given, count, attributes, opsets)))
        outcomes.setdefault(found.pop() if len(found) == 1 else "undecided", []).append(choice)
    return outcomes


def spell_choices(choices):
    """Joins those that differ in one place: `1,11 7 | 10 6` stands for three choices."""
    rows = [tuple(map(str, choice)) for choice in choices]
    for place in range(len(rows[0])):
        groups = {}
        for row in rows:
            groups.setdefault((row[:place], row[place + 1 :]), []).append(row[place])
        rows = [(*before, ",".join(own), *after) for (before, after), own in groups.items()]
    return " | ".join(" ".join(row) for row in rows) or "-"


def opsets_with(key, known, highest):
    """Those in which this is the operator's newest version."""
    domain, operator, since = key.split()
    end = int(since) + 1
    while end <= highest[domain] and f"{domain} {operator} {end}" not in known:
        end += 1
    first = max(int(since), OLDEST_OPSET if domain == "ai.onnx" else 1)
    return range(first, min(end, highest[domain] + 1))


def measure(names):
    highest, known = highest_versions(), signatures()
    sections = {"highest": {name: str(version) for name, version in highest.items()}}
    pool = ProcessPoolExecutor(1)
    for key, signature in known.items():
        if not (opsets := opsets_with(key, known, highest)):
            continue
        try:
            outcomes = pool.submit(try_operator, key, signature, {opsets[0], opsets[-1]}).result()
        except BrokenProcessPool:  # the made-up node crashed onnxruntime
            outcomes, pool = {}, ProcessPoolExecutor(1)
        if outcomes.keys() != {"unknown operator"}:
            sections.setdefault("operators", {})[key] = signature
            for outcome in outcomes.keys() & {"kernels", "no kernels"}:
                sections.setdefault(outcome, {})[key] = spell_choices(outcomes[outcome])
    return sections
