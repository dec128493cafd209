"""Text from a file stays text: in a terminal, and in a command that is pasted."""

import os
import re
import shlex
from collections.abc import Iterable


def printable(text: str) -> str:
    """Control characters, which could move the cursor or hide a line, become escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _for_posix(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    plain = re.compile(r"[\w ./-]", re.ASCII)
    encoded = os.fsencode(word)
    return "$'" + "".join(chr(b) if plain.match(chr(b)) else f"\\x{b:02x}" for b in encoded) + "'"


def _for_windows(word: str) -> str:
    """For PowerShell, whose single quotes expand nothing; cmd reads the simple cases alike."""
    word = printable(word)
    if re.fullmatch(r"[\w\\/:.=+-]+", word):
        return word
    if re.search(r"[$`\"%!\u201c-\u201e]|\\$", word):
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
    return f'"{word}"'


def command_line(words: Iterable[str], system: str = os.name) -> str:
    return " ".join(map(_for_windows if system == "nt" else _for_posix, words))


def as_argument(path: str) -> str:
    """A path that no program takes for an option."""
    return os.path.join(os.curdir, path) if path.startswith("-") else path
