"""What `torch.export.save` writes: a zip with a graph in JSON, and weights.

The flat layout has `version` and `serialized_*` members. The later ones have a folder with
`archive_format`, `models/` and `data/`, whose weights are files of `torch.save` or raw bytes.
"""

import functools
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ckptdoctor.formats import torch_zip, zip_archive
from ckptdoctor.formats.graph import Contents, Reading, Tensor, stored_tensor
from ckptdoctor.formats.registry import FileFormat, ReadPart
from ckptdoctor.formats.zip_archive import Directory, Member
from ckptdoctor.model import dtypes, limits
from ckptdoctor.model.call import EXPORT_LOAD, Loader
from ckptdoctor.model.facts import Damage, DamageKind, Facts, Format, Part, Record, TensorSummary
from ckptdoctor.model.source import Source

FLAT_PROGRAM, PROGRAM = "serialized_exported_program.json", "models/model.json"
FIRST_MEMBERS = (b"/data/weights/", b"serialized_exported_program")
FLAT, PICKLED, RAW = "flat", "pickled weights", "raw weights"
OPERATOR = re.compile(r'"target": ?"torch\.ops\.(\w+)\.(\w+)')
# Source: `ScalarType` in torch/_export/serde/schema.py.
SCALAR_TYPES = {
    1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32",
    8: "float64", 9: "complex32", 10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16",
    28: "uint16", 29: "float8_e4m3fn", 30: "float8_e5m2", 31: "float8_e4m3fnuz",
    32: "float8_e5m2fnuz", 33: "float8_e8m0fnu", 34: "uint32", 35: "uint64",
}  # fmt: skip


@dataclass(frozen=True)
class ExportRecord(Record):
    layout: str | None = None  # flat, pickled weights or raw weights; None: it can't be told
    schema: tuple[int, ...] = ()
    archive_version: str = "0"
    operators: frozenset[tuple[str, str]] = frozenset()  # namespace and name
    devices: frozenset[str] = frozenset()  # of raw weights
    unchecked: str | None = None  # what it holds that is not read here

    def native_loader(self) -> str:
        return EXPORT_LOAD

    def is_partly_unread(self) -> bool:
        return self.unchecked is not None


