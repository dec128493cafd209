"""joblib: a pickle in which the bytes of each array follow the BUILD of a wrapper object.

The graph holds the arrays as numpy itself pickles them, so written anew it is a plain pickle,
which `joblib.load` reads too.
"""

import math
from dataclasses import dataclass

from ckptdoctor.formats import census, plain_pickle
from ckptdoctor.formats.graph import Reading, integers
from ckptdoctor.libraries.joblib import LOAD, is_wrapper
from ckptdoctor.model.facts import Facts, Format, Global, Record
from ckptdoctor.model.source import Source
from ckptdoctor.pickles.machine import Machine
from ckptdoctor.pickles.nodes import (
    Blob,
    CallNode,
    Node,
    Pickle,
    call,
    class_of,
    fields,
    name,
    named,
)
from ckptdoctor.pickles.window import BrokenPickle

HAS_OBJECTS = 1  # among a dtype's flags
MOST_AXES = 64
RECONSTRUCT = "numpy.core.multiarray._reconstruct"  # numpy 2 keeps this name for pickles


@dataclass(frozen=True)
class JoblibRecord(Record):
    """A pickle with the bytes of arrays between its opcodes."""

    wrapper: Global  # the class that stands for an array
    is_padded: bool = False
    has_matrix: bool = False

    def native_loader(self) -> str:
        return LOAD.name

    def title(self) -> str:
        return "joblib pickle"


def _item_size(dtype: Node, offset: int) -> int | None:
    """None for items that are objects, which are stored as a pickle of their own."""
    match dtype:
        case CallNode(state=(_, _, _, _, _, int(size), _, int(flags), *_), arguments=(code, *_)):
            if flags & HAS_OBJECTS:
                return None
            if size >= 0:
                return size
            if isinstance(code, str) and code[1:].isascii() and code[1:].isdecimal():
                return int(code[1:])
        case CallNode() if (maker := class_of(dtype)) and "stringdtype" in maker.name.lower():
            return None
    raise BrokenPickle("an array's dtype doesn't say how long its data is", offset, opaque=True)


class _Machine(Machine):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.after_build = self.read_array
        self.wrappers: dict[int, Global] = {}  # by id of the call
        self.is_padded = self.has_matrix = False
        self.highest_protocol = 0

    def objects(self, offset: int) -> tuple[Node, int]:
        """Runs the pickle at an offset, which has its own memo, as a part of this one."""
        inner, protocol = Machine(self.pickle.source, skims=False), self.pickle.protocol
        inner.pickle = self.pickle
        inner.run(offset)
        self.highest_protocol = max(self.highest_protocol, self.pickle.protocol)
        self.pickle.protocol = protocol
        return self.pickle.root, self.pickle.size

    def read_array(self, stack: list[Node], offset: int) -> int:
        wrapper, source = stack[-1], self.pickle.source
        if type(wrapper) is not CallNode or not is_wrapper(path := class_of(wrapper)) or not path:
            return offset
        self.wrappers[id(wrapper)] = path
        state = fields(wrapper.state)
        shape, kind = integers(state.get("shape")), state.get("subclass")
        if shape is None or len(shape) > MOST_AXES or named(kind) is None:
            raise BrokenPickle("an array has no shape or no type", offset - 1)
        is_matrix = str(named(kind)).endswith(".matrix")
        self.has_matrix |= is_matrix
        if (item_size := _item_size(state.get("dtype"), offset)) is None:
            stack[-1], end = self.objects(offset)
            return end
        if state.get("numpy_array_alignment_bytes") is not None:
            self.is_padded = True
            offset += 1 + self.window.take(offset, 1)[0]
        size = math.prod(shape) * item_size
        if (missing := offset + size - source.size) > 0:
            raise BrokenPickle("it ends inside an array", offset, cut=True, missing=missing)
        array = call(RECONSTRUCT, kind if is_matrix else name("numpy.ndarray"), (0,), b"b")
        data = Blob("bytes", source.slice(offset, size))
        array.state = 1, shape, state["dtype"], state.get("order") == "F", data
        array.offset = wrapper.offset
        stack[-1] = self.make(array)
        return offset + size

    def result(self) -> Pickle:
        pickle = self.run()
        pickle.protocol = max(pickle.protocol, self.highest_protocol)
        pickle.calls[:] = [each for each in pickle.calls if id(each) not in self.wrappers]
        for path in set(self.wrappers.values()):
            pickle.names.pop(path, None)
        pickle.is_verbatim = False
        return pickle


def read(source: Source) -> Reading | None:
    """None if no array of joblib's comes before the end of the pickle, or before its damage."""
    machine, pickle, damage = _Machine(source), None, []
    try:
        pickle = machine.result()
    except BrokenPickle as error:
        damage.append(census.broken(error))
    if not machine.wrappers:
        return None
    wrapper = next(iter(machine.wrappers.values()))
    record = JoblibRecord(wrapper, machine.is_padded, machine.has_matrix)
    if pickle is None:
        return Reading(Facts(Format.PICKLE, source.size, record, damage=tuple(damage)))
    return plain_pickle.describe(source, pickle, record)
