"""The containers, put together from a pickle and its storages."""

import json
import struct
from collections.abc import Iterable, Mapping, Sequence

from ckptdoctor.formats import elements, extras, legacy, zip_writer
from ckptdoctor.formats.graph import Storage, Tensor
from ckptdoctor.formats.zip_archive import Member
from ckptdoctor.model import dtypes
from ckptdoctor.model.assembly import Joined, Lazy
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.source import Memory, Source
from ckptdoctor.pickles.emitter import dumps
from ckptdoctor.pickles.nodes import Dict, List

ROOT = "archive/"
# These promise the exact layout of torch's own writer.
NOT_CARRIED = (".format_version", ".storage_alignment")
_SYSTEM = Dict([
    "protocol_version", legacy.VERSION, "little_endian", True,
    "type_sizes", Dict(["short", 2, "int", 4, "long", 4]),
])  # fmt: skip


def legacy_file(pickle: Source, storages: Mapping[str, Storage]) -> Source:
    parts: list[Source | bytes] = [dumps(legacy.MAGIC), dumps(legacy.VERSION), dumps(_SYSTEM)]
    parts += [pickle, dumps(List(list(storages)))]
    for storage in storages.values():
        parts += [struct.pack("<q", storage.count), elements.content_of(storage)]
    return Joined(parts)


def zip_file(pickle: Source, storages: Mapping[str, Storage], is_early: bool = False) -> Source:
    folder, version = ("tensors", b"2\n") if is_early else ("data", b"3\n")
    members: list[tuple[str, Source, int | None]] = [("data.pkl", pickle, None)]
    members.append(("byteorder", Memory(b"little"), None))
    for key, storage in storages.items():
        crc = None if storage.big_endian else storage.crc
        members.append((f"{folder}/{key}", elements.content_of(storage), crc))
    members.append(("version", Memory(version), None))
    return zip_writer.archive((ROOT + name, content, crc) for name, content, crc in members)


def repacked(members: Mapping[str, Member]) -> Source:
    """The same members in one folder, with a directory, and with a version if that was lost."""
    kept = {n: m for n, m in members.items() if n not in NOT_CARRIED and not extras.is_litter(n)}
    if "version" not in kept and ".data/version" not in kept:
        if "constants.pkl" in kept or "model.json" in kept:
            raise Refusal("the TorchScript's version is lost, and its operators depend on it")
        version = b"2\n" if any(name.startswith("tensors/") for name in kept) else b"3\n"
        kept["version"] = Member(len(version), lambda: Memory(version))
    names = sorted(kept, key=lambda name: name != "data.pkl")
    return zip_writer.archive(
        (ROOT + n, Lazy(kept[n].size, kept[n].open), kept[n].crc) for n in names
    )


def safetensors_file(
    tensors: Sequence[tuple[str, Tensor]], metadata: Iterable[tuple[str, str]]
) -> Source:
    """The widest elements go first, so that every tensor is aligned."""
    header: dict[str, object] = {"__metadata__": {"format": "pt", **dict(metadata)}}
    parts, position = [], 0
    for key, tensor in sorted(tensors, key=lambda entry: -dtypes.named(entry[1].dtype).size):
        spelled = dtypes.named(tensor.dtype).safetensors
        if spelled is None or key in header:
            raise Refusal(f"safetensors can't hold {key}, a tensor of {tensor.dtype}")
        parts.append(elements.in_order(tensor))
        offsets = [position, position := position + parts[-1].size]
        header[key] = {"dtype": spelled, "shape": tensor.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return Joined([struct.pack("<Q", len(text)), text, *parts])
