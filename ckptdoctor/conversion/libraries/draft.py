"""A planned copy of a file or folder. Members are paths in it; a single file's member is ``."""

import functools
import json
import os
import shutil
from collections.abc import Callable, Iterator
from typing import Any

from ckptdoctor.caches import parts
from ckptdoctor.model.errors import Refusal

Writer = Callable[[str], object]


def _members(top: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise Refusal(f"can't read {error.filename}: {error.strerror}")

    seen = set()
    for parent, folders, names in os.walk(top, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            raise Refusal(f"links lead to {real} twice")
        seen.add(real)
        folders.sort()
        yield from (os.path.relpath(os.path.join(parent, name), top) for name in sorted(names))


def _copy(source: str, output: str) -> None:
    """Never a hard link: these libraries overwrite files in place, which would change both."""
    if os.path.isfile(source):
        shutil.copy2(source, output)
    elif os.path.islink(source):
        os.symlink(os.readlink(source), output)
    else:
        raise Refusal(f"{source} is no regular file")


def _write_json(value: Any, output: str) -> None:
    with open(output, "x", encoding="utf-8", newline="\n") as file:
        json.dump(value, file, indent=2)


class Draft:
    def __init__(self, path: str) -> None:
        self.path = path
        self.members = list(_members(path)) if os.path.isdir(path) else [""]
        self.writers: dict[str, Writer] = {
            member: functools.partial(_copy, self.source(member)) for member in self.members
        }
        self.changes: list[str] = []
        self._edited: dict[str, dict[str, Any]] = {}

    def source(self, member: str) -> str:
        return os.path.join(self.path, member) if member else self.path

    def existing(self, *steps: str) -> str:
        """The member that a name from a file stands for. It can't lead out of the folder."""
        member = os.path.normpath(os.path.join(*steps)) if any(steps) else ""
        if member not in self.members:
            raise Refusal(f"{member} is no file inside {self.path}")
        return member

    def add(self, member: str, writer: Writer) -> None:
        if member in self.writers:
            raise Refusal(f"{self.source(member)} is in the way")
        self.writers[member] = writer

    def add_json(self, member: str, value: Any) -> None:
        self.add(member, functools.partial(_write_json, value))

    def edit_json(self, member: str) -> dict[str, Any]:
        """The content, which is written with whatever is done to it."""
        if (member := self.existing(member)) not in self._edited:
            self._edited[member] = parts.json_object(self.source(member))
            self.writers[member] = functools.partial(_write_json, self._edited[member])
        return self._edited[member]

    def write(self, output: str) -> None:
        for member, writer in self.writers.items():
            path = os.path.join(output, member) if member else output
            os.makedirs(os.path.dirname(path) or os.curdir, exist_ok=True)
            writer(path)
            if member in self.members and os.path.isfile(self.source(member)):
                shutil.copymode(self.source(member), path)
        if os.path.isdir(self.path):
            shutil.copymode(self.path, output)