class _Archive:
    def __init__(self, members: Mapping[str, Member], read: ReadPart) -> None:
        self.members, self.read = members, read
        self.current = ""  # the member that is being read
        self.damage: list[Damage] = []
        self.parts: dict[Facts, str] = {}
        self.kinds: Counter[str] = Counter()
        self.size = 0
        self.devices: set[str] = set()
        self.unchecked: str | None = None
        self.weights: list[tuple[str, Tensor | Member]] = []

    def contents(self, path: str | None) -> Contents:
        for key, weight in self.weights:
            yield key, weight if isinstance(weight, Tensor) else weight.open()

    def member(self, name: str) -> Member | None:
        self.current = name
        if name not in self.members:
            self.damage.append(Damage(DamageKind.MEMBER_MISSING, f"the archive lacks {name}", name))
        return self.members.get(name)

    def text(self, name: str) -> str:
        if (member := self.member(name)) is None:
            raise LookupError(name)
        limits.DESCRIPTION.check(member.size)
        return member.open().read().decode("utf-8")

    def saved(self, name: str, holds_weights: bool = True, key: str = "") -> None:
        """A member that `torch.save` wrote. An empty one stands for no values."""
        if (member := self.member(name)) and member.size:
            facts = self.read(member.open())
            self.parts.setdefault(facts, name)
            self.damage += [replace(d, member=name, whole=(), lost=()) for d in facts.damage[:1]]
            if holds_weights:
                self.kinds.update(dict(facts.tensors.dtypes))
                self.size += facts.tensors.bytes
                self.weights.append((key, member))

    def raw(self, key: str, name: str, meta: Any) -> None:
        sizes, strides = (tuple(int(n["as_int"]) for n in meta[k]) for k in ("sizes", "strides"))
        dtype = dtypes.named(SCALAR_TYPES.get(meta["dtype"], "unknown"))
        kind, index = meta["device"]["type"], meta["device"].get("index")
        tensor = Tensor(dtype.name, sizes, "", start=int(meta["storage_offset"]["as_int"]))
        needed = tensor._replace(strides=strides).extent * dtype.size
        self.devices.add(str(kind) if index is None else f"{kind}:{index}")
        self.kinds[dtype.name] += 1
        if dtype.name == "unknown":
            self.unchecked = "a weight of an unknown dtype"
        if member := self.member(name):
            self.size += member.size
            stored = stored_tensor(dtype.name, sizes, member.size, member.open)
            self.weights.append((key, stored._replace(start=tensor.start, strides=strides)))
            if 0 < member.size < needed:  # an empty one stands for a fake tensor
                what = f"it holds {member.size:,} bytes, and its tensor needs {needed:,}"
                self.damage.append(Damage(DamageKind.CORRUPT, what, name))

    def payloads(self, kind: str) -> None:
        if f"data/{kind}/model.pt" in self.members:
            self.saved(f"data/{kind}/model.pt")
            return
        config = json.loads(self.text(f"data/{kind}/model_{kind}_config.json"))["config"]
        for key, entry in config.items():
            name = f"data/{kind}/{entry['path_name']}"
            if "_obj_" in entry["path_name"]:
                self.unchecked = "a custom object"
            elif entry["use_pickle"]:
                self.saved(name, key=key)
            else:
                self.raw(key, name, entry["tensor_meta"])

    def flat_members(self, schema: tuple[int, ...]) -> Iterator[str]:
        for kind in ("state_dict", "constants", "example_inputs"):
            names = [f"serialized_{kind}{suffix}" for suffix in (".pt", ".json")]
            present = [name for name in names if name in self.members]
            # The earliest schemas, which are one number, have a state_dict alone.
            is_needed = kind == "state_dict" or (kind == "constants" and len(schema) > 1)
            yield from present[:1] or names[:is_needed]

    def describe(self) -> tuple[ExportRecord, str | None]:
        """The record, and the torch that saved it if the file says."""
        is_flat = FLAT_PROGRAM in self.members
        if not is_flat and any(name.startswith("data/aotinductor/") for name in self.members):
            return ExportRecord(unchecked="code that AOTInductor compiled"), None
        text = self.text(FLAT_PROGRAM if is_flat else PROGRAM)
        program = json.loads(text)
        saved_by = program.get("torch_version")
        if is_flat:
            schema = tuple(map(int, self.text("version").split(".")))
            record = ExportRecord(FLAT, schema)
            for name in self.flat_members(schema):
                self.saved(name, "example" not in name)
        else:
            schema = tuple(int(program["schema_version"][key]) for key in ("major", "minor"))
            layout = PICKLED if "data/weights/model.pt" in self.members else RAW
            record = ExportRecord(layout, schema, self.text("archive_version"))
            self.saved("data/sample_inputs/model.pt", False)
            self.payloads("weights")
            self.payloads("constants")
        record = replace(
            record,
            operators=frozenset(OPERATOR.findall(text)),
            devices=frozenset(self.devices),
            unchecked=self.unchecked,
        )
        return record, saved_by if isinstance(saved_by, str) and saved_by[:1].isdigit() else None


def _program_root(names: list[str]) -> str | None:
    """The folder of an exported program's members, with its slash; None if it is no such."""
    if "serialized_exported_program.json" in names:
        return ""
    root = "".join(names[0].partition("/")[:2]) if names else ""
    return root if root + "archive_format" in names else None


def _read(source: Source, directory: Directory, read_part: ReadPart) -> Reading | None:
    entries, _ = directory
    if (root := _program_root([entry.name for entry in entries])) is None:
        return None
    inside = (entry for entry in entries if entry.name.startswith(root))
    members = {entry.name[len(root) :]: zip_archive.member(source, entry) for entry in inside}
    archive, record, saved_by = _Archive(members, read_part), ExportRecord(), None
    try:
        record, saved_by = archive.describe()
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        if archive.current in members:
            archive.damage.append(
                Damage(DamageKind.CORRUPT, "a description is wrong", archive.current)
            )
    parts = tuple(Part(name, part) for part, name in archive.parts.items())
    facts = Facts(
        Format.EXPORT,
        source.size,
        record,
        parts=parts if record.layout else (),
        damage=tuple(archive.damage[:1]),
        versions=(("torch", saved_by),) if saved_by else (),
        tensors=TensorSummary(archive.kinds.total(), archive.size, (*archive.kinds.most_common(),)),
    )
    checksums = functools.partial(torch_zip.bad_checksums, members)
    contents = None if record.unchecked else archive.contents
    return Reading(facts, bad_checksums=checksums, contents=contents)


LOAD = Loader(EXPORT_LOAD)
FORMAT = FileFormat(
    Format.EXPORT,
    "pt2",
    (EXPORT_LOAD,),
    is_announced_by=lambda head: zip_archive.starts_with_member(head, FIRST_MEMBERS),
    read_zip=_read,
)
