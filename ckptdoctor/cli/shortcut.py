"""Reads a plain, correct command line without building the typer application.

Building it takes longer than inspecting a file, since typer has pydantic check the values. This
reads the same declarations, and leaves to typer whatever it is not sure of: help, completion,
every mistake, and any kind of parameter but text, counts and switches.
"""

import inspect
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, get_args

import typer
from typer.models import ArgumentInfo, OptionInfo

INTERRUPTED = 130
TEXT, COUNT, SWITCH, TEXTS = "text", "count", "switch", "texts"
KINDS: dict[object, str] = {
    str: TEXT, str | None: TEXT, int: COUNT, int | None: COUNT,
    bool: SWITCH, bool | None: SWITCH, list[str]: TEXTS, list[str] | None: TEXTS,
}  # fmt: skip
# A parameter that sets anything else behaves in a way that only typer knows.
INERT = {"default", "param_decls", "help", "metavar", "show_default", "hidden"}
_UNSET = {OptionInfo: vars(OptionInfo(default=...)), ArgumentInfo: vars(ArgumentInfo(default=...))}


class Flag(NamedTuple):
    parameter: str
    kind: str
    is_on: bool = True


def _is_plain(declared: object) -> bool:
    unset = _UNSET.get(type(declared))
    return unset is not None and all(
        key in INERT or value == unset.get(key) for key, value in vars(declared).items()
    )


def _declared(command: Callable[..., None]) -> tuple[dict[str, Flag], str, dict[str, Any]] | None:
    """The flags, the one parameter that takes the other words, and the defaults."""
    flags, positional, defaults = {}, [], {}
    for name, parameter in inspect.signature(command).parameters.items():
        parts = get_args(parameter.annotation)
        if len(parts) != 2 or parts[0] not in KINDS or not _is_plain(parts[1]):
            return None
        kind, declared = KINDS[parts[0]], parts[1]
        if isinstance(declared, ArgumentInfo) and kind == TEXTS:
            positional.append(name)
            continue
        if isinstance(declared, ArgumentInfo) or parameter.default is parameter.empty:
            return None
        defaults[name] = parameter.default
        given = (declared.default, *(declared.param_decls or ()))
        for spelling in [s for s in given if isinstance(s, str)] or ["--" + name.replace("_", "-")]:
            on, _, off = spelling.partition("/")
            flags[on] = Flag(name, kind)
            if off:
                flags[off] = Flag(name, kind, is_on=False)
    return (flags, positional[0], defaults) if len(positional) == 1 else None


def arguments(command: Callable[..., None], words: Sequence[str]) -> dict[str, Any] | None:
    """What typer would pass to the command; None if typer must decide."""
    if os.name == "nt" and any(re.search(r"[*?[~%$]", word) for word in words):
        return None  # there, typer expands what the shell doesn't
    if (declared := _declared(command)) is None:
        return None
    flags, positional, defaults = declared
    given: dict[str, Any] = {}
    rest = iter(words)
    for word in rest:
        if not word.startswith("-"):
            given.setdefault(positional, []).append(word)
            continue
        spelling, equals, attached = word.partition("=") if word[:2] == "--" else (word, "", "")
        flag = flags.get(spelling)
        if flag is None or (flag.kind == SWITCH and equals):
            return None
        if flag.kind == SWITCH:
            given[flag.parameter] = flag.is_on
            continue
        value = attached if equals else next(rest, "")
        if value[:1] in ("", "-") or (flag.kind == COUNT and not re.fullmatch("[0-9]{1,9}", value)):
            return None
        if flag.kind == TEXTS:
            given.setdefault(flag.parameter, []).append(value)
        else:
            given[flag.parameter] = int(value) if flag.kind == COUNT else value
    return defaults | given if positional in given else None


def exit_code(command: Callable[..., None], given: dict[str, Any]) -> int:
    """Runs a command, and ends it as typer would."""
    try:
        command(**given)
    except typer.Exit as leaving:
        return leaving.exit_code
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0
