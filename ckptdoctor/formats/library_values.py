"""What a pickle holds of scikit-learn, pandas, dill and cloudpickle that releases differ on."""

import math
import struct
from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.formats import bytecode, pandas_forms
from ckptdoctor.formats.census import Tally
from ckptdoctor.formats.graph import Reading, integers
from ckptdoctor.formats.nested import bytes_of
from ckptdoctor.model.call import DILL_LOAD
from ckptdoctor.model.facts import CodeShape, Format, Global, ModuleShape
from ckptdoctor.model.file_records import PickleRecord
from ckptdoctor.pickles.nodes import Call, Node, callee_of, class_of, fields, sequence

STAMP = "_sklearn_version"
PLACEHOLDER = "deprecated"  # the default of a setting that is on its way out
MOST_CLASSES = 1 << 16  # whose values in a tree's node are added up


def _array(node: Node) -> tuple[tuple[int, ...], Node, Node]:
    """The shape, dtype and data of a numpy array, in either form in which it is pickled."""
    match node:
        case Call(state=(_, shape, dtype, _, data)) | Call(arguments=(data, dtype, shape, _, *_)):
            return integers(shape) or (), dtype, data
    return (), None, None


def _holds_counts(values: Node) -> bool:
    """Whether a classifier's first or last node adds up to something other than 1."""
    shape, _, data = _array(values)
    if len(shape) != 3 or not 1 < shape[2] <= MOST_CLASSES or (content := bytes_of(data)) is None:
        return False
    width = 8 * shape[2]
    rows = (content.read(offset, width) for offset in (0, content.size - width))
    sums = (sum(struct.unpack(f"<{shape[2]}d", row)) for row in rows if len(row) == width)
    return not all(math.isclose(total, 1, rel_tol=1e-6) for total in sums)


def _of_tree(state: dict[str, Node]) -> Iterator[str]:
    match _array(state.get("nodes"))[1]:
        case Call(state=(_, _, _, names, *_)):
            has_field = any(name == "missing_go_to_left" for name in sequence(names) or ())
            yield "tree with missing values" if has_field else "tree without missing values"
    if _holds_counts(state.get("values")):
        yield "tree of counts"


def _estimator(cls: Global, state: dict[str, Node]) -> ModuleShape:
    stamp = state.get(STAMP)
    settings = {(STAMP, str(stamp))} if isinstance(stamp, str) else set()
    settings |= {(key, value) for key, value in state.items() if value == PLACEHOLDER}
    return ModuleShape(cls, frozenset(state), frozenset(settings))


def _imported(call: Call) -> str | None:
    """The module that a function's globals hold, which loading it imports."""
    match callee_of(call), call.arguments:
        case (_, "subimport" | "_import_module"), (str(module), *safe) if not any(safe):
            return module
    return None


def include(reading: Reading) -> Reading:
    facts, graph = reading.facts, reading.graph
    if graph is None or facts.pickle is None:
        return reading
    forms: Tally[str] = Tally()
    estimators: Tally[ModuleShape] = Tally()
    code: Tally[CodeShape] = Tally()
    for call in graph.pickle.calls:
        cls = class_of(call) or Global("", "")
        if cls.package == "sklearn" and cls.name == "Tree":
            for form in _of_tree(fields(call.state)):
                forms.add(form, call.offset)
        elif cls.package == "sklearn":
            estimators.add(_estimator(cls, fields(call.state)), call.offset)
        elif cls.package == "pandas":
            for form in pandas_forms.of(call, cls):
                forms.add(form, call.offset)
        elif shape := bytecode.shape_of(call):
            code.add(shape, call.offset)
        elif module := _imported(call):
            forms.add(f"import of {module}", call.offset)
    root = graph.pickle.root
    if type(root) is Call and (top := class_of(root)) and top.package == "pandas":
        forms.add("pandas object alone", -1)
    pickle = replace(
        facts.pickle,
        forms=(*facts.pickle.forms, *forms.uses()),
        estimators=estimators.uses(),
        code=code.uses(),
    )
    facts = replace(facts, pickle=pickle)
    by_dill = any(name.package == "dill" for name in graph.pickle.names)
    if by_dill and facts.format is Format.PICKLE and facts.record is None:
        facts = replace(facts, record=PickleRecord(DILL_LOAD))
    return replace(reading, facts=facts)
