"""Prepares stdout and stderr, so that a reader who leaves early is no error.

typer and rich each turn a broken pipe into exit code 1, and other code takes it for a failed
write of a file. So it is caught beneath them all, where the bytes are written.
"""

import errno
import io
import os
import sys
from typing import Any, TextIO

from ckptdoctor.cli import exits

_CLOSED_PIPE = (errno.EPIPE, errno.EINVAL) if os.name == "nt" else (errno.EPIPE,)


class _Output(io.FileIO):
    """After one failed write it drops the rest, so that Python's last flush passes."""

    def __init__(self, descriptor: int, is_essential: bool) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self.is_essential = is_essential
        self.has_failed = False

    def write(self, data: Any, /) -> int:
        if self.has_failed:
            return len(data)
        try:
            return super().write(data)
        except OSError as error:
            self.has_failed = True
            if not self.is_essential:
                return len(data)
            if error.errno in _CLOSED_PIPE:
                raise SystemExit(exits.CLOSED_PIPE) from None
            raise


def _prepared(stream: TextIO | None, is_essential: bool) -> TextIO:
    if stream is None:  # it was closed from the start; the exit code still answers
        return open(os.devnull, "w", errors="backslashreplace")
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    stream.reconfigure(errors="backslashreplace")
    if stream.isatty() or stream not in (sys.__stdout__, sys.__stderr__):
        return stream
    return io.TextIOWrapper(
        io.BufferedWriter(_Output(stream.fileno(), is_essential)),
        stream.encoding,
        stream.errors,
        line_buffering=bool(stream.line_buffering or stream.write_through),
    )


def prepare() -> None:
    """From now on, a write to a closed stdout ends the program, and one to stderr is dropped."""
    sys.stdout = _prepared(sys.stdout, is_essential=True)
    sys.stderr = _prepared(sys.stderr, is_essential=False)
