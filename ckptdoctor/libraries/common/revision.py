"""New content for a few files of a library's folder. A single file's member is the empty name."""

import copy
import os
from collections.abc import Collection
from typing import Any

from ckptdoctor.formats import small_files
from ckptdoctor.model import plugins
from ckptdoctor.model.assembly import Content, json_file
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.fixes import LibraryFix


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
            value = small_files.json_object(self.source(member))
            self._json[member] = copy.deepcopy(value), value
        return self._json[member][1]

    def finish(self) -> None:
        for member, (before, after) in self._json.items():
            if after != before:
                self.contents[member] = json_file(after)


def revise(path: str, members: Collection[str], fixes: Collection[LibraryFix]) -> Revision:
    """Each library applies its own fixes, in the function `apply` of its edits."""
    revision, flaws = Revision(path, members), small_files.Flaws()
    with flaws.noting(path):
        for library in plugins.declared(plugins.Library):
            own = [
                fix for fix in dict.fromkeys(fixes) if plugins.owner_of(fix.__module__) is library
            ]
            if own:
                library.submodule("edits").apply(revision, own)
        revision.finish()
    if flaws:
        raise Refusal(f"{path} can't be converted: {flaws[0].what}")
    return revision
