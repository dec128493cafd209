"""Reads a GGUF file, and looks for the other splits of its model."""

import os
import re
from dataclasses import dataclass, replace

from ckptdoctor.formats import small_files
from ckptdoctor.formats.graph import Reading
from ckptdoctor.libraries.gguf import FORMAT, LOADER, header
from ckptdoctor.model.facts import Facts, Format
from ckptdoctor.model.library_records import Flaw, FlawKind, LibraryRecord
from ckptdoctor.model.source import File, Source

SPLIT_NAME = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf")


@dataclass(frozen=True)
class GgufRecord(LibraryRecord):
    splits: int = 0
    unchecked: str | None = None
    other_splits: tuple[str, ...] = ()  # empty where they were not looked for

    names_files_beside_it = True

    def files_beside(self) -> tuple[str, ...]:
        return self.other_splits

    def found_at(self, path: str) -> "GgufRecord":
        """The first split that is there speaks for the set, so that a fault is reported once."""
        folder, own = os.path.split(path)
        if self.splits < 2 or not own.endswith(".gguf"):  # a store may name it after its hash
            return self
        found = SPLIT_NAME.fullmatch(own)
        if not found or not 0 < int(found[2]) <= int(found[3]) == self.splits:
            what = f"this is one of {self.splits} splits, and its name doesn't lead to the others"
            return replace(self, flaws=(Flaw(FlawKind.MISSING, "", what),))
        names = [f"{found[1]}-{n + 1:05}-of-{found[3]}.gguf" for n in range(self.splits)]
        others = tuple(name for name in names if name != own)
        flaws = small_files.Flaws()
        if not any(os.path.exists(os.path.join(folder, name)) for name in others if name < own):
            for name in others:
                with flaws.noting(name):
                    small_files.require(os.path.join(folder, name))
                    with File.open(os.path.join(folder, name)) as file:
                        header.read(file)
        return replace(self, flaws=flaws.with_missing_as_one(), other_splits=others)


def read(source: Source) -> Reading:
    flaws, found = small_files.Flaws(), header.Header()
    with flaws.noting(""):
        found = header.read(source)
    record = GgufRecord(FORMAT.title, LOADER, tuple(flaws), found.splits, found.unchecked)
    return Reading(Facts(Format.OTHER, source.size, record, tensors=found.tensors))
