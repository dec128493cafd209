"""How the runtime speaks: its error, its warning, and additions to other people's errors."""

import contextlib
import os
import sys
import warnings
from typing import Any, Iterator, Tuple

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class CheckpointError(RuntimeError):
    """A checkpoint that can't be loaded or written as asked. The message names cause and cure."""


class CheckpointWarning(UserWarning):
    """Something that works now, and may not be what the program needs."""


def printable(text: object) -> str:
    """One line with no control characters, whatever a file or its name held."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def warn(message: str) -> None:
    """Warns at the line that called into ckptdoctor."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, CheckpointWarning, stacklevel=level)


@contextlib.contextmanager
def harmless(doing: str) -> Iterator[None]:
    """Keeps a fault in the guard's own work from reaching the program."""
    try:
        yield
    except CheckpointWarning:  # the program has asked for warnings to be errors
        raise
    except Exception as error:
        with contextlib.suppress(Exception):
            print(f"ckptdoctor: could not {doing}: {printable(repr(error))}", file=sys.stderr)


class _Verbatim(str):
    """KeyError prints the `repr` of its argument, which would fold the lines into one."""

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> Tuple[Any, ...]:
        return str, (str(self),)


def annotate(error: BaseException, text: str) -> None:
    """Adds to an error's message. It stays the same object, and its own text stays in front."""
    addition = f"\n\nckptdoctor: {text}"
    # Some built-in errors print an attribute and ignore their `args`.
    for kind, attribute in ((ImportError, "msg"), (SyntaxError, "msg"), (UnicodeError, "reason")):
        if isinstance(error, kind) and isinstance(getattr(error, attribute, None), str):
            setattr(error, attribute, getattr(error, attribute) + addition)
            return
    if isinstance(error, OSError) and error.strerror:
        error.strerror += addition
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
            print(addition.strip(), file=sys.stderr)
