"""Text, numbers and lists as they read in a message."""

import re
from typing import Iterable, Union


def printable(value: object) -> str:
    """Control characters, which could move the cursor or hide a line, become escapes."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(number: float) -> str:
    if number < 1000:
        return count(int(number), "byte")
    for unit in ("kB", "MB", "GB"):
        number /= 1000
        if number < 1000:
            return f"{number:.1f} {unit}"
    return f"{number / 1000:.1f} TB"


def some(items: Iterable[object], most: int = 4) -> str:
    """The first few items, and how many more there are."""
    listed = [str(item) for item in items]
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def parse_size(amount: Union[int, str]) -> int:
    """Bytes, from a number of them or from text such as `2GB` (decimal) or `512MiB` (binary)."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?))?b?", str(amount).strip(), re.I)
    if found:
        power = " kmgt".index((found.group(2) or " ").lower())
        size = int(float(found.group(1)) * (1024 if found.group(3) else 1000) ** power)
        if size > 0:
            return size
    raise ValueError(f"{amount!r} is no amount of memory; write it like 2GB or 512MiB")
