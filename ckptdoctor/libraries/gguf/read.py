"""Reads a GGUF file, and looks for the other splits of its model."""

import functools
import os
import re
from dataclasses import dataclass, replace

from ckptdoctor.formats import small_files
from ckptdoctor.formats.graph import Contents, Reading, stored_tensor
from ckptdoctor.libraries.gguf import FORMAT, LOADER, header
from ckptdoctor.model import dtypes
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
    has_unread_values = True  # unless its reading lists them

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


def _contents(source: Source, found: header.Header, path: str | None) -> Contents:
    for info in found.infos:
        plain = dtypes.BY_SAFETENSORS.get(info.type_name)  # both formats spell these alike
        tensor = stored_tensor(
            plain.name if plain else info.type_name,
            info.lengths[::-1],
            info.size,
            functools.partial(source.slice, found.data_start + info.offset, info.size),
            big_endian=found.is_big_endian,
        )
        yield info.name.decode(errors="replace"), tensor


def read(source: Source) -> Reading:
    flaws, found = small_files.Flaws(), header.Header()
    with flaws.noting(""):
        found = header.read(source)
    record = GgufRecord(FORMAT.title, LOADER, tuple(flaws), found.splits, found.unchecked)
    facts = Facts(Format.OTHER, source.size, record, tensors=found.tensors)
    is_listed = not flaws and not found.unchecked
    return Reading(
        facts, contents=functools.partial(_contents, source, found) if is_listed else None
    )
