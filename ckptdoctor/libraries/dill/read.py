"""The code objects that dill and cloudpickle store for a function, and what they show of Python.

A pickle doesn't name the Python that compiled them. The number of arguments, the opcodes with
the cache entries after them, and the form of the line table do.
"""

import itertools
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ckptdoctor.formats.nested import bytes_of
from ckptdoctor.model import limits
from ckptdoctor.model.source import Memory
from ckptdoctor.pickles.nodes import CallNode, Node, Pickle, callee_of, named

LENGTH = limits.Limit("bytes of one function's bytecode", 10_000_000)
# By the number of arguments: where the bytecode and the line table are.
PLACES = {14: (4, 11), 15: (5, 12), 16: (6, 13), 18: (6, 14)}
COMPARE_OP, PLAIN_COMPARISONS = 107, 6
# Traits.
TABLE_FIRST = "line table first"  # dill puts a second line table before the arguments
SPANS = "line table of spans"  # it covers all the code, and not only where each line starts
TESTS = "compares by identity or membership"


class CodeShape(NamedTuple):
    """Code objects that dill or cloudpickle stored in one way."""

    by_dill: bool
    arguments: int  # of `CodeType`, which differ between Pythons
    traits: frozenset[str]  # listed below
    instructions: frozenset[tuple[int, int]]  # opcodes, and the cache entries that follow them


def _data(node: Node) -> bytes:
    source = bytes_of(node) or Memory(b"")
    LENGTH.check(source.size)
    return source.read()


def _makes_code(callee: Node) -> bool:
    """`CodeType` can't be imported by its own name, so each library has a way around."""
    match callee_of(callee), getattr(callee, "arguments", None):
        case (_, "_builtin_type" | "_load_type"), ("CodeType",):
            return True
    path = named(callee)
    return path == ("types", "CodeType") or bool(path and path.name == "_create_code")


def _instructions(code: bytes) -> frozenset[tuple[int, int]]:
    found, previous = set(), None
    for opcode, run in itertools.groupby(code[::2]):
        count = len(list(run))
        if previous is not None:
            found.add((previous, 0 if opcode else count))
        if (opcode and count > 1) or not (opcode or previous):
            found.add((opcode, 0))
        previous = opcode or None
    return frozenset(found if previous is None else {*found, (previous, 0)})


def _shape_of(call: CallNode) -> CodeShape | None:
    if type(call.arguments) is not tuple or not _makes_code(call.callee):
        return None
    arguments, traits, by_dill = call.arguments, set(), named(call.callee) is not None
    by_dill &= named(call.callee) != ("types", "CodeType")
    if by_dill and arguments and type(arguments[0]) is not int:
        arguments = arguments[1:]
        traits.add(TABLE_FIRST)
    if len(arguments) not in PLACES:
        return CodeShape(by_dill, len(arguments), frozenset(traits), frozenset())
    code, lines = (_data(arguments[place]) for place in PLACES[len(arguments)])
    if len(arguments) == 16:
        if sum(lines[::2]) == len(code):
            traits.add(SPANS)
        pairs = zip(code[::2], code[1::2], strict=False)
        if any(opcode == COMPARE_OP and kind >= PLAIN_COMPARISONS for opcode, kind in pairs):
            traits.add(TESTS)
    instructions = _instructions(code) if len(arguments) > 14 else frozenset()
    return CodeShape(by_dill, len(arguments), frozenset(traits), instructions)


def _imported(call: CallNode) -> str | None:
    """The module that a function's globals hold, which loading it imports."""
    match callee_of(call), call.arguments:
        case (_, "subimport" | "_import_module"), (str(module), *safe) if not any(safe):
            return module
    return None


def pickle_traits(pickle: Pickle) -> Iterator[tuple[Hashable, int]]:
    for call in pickle.calls:
        if shape := _shape_of(call):
            yield shape, call.offset
        elif module := _imported(call):
            yield f"import of {module}", call.offset
