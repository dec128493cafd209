"""New content for a few files of a library's folder. A single file's member is the empty name."""

import copy
import os
from collections.abc import Collection
from typing import Any

from ckptdoctor.caches import parts
from ckptdoctor.conversion import contents
from ckptdoctor.conversion.contents import Content
from ckptdoctor.model.errors import Refusal


class Revision:
    def __init__(self, path: str, members: Collection[str]) -> None:
        self.path, self.members = path, members
        self.contents: dict[str, Content] = {}
        self.changes: list[str] = []
        self._json: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {}  # before and after

    def source(self, member: str) -> str:
        return os.path.join(self.path, member) if member else self.path

    def existing(self, *steps: str) -> str:
        """The member that a name from a file stands for. It can't lead out of the folder."""
        member = os.path.normpath(os.path.join(*steps)) if any(steps) else ""
        if member not in self.members:
            raise Refusal(f"{member} is no file inside {self.path}")
        return member

    def add(self, member: str, content: Content) -> None:
        if member in self.members:
            raise Refusal(f"{self.source(member)} is in the way")
        self.contents[member] = content

    def edit_json(self, member: str) -> dict[str, Any]:
        """The content, which is written with whatever is done to it."""
        if (member := self.existing(member)) not in self._json:
            value = parts.json_object(self.source(member))
            self._json[member] = copy.deepcopy(value), value
        return self._json[member][1]

    def finish(self) -> None:
        for member, (before, after) in self._json.items():
            if after != before:
                self.contents[member] = contents.of_json(after)
