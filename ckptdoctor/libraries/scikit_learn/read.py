"""What releases of scikit-learn differ on: the layout of trees, and an estimator's attributes."""

import math
import struct
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ckptdoctor.formats.nested import bytes_of
from ckptdoctor.libraries.scikit_learn.outlines import array_parts, outlines
from ckptdoctor.model.facts import Global
from ckptdoctor.pickles.nodes import CallNode, Node, Pickle, class_of, fields, sequence

STAMP = "_sklearn_version"
PLACEHOLDER = "deprecated"  # the default of a setting that is on its way out
LOGISTIC_SCHEME = "logistic regression with its own multi_class"
MOST_CLASSES = 1 << 16  # whose values in a tree's node are added up


class Estimator(NamedTuple):
    cls: Global
    attributes: frozenset[str]
    saved_by: str  # the release, if it says
    has_placeholder: bool


def _holds_counts(values: Node) -> bool:
    """Whether a classifier's first or last node adds up to something other than 1."""
    shape, _, data = array_parts(values)
    if len(shape) != 3 or not 1 < shape[2] <= MOST_CLASSES or (content := bytes_of(data)) is None:
        return False
    width = 8 * shape[2]
    rows = (content.read(offset, width) for offset in (0, content.size - width))
    sums = (sum(struct.unpack(f"<{shape[2]}d", row)) for row in rows if len(row) == width)
    return not all(math.isclose(total, 1, rel_tol=1e-6) for total in sums)


def _tree_forms(state: dict[str, Node]) -> Iterator[str]:
    match array_parts(state.get("nodes"))[1]:
        case CallNode(state=(_, _, _, names, *_)):
            has_field = any(name == "missing_go_to_left" for name in sequence(names) or ())
            yield "tree with missing values" if has_field else "tree without missing values"
    if _holds_counts(state.get("values")):
        yield "tree of counts"


def _has_own_scheme(state: dict[str, Node]) -> bool:
    """Whether it differs from a sigmoid for two classes, and a softmax for more."""
    shape, scheme = array_parts(state.get("classes_"))[0], state.get("multi_class")
    if shape == (2,):
        return scheme == "multinomial"
    return shape > (2,) and (scheme == "ovr" or state.get("solver") == "liblinear")


def pickle_traits(pickle: Pickle) -> Iterator[tuple[Hashable, int]]:
    yield from outlines(pickle)
    for call in pickle.calls:
        cls = class_of(call)
        if cls is None or cls.package != "sklearn":
            continue
        state = fields(call.state)
        if cls.name in ("LogisticRegression", "LogisticRegressionCV") and _has_own_scheme(state):
            yield LOGISTIC_SCHEME, call.offset
        if cls.name == "Tree":
            yield from ((form, call.offset) for form in _tree_forms(state))
        else:
            stamp = state.get(STAMP)
            saved_by = str(stamp) if isinstance(stamp, str) else ""
            has_placeholder = any(value == PLACEHOLDER for value in state.values())
            yield Estimator(cls, frozenset(state), saved_by, has_placeholder), call.offset
