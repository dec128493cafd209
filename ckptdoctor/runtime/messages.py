"""How the runtime tells the user something: a warning, or an addition to an error's message."""

import contextlib
import os
import sys
import warnings
from typing import Any, Optional, Set, Tuple

from ckptdoctor.runtime import active_guards
from ckptdoctor.runtime.errors import CheckpointWarning
from ckptdoctor.runtime.wording import printable

HEADING = "\n\nckptdoctor: "
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PRINTED = (
    (ImportError, "msg"), (SyntaxError, "msg"), (UnicodeError, "reason"), (OSError, "strerror"),
)  # fmt: skip

_said: Set[str] = set()


def say(text: str) -> None:
    """Writes a line to stderr, if there is one that works."""
    with contextlib.suppress(Exception):
        sys.stderr.write(text + "\n")


def _matches(pattern: Any, text: str) -> bool:
    if pattern is None or isinstance(pattern, str):
        return pattern in (None, text)
    return bool(pattern.match(text))


def _filter_for(message: str, module: str, line: int) -> Tuple[str, object]:
    """The action and the category of the program's warnings filter that applies."""
    for action, text, category, modules, number in list(warnings.filters):
        is_here = _matches(modules, module) and number in (0, line)
        if is_here and issubclass(CheckpointWarning, category) and _matches(text, message):
            return action, category
    return "default", Warning


def warn(message: str) -> None:
    """Warns at the line that called into ckptdoctor.

    Inside a guarded torch function, the warning is raised only by a filter that names its class.
    A program under `ckptdoctor run` expects no warning in what it records or logs, and gets none.
    """
    frame, level, is_guarded = sys._getframe(), 1, False
    while frame.f_code.co_filename.startswith(_PACKAGE):
        is_guarded = frame.f_globals.get("__name__") == "ckptdoctor.runtime.hooks"
        if frame.f_back is None:
            break
        frame, level = frame.f_back, level + 1
    action, category = _filter_for(message, str(frame.f_globals.get("__name__")), frame.f_lineno)
    is_unexpected = action == "error" or all(guard.is_from_run for guard in active_guards)
    if not is_guarded or category is CheckpointWarning or not is_unexpected:
        warnings.warn(message, CheckpointWarning, stacklevel=level)
        return
    text = f"{frame.f_code.co_filename}:{frame.f_lineno}: CheckpointWarning: {message}"
    if action != "ignore" and text not in _said:
        _said.add(text)
        say(text)


class harmless:
    """Keeps a fault in the guard's own work from reaching the program.

    Every load enters it, and a class does that in less time than a generator.
    """

    def __init__(self, doing: str) -> None:
        self.doing = doing

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: Optional[BaseException], trace: object) -> bool:
        # A CheckpointWarning is raised only where the program has asked for that.
        if not isinstance(error, Exception) or isinstance(error, CheckpointWarning):
            return False
        say(f"ckptdoctor: could not {self.doing}: {printable(repr(error))}")
        return True


class _Verbatim(str):
    """KeyError prints the `repr` of its argument, which would fold the lines into one."""

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> Tuple[Any, ...]:
        return str, (str(self),)


def printed_attribute(error: BaseException) -> Optional[str]:
    """Some built-in errors print an attribute and ignore their `args`."""
    for kind, attribute in _PRINTED:
        if isinstance(error, kind) and isinstance(getattr(error, attribute, None), str):
            return attribute
    return None


def annotate(error: BaseException, text: str) -> None:
    """Adds to an error's message. It stays the same object, and its own text stays in front."""
    addition, attribute = HEADING + text, printed_attribute(error)
    if attribute is not None:
        setattr(error, attribute, getattr(error, attribute) + addition)
        return
    before = error.args
    if len(before) <= 1:
        message = str(error) + addition
        error.args = (_Verbatim(message) if isinstance(error, KeyError) else message,)
    if addition not in str(error):
        error.args = before
        if hasattr(error, "add_note"):
            error.add_note(addition[1:])
        else:
            say(addition.strip())
