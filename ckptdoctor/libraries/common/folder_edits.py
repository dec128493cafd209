"""New content for a few files of a library's folder. A single file's member is the empty name."""

import copy
import json
import os
from collections.abc import Collection
from typing import Any

from ckptdoctor.formats import small_files
from ckptdoctor.model import plugins
from ckptdoctor.model.assembly import Content, json_file
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.fixes import LibraryFix


class FolderEdits:
    """What a library's `apply` changes. Nothing is written until the whole result is judged."""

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
        """Returns the member's parsed JSON. Change it in place; it is written if it changed."""
        if (member := self.existing(member)) not in self._json:
            value = small_files.json_object(self.source(member))
            self._json[member] = copy.deepcopy(value), value
        return self._json[member][1]

    def finish(self) -> None:
        for member, (before, after) in self._json.items():
            if json.dumps(after) != json.dumps(before):  # 1 and 1.0 would compare as equal
                self.contents[member] = json_file(after)


def apply_fixes(path: str, members: Collection[str], fixes: Collection[LibraryFix]) -> FolderEdits:
    """Each library applies its own fixes, in the function `apply` of its edits."""
    edits, flaws = FolderEdits(path, members), small_files.Flaws()
    with flaws.noting(path):
        for library in plugins.declared(plugins.Library):
            own = [
                fix for fix in dict.fromkeys(fixes) if plugins.owner_of(fix.__module__) is library
            ]
            if own:
                library.submodule("edits").apply(edits, own)
        edits.finish()
    if flaws:
        raise Refusal(f"{path} can't be converted: {flaws[0].what}")
    return edits
