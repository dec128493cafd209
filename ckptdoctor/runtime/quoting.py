"""Writes a command so that the user's shell passes each word on unchanged."""

import os
import re
import shlex
from typing import Iterable, Optional

from ckptdoctor.runtime.wording import printable

POSIX, POWERSHELL, CMD = "posix", "powershell", "cmd"

# PowerShell splits a word such as `-a.b` at the dot, so only plain options may start with a dash.
_BARE_ON_WINDOWS = re.compile(r"[\w\\/.][\w\\/:.=+~-]*|--?[a-zA-Z][a-zA-Z0-9-]*")
# Between double quotes, PowerShell or cmd would act on these.
_SPECIAL_IN_DOUBLE_QUOTES = re.compile(r'[$`"%!\u201c-\u201e]|\\$')


def current_shell(system: str = os.name) -> str:
    """The kind of shell that started this process, going by the variables that each one sets."""
    if system != "nt" or "MSYSTEM" in os.environ:
        return POSIX
    return CMD if "PROMPT" in os.environ else POWERSHELL


def _for_posix(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    try:
        encoded = os.fsencode(word)
    except UnicodeEncodeError:  # a key in a file can hold text that no file name can
        encoded = word.encode("utf-8", "surrogatepass")
    escaped = re.sub(rb"[^\w ./-]", lambda found: b"\\x%02x" % found.group()[0], encoded)
    return f"$'{escaped.decode()}'"


def _for_powershell(word: str) -> str:
    if word.isprintable():
        # PowerShell takes typographic quotes for plain ones.
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
    parts = []
    for character in word:
        if not character.isprintable():
            units = memoryview(character.encode("utf-16-le", "surrogatepass")).cast("H")
            parts += [f"$([char]0x{unit:x})" for unit in units]
        elif character in '$`"\u201c\u201d\u201e':
            parts.append("`" + character)
        else:
            parts.append(character)
    return '"' + "".join(parts) + '"'


def _for_c_runtime(text: str) -> str:
    """Between double quotes, backslashes are doubled before a quote, and a quote gets one."""
    doubled = re.sub(r'\\+(?="|$)', r"\g<0>\g<0>", text)
    return '"' + doubled.replace('"', '\\"') + '"'


def _for_cmd(word: str) -> str:
    """cmd has no way to write a control character, so such a word is only made harmless."""
    # Quotes next to each percent sign keep `%NAME%` from naming a variable.
    pieces = printable(word).split("%")
    argument = "%".join(_for_c_runtime(piece) if piece else "" for piece in pieces)
    # With its quotes escaped too, no part of the word is quoted for cmd, and every caret counts.
    return re.sub(r'[\^"%!&|<>()]', r"^\g<0>", argument)


def _quote(word: str, shell: str) -> str:
    if shell == POSIX:
        return _for_posix(word)
    # Most words have a form that both Windows shells read alike, so a wrong guess costs nothing.
    if _BARE_ON_WINDOWS.fullmatch(word):
        return word
    if word.isprintable() and not _SPECIAL_IN_DOUBLE_QUOTES.search(word):
        return f'"{word}"'
    return _for_cmd(word) if shell == CMD else _for_powershell(word)


def command_line(words: Iterable[str], shell: Optional[str] = None) -> str:
    """A program and its arguments as one printable line, for `shell` or else the current one."""
    shell = shell or current_shell()
    line = " ".join(_quote(word, shell) for word in words)
    if shell == POWERSHELL and line.startswith(("'", '"')):
        return f"& {line}"  # without the call operator, a quoted program is only a string
    return line
