"""Reads what a declared target says, from a spec or from a file and those that it includes."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from ckptdoctor.environments import version_ranges
from ckptdoctor.environments.environment import UnreadPin
from ckptdoctor.environments.pins import MEASURED, Declaration, Include, Pin
from ckptdoctor.environments.target_files import requirements
from ckptdoctor.model.errors import UsageError
from ckptdoctor.model.text_files import read_text

MOST_NESTED_FILES = 50
_PATH = re.compile(r"[^=<>@]*([/\\][^=<>]*|\.(txt|in|lock|toml|json|ya?ml))")


def _with_whole_versions(pin: Pin) -> Pin:
    """To an installer, `numpy==1.26` is 1.26.0. Nobody means 3.8.0 by `python==3.8`, though."""
    if pin.name == "python":
        return replace(pin, versions=version_ranges.widened(pin.versions))
    if pin.name in MEASURED:
        return replace(pin, versions=version_ranges.padded(pin.versions))
    return pin


class _IncludeReader:
    """Reads each file once, however many others include it."""

    def __init__(self) -> None:
        self.open: list[str] = []
        self.done: set[tuple[str, bool]] = set()

    def entries(self, path: str, is_constraint: bool = False) -> Iterator[Declaration]:
        from ckptdoctor.environments.target_files import by_content

        text, real_path = read_text(path), os.path.realpath(path)
        if real_path in self.open:
            raise UsageError(f"{path} includes itself")
        if len(self.open) == MOST_NESTED_FILES:
            raise UsageError(f"{path} is included through over {MOST_NESTED_FILES} files")
        if (real_path, is_constraint) in self.done:
            return
        self.done.add((real_path, is_constraint))
        self.open.append(real_path)
        for entry in by_content.read(text, path):
            if isinstance(entry, Include):
                yield from self._included(entry, os.path.dirname(path))
            elif isinstance(entry, Pin):
                pin = _with_whole_versions(entry)
                yield replace(pin, is_constraint=True) if is_constraint else pin
            else:
                yield entry
        self.open.pop()

    def _included(self, include: Include, folder: str) -> Iterator[Declaration]:
        path = os.path.join(folder, include.path)
        if not os.path.exists(path):
            raise UsageError(f"{include.where}: the included file {path} doesn't exist")
        return self.entries(path, include.is_constraint)


def entries(spec: str) -> list[Declaration]:
    found: list[Declaration]
    if os.path.isfile(spec) or _PATH.fullmatch(spec):
        found = list(_IncludeReader().entries(spec))
    else:
        found = list(requirements.read_spec(spec, "target"))
    if all(isinstance(entry, UnreadPin) for entry in found):
        raise UsageError(f"the target {spec!r} names no package")
    return found
