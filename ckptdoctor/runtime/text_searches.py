"""Tells from a function's bytecode whether it only searches the text of an error.

A library that tries a safe load often takes `str(error)`, looks for torch's words in it, and
loads again. Nobody sees that text. Whatever isn't recognised here counts as showing it, which
costs time and loses nothing.
"""

import dis
import functools
import re
from types import CodeType, FrameType
from typing import Any, List, NamedTuple, Optional

_IGNORED = ("CACHE", "EXTENDED_ARG", "NOP", "PUSH_NULL")
# Each kind of step, by the starts of the names that its instructions have had since Python 3.6.
_KINDS = {
    "load": ("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF"),
    "store": ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL"),
    "constant": ("LOAD_CONST",),
    "attribute": ("LOAD_ATTR", "LOAD_METHOD"),
    "call": ("CALL", "PRECALL"),
    "in": ("CONTAINS_OP",),
}
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_LOWER = ("attribute lower", "call 0")


class _Step(NamedTuple):
    kind: str
    value: Any
    offset: int


def _kind(name: str) -> str:
    return next((kind for kind, starts in _KINDS.items() if name.startswith(starts)), "other")


def _steps(code: CodeType) -> List[_Step]:
    """The instructions, in one form for every Python."""
    steps, previous = [], ""
    for instruction in dis.get_instructions(code):
        name, value, offset = instruction.opname, instruction.argval, instruction.offset
        if name in _IGNORED:
            continue
        if name == "COMPARE_OP" and value in ("in", "not in"):
            steps.append(_Step("in", None, offset))
        elif name.count("_FAST") == 2:  # two instructions in one
            steps.append(_Step(_kind(name), value[0], offset))
            steps.append(_Step("load" if "_LOAD" in name else "store", value[1], offset))
        elif previous != "PRECALL":  # which makes one call with the instruction after it
            steps.append(_Step(_kind(name), value, offset))
        previous = name
    return steps


def _fits(steps: List[_Step], start: int, *forms: str) -> bool:
    """Whether these steps begin at `start`. A form is a kind, or a kind and its value."""
    found = steps[max(start, 0) : start + len(forms)]
    if len(found) != len(forms):
        return False
    for index, step in enumerate(found):
        kind, _, value = forms[index].partition(" ")
        if step.kind != kind or (value and str(step.value) != value):
            return False
    return True


def _is_named_inside(code: CodeType, name: str) -> bool:
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return any(name in each.co_names or _is_named_inside(each, name) for each in inner)


def _search(steps: List[_Step], start: int, end: int) -> Optional[List[str]]:
    """If the value of `steps[start:end]` is searched: the regular expression, where one is used."""
    is_second_argument = _fits(steps, start - 3, "load re", "attribute search", "constant")
    if is_second_argument and _fits(steps, end, "call 2"):
        return [steps[start - 1].value]
    if _fits(steps, end, *_LOWER):
        end += len(_LOWER)
    return [] if _fits(steps, end, "in") or _fits(steps, end, "attribute startswith") else None


def _searches_of_variable(code: CodeType, steps: List[_Step], name: str) -> Optional[List[str]]:
    uses = [n for n, step in enumerate(steps) if step.kind == "load" and step.value == name]
    if not uses or _is_named_inside(code, name):
        return None
    patterns: List[str] = []
    for index in uses:
        found = _search(steps, index, index + 1)
        if found is None:
            return None
        patterns += found
    return patterns


@functools.lru_cache(maxsize=256)
def _searches_at(code: CodeType, offset: int) -> Optional[List[str]]:
    """If a `str(error)` at this offset is only searched: the regular expressions that are used."""
    steps = _steps(code)
    end = sum(step.offset <= offset for step in steps)
    if not _fits(steps, end - 3, "load str", "load", "call 1"):
        return None
    if _fits(steps, end, "store"):
        return _searches_of_variable(code, steps, steps[end].value)
    if _fits(steps, end, *_LOWER, "store"):
        patterns = _searches_of_variable(code, steps, steps[end + len(_LOWER)].value)
        return None if patterns else patterns
    return _search(steps, end - 3, end)


def only_searches(frame: FrameType, text: str) -> bool:
    """Whether the frame is calling `str(error)` for searches that need no more than `text`."""
    patterns = _searches_at(frame.f_code, frame.f_lasti)
    if patterns is None:
        return False
    if _INSTALLED.search(frame.f_code.co_filename):  # a library's patterns are for torch's words
        return True
    for pattern in patterns:
        match = re.search(pattern, text)
        if match is None or match.end() == len(text):  # it may go on in what follows
            return False
    return True
