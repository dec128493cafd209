"""Reads the source of an installed library as text. Nothing is imported."""

import os
from collections.abc import Iterable

from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.source import File

LARGEST_SOURCE = 5_000_000


def source_text(path: str) -> str:
    try:
        with File.open(path) as file:
            return file.read(0, LARGEST_SOURCE).decode(errors="replace")
    except Unreadable:
        return ""


def package_folder(path: Iterable[str], name: str) -> str | None:
    folders = (os.path.join(entry, name) for entry in path)
    return next((f for f in folders if os.path.isfile(os.path.join(f, "__init__.py"))), None)
