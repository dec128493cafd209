"""Compares the types in parsed JSON with those that its library expects."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ckptdoctor.formats import small_files
from ckptdoctor.model.library_records import JsonStrictness, Refused, WrongField

MOST_REPORTED = 3  # for one file
LONGEST_QUOTE = 60


Types = frozenset[type]
_WORDS: dict[type, str] = {
    bool: "a boolean",
    int: "an integer",
    float: "a float",
    str: "a string",
    list: "a list",
    dict: "an object",
    type(None): "null",
}
BOOLEAN, INTEGER, FLOAT, TEXT, LIST, OBJECT, NULL = (frozenset({kind}) for kind in _WORDS)
NUMBER = INTEGER | FLOAT
ANY = frozenset(_WORDS)


class Spelling(NamedTuple):
    pattern: re.Pattern[str]
    description: str


@dataclass(frozen=True)
class Field:
    """What a library expects of a value. It refuses a type that is neither right nor doubtful."""

    types: Types
    doubtful: Types = frozenset()  # a load may succeed with these, though the library writes none
    is_essential: bool = False  # no release can find the data without it
    keys: Mapping[str, "Field"] = field(default_factory=dict)
    required: tuple[str, ...] = ()
    other_keys: Callable[[str], "Field | None"] | None = None
    items: tuple["Field", ...] = ()  # by position in a list; the last stands for all later ones
    fewest_items: int = 0
    most_items: int | None = None
    spelling: Spelling | None = None  # of a string that stands for a list or an object
    refine: Callable[[Any], "Field"] | None = None  # for an object or list that names its own kind

    def refusal(self, found: type | None = None) -> Refused:
        if found in self.doubtful or self.doubtful == ANY:
            return Refused.PERHAPS
        return Refused.BY_ALL if self.is_essential else Refused.BY_MEASURED


def usually(types: Types, **more: Any) -> Field:
    """A field for which the effect of any other type is not known."""
    return Field(types, doubtful=ANY, **more)


def each(expected: Field) -> Callable[[str], Field]:
    return lambda key: expected


def _spelled(expected: Field) -> str:
    if expected.types == ANY:
        return "a value"
    words = {kind: word for kind, word in _WORDS.items() if kind in expected.types}
    if int in words and float in words:
        del words[float]
        words[int] = "a number"
    if list in words and expected.fewest_items:
        more = "" if expected.most_items else " or more"
        words[list] = f"a list of {expected.fewest_items}{more}"
    if expected.spelling:
        words[str] = expected.spelling.description
    return " or ".join(words.values())


def _what_is_wrong(value: Any, expected: Field) -> str | None:
    """Says what the value is, if it is not as expected. Its content is not looked at."""
    if type(value) not in expected.types:
        return _WORDS[type(value)]
    if isinstance(value, list):
        is_long = expected.most_items is not None and len(value) > expected.most_items
        if is_long or len(value) < expected.fewest_items:
            return f"a list of {len(value)}" if value else "an empty list"
    if isinstance(value, str) and expected.spelling:
        if not expected.spelling.pattern.fullmatch(value):
            return repr(value[:LONGEST_QUOTE])
    return None


def _key_path(steps: tuple[str | int, ...]) -> str:
    spelled = (f"[{s}]" if isinstance(s, int) else f".{s[:LONGEST_QUOTE]}" for s in steps)
    return "".join(spelled).removeprefix(".")


def _children(value: Any, expected: Field) -> Iterator[tuple[str | int, Any, Field]]:
    if isinstance(value, list) and expected.items:
        last = len(expected.items) - 1
        for position, item in enumerate(value):
            yield position, item, expected.items[min(position, last)]
    elif isinstance(value, dict):
        for key, item in value.items():
            inner = expected.keys.get(key)
            if inner is None and expected.other_keys:
                inner = expected.other_keys(key)
            if inner is not None:
                yield key, item, inner


def _wrong_fields(content: Any, root: Field, reader: JsonStrictness) -> Iterator[WrongField]:
    pending: list[tuple[tuple[str | int, ...], Any, Field]] = [((), content, root)]
    while pending:
        steps, value, expected = pending.pop()
        if expected.refine and type(value) in expected.types:
            expected = expected.refine(value)
        if found := _what_is_wrong(value, expected):
            refused = expected.refusal(type(value))
            yield WrongField(reader, _key_path(steps), found, _spelled(expected), refused)
            continue
        for name in expected.required if isinstance(value, dict) else ():
            if name not in value:
                inner = expected.keys[name]
                refused = inner.refusal()
                if expected.is_essential and refused is Refused.BY_MEASURED:
                    refused = Refused.BY_ALL
                key_path = _key_path((*steps, name))
                yield WrongField(reader, key_path, "absent", _spelled(inner), refused)
        deeper = []
        for key, item, inner in _children(value, expected):
            if isinstance(item, list | dict) or _what_is_wrong(item, inner):
                deeper.append(((*steps, key), item, inner))
        pending += reversed(deeper)


def check(content: Any, expected: Field, reader: JsonStrictness) -> None:
    """Raises WrongFieldsError with the gravest few, unless every field is as expected."""
    wrong = sorted(_wrong_fields(content, expected, reader), key=lambda one: one.refused.value)
    if wrong:
        raise small_files.WrongFieldsError(wrong[:MOST_REPORTED])


def stated_version(settings: str | None, library: str, *keys: str) -> tuple[tuple[str, str], ...]:
    """For `saved_by`: the library with the text that the keys lead to in some JSON, if any."""
    value = json.loads(settings or "null")
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return ((library, value),) if isinstance(value, str) else ()


def read(path: str, expected: Field, reader: JsonStrictness) -> Any:
    """The content of a JSON file, once it has been checked."""
    content = small_files.json_value(path)
    check(content, expected, reader)
    return content
