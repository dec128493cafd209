"""Where a checkpoint of ultralytics has its model, as a trait of its pickle."""

from collections.abc import Hashable, Iterator
from enum import Enum

from ckptdoctor.formats.object_table import module_attributes
from ckptdoctor.libraries.ultralytics import LOAD
from ckptdoctor.model.call import MeantFor
from ckptdoctor.pickles.nodes import CallNode, Dict, Node, Pickle, class_of, fields, pairs

NO_OFFSET = -1


class Layout(Enum):
    CHECKPOINT = "a dict with a model under `ema` or `model`"
    NO_MODEL = "a dict without that"
    BARE_MODEL = "one of the models in `ultralytics.nn`, with no dict around it"


def _is_model(node: Node) -> bool:
    return type(node) is CallNode and module_attributes(node) is not None


def _layout(root: Node) -> Layout | None:
    if _is_model(root):
        cls = class_of(root)
        return Layout.BARE_MODEL if cls and cls.module.startswith("ultralytics.nn.") else None
    if pairs(root) is None:
        return None
    top = fields(root)
    ema = top.get("ema")
    has_ema = type(ema) is CallNode or bool(ema.items if type(ema) is Dict else ema)
    return Layout.CHECKPOINT if _is_model(ema if has_ema else top.get("model")) else Layout.NO_MODEL


def pickle_traits(pickle: Pickle) -> Iterator[tuple[Hashable, int]]:
    layout = _layout(pickle.root)
    if layout:
        yield layout, NO_OFFSET
    if layout is Layout.CHECKPOINT:
        yield MeantFor(LOAD.name), NO_OFFSET
