"""Text from a file stays text: in a terminal, and in a command that is pasted."""

import os

from ckptdoctor.runtime.quoting import command_line as command_line


def printable(text: str) -> str:
    """Control characters, which could move the cursor or hide a line, become escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def as_argument(path: str) -> str:
    """A path that no program takes for an option."""
    return os.path.join(os.curdir, path) if path.startswith("-") else path
