"""What the user said about the environment and the call. Plain values, so they can be sent."""

import os
import re
from dataclasses import dataclass

from ckptdoctor.model.call import loader_named, loaders
from ckptdoctor.model.errors import UsageError
from ckptdoctor.remote.index import IndexSettings


@dataclass(frozen=True)
class Options:
    python: str | None = None
    targets: tuple[str, ...] = ()
    loader: str | None = None
    map_location: str | None = None
    weights_only: bool | None = None
    safe_globals: tuple[str, ...] = ()
    code_paths: tuple[str, ...] = ()
    script: str | None = None
    memory: int | None = None
    made_by: str | None = None  # what calls the loader for the user, as in `LoadCall`
    rehearsal: bool = True
    prefers_library: bool = False  # a library's checkpoint gets its loader, if the targets have it
    index: IndexSettings = IndexSettings()  # noqa: RUF009 (it is immutable)

    def __post_init__(self) -> None:
        if self.loader is not None and loader_named(self.loader) is None:
            raise UsageError(f"the loader {self.loader} is none of {', '.join(sorted(loaders()))}")
        if self.map_location is not None and not re.fullmatch(r"[a-z]+(:\d+)?", self.map_location):
            raise UsageError(f"the map_location {self.map_location!r} is no device, such as cpu")
        for folder in self.code_paths:
            if not os.path.exists(folder):
                raise UsageError(f"the code path {folder} doesn't exist")
        if self.script is not None and not os.path.isfile(self.script):
            raise UsageError(f"the script {self.script} is no file")


@dataclass(frozen=True)
class Depth:
    """How much is read beyond what the verdict needs."""

    tensors: bool = False  # list them
    deep: bool = False  # compare the checksums in the file
    sha256: str | None = None
    values: bool = False  # read the numbers

    def __post_init__(self) -> None:
        if self.sha256 is not None and not re.fullmatch(r"[0-9a-fA-F]{8,64}", self.sha256):
            raise UsageError("a SHA-256 is 64 hexadecimal digits, or at least the first 8 of them")
