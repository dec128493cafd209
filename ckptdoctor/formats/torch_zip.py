"""The archive that `torch.save` writes from 1.6 on, as a zip or unpacked into a folder."""

import functools
import re
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ckptdoctor.formats import (
    census,
    elements,
    extras,
    stamp,
    torchscript,
    zip_archive,
    zip_gaps,
    zip_writer,
)
from ckptdoctor.formats.extras import Extra
from ckptdoctor.formats.graph import Graph, Reading, Storage, unread
from ckptdoctor.formats.registry import FileFormat, ReadPart, Writer
from ckptdoctor.formats.zip_archive import BadZip, Directory, Member, ZipEntry
from ckptdoctor.model.assembly import Lazy
from ckptdoctor.model.call import TORCH_LOAD, Loader
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.facts import Damage, DamageKind, Facts, Format, OtherRecord, ZipRecord
from ckptdoctor.model.fixes import Container
from ckptdoctor.model.source import Memory, Source
from ckptdoctor.pickles.machine import parse
from ckptdoctor.pickles.window import BrokenPickle
from ckptdoctor.runtime import wording

VERSION_MEMBERS = (".data/version", "version")
BOOKKEEPING = (".format_version", ".storage_alignment", "byteorder", ".data/serialization_id")
# What torch.save and torch.jit.save write, and the entries for folders that a zip tool adds.
OWN_MEMBER = re.compile(
    r"(data|tensors|constants)/\d*|(code|debug|extra|libs|\.data)/.*|(.*/)?"
    r"|version|byteorder|\.format_version|\.storage_alignment|model\.json|bytecode/\d*"
    r"|(constants|attributes|traced_inputs|bytecode|callstack_debug_map)\.pkl"
)
# The parts of a TorchScript model, which are no extras to its weights.
SCRIPT_MEMBER = re.compile(
    r"(code|constants|traced_inputs|bytecode|debug|libs|tensors)/.*|model\.json"
    r"|(constants|attributes|traced_inputs|bytecode|callstack_debug_map|mobile_debug_handles)\.pkl"
)
# Archives of other kinds, by a member that only they have.
OTHER_KINDS = {
    ".data/extern_modules": OtherRecord("torch.package archive", "torch.package.PackageImporter"),
    "archive_format": OtherRecord("exported program (.pt2)", "torch.export.load"),
    "serialized_exported_program.json": OtherRecord("exported program (.pt2)", "torch.export.load"),
}


def _roots(names: list[str], mark: str) -> list[str]:
    """The folders that hold a member, the outermost first."""
    found = [n for n in names if n.endswith(mark) and n[: -len(mark)][-1:] in ("", "/")]
    roots = sorted((name[: -len(mark)] for name in found), key=len)
    return [root for root in roots if not root.startswith("__MACOSX")]


def _has_only_torch_members(names: list[str], root: str) -> bool:
    """Zips of other libraries have a `version` or a `model.json` too, among other members."""
    inside = (name[len(root) :] for name in names if name.startswith(root))
    return all(OWN_MEMBER.fullmatch(name) or extras.is_litter(name) for name in inside)


def root_of(names: list[str]) -> str | None:
    """The folder that holds a torch archive's members, with its slash; None if it is no such."""
    for mark in ("data.pkl", *OTHER_KINDS):
        if roots := _roots(names, mark):
            return roots[0]
    for mark in ("model.json", *VERSION_MEMBERS, *BOOKKEEPING):
        for root in _roots(names, mark)[:1]:
            is_script = mark != "model.json" or f"{root}version" in names
            if is_script and _has_only_torch_members(names, root):
                return root
    return None


def _text(members: Mapping[str, Member], name: str) -> str:
    return members[name].open().read(0, 32).decode("ascii", "replace").strip()


def _is_read(name: str) -> bool:
    return name == "data.pkl" or bool(OWN_MEMBER.fullmatch(name))


def _record(members: Mapping[str, Member], names: list[str], root: str) -> ZipRecord:
    holder = next((name for name in VERSION_MEMBERS if name in members), None)
    version = _text(members, holder) if holder else ""
    if holder and not (version.isdecimal() and version.isascii()):
        raise BadZip("its version is not a number", root + holder)
    misplaced = None
    if root.count("/") != 1:
        misplaced = f"its members lie under {root}" if root else "its members lie in no folder"
    elif not names[0].startswith(root):
        misplaced = f"its first member, {names[0]}, lies outside {root}"
    elif quirk := next((m.quirk for n, m in members.items() if m.quirk and _is_read(n)), None):
        misplaced = f"its members {quirk}"
    folders = (f for f in ("data", "tensors") if any(n.startswith(f + "/") for n in members))
    return ZipRecord(
        version=int(version) if holder else None,
        version_member=holder,
        storage_folder=next(folders, None),
        big_endian="byteorder" in members and _text(members, "byteorder") == "big",
        deflated=any(member.deflated for member in members.values()),
        misplaced=misplaced,
        stray=next((name for name in names if not name.startswith(root)), None),
        records=tuple((name, "yes") for name in BOOKKEEPING if name in members),
        root=root,
    )


def attach(
    graph: Graph, members: Mapping[str, Member], folder: str, big_endian: bool
) -> Iterator[Damage]:
    """Gives each storage its bytes."""
    missing = []
    for key, storage in graph.storages.items():
        member = members.get(f"{folder}/{key}")
        if member is None:
            missing.append(f"{folder}/{key}")
        elif member.size != storage.size:
            what = f"it holds {member.size:,} bytes, and the pickle declares {storage.size:,}"
            yield Damage(DamageKind.CORRUPT, what, f"{folder}/{key}")
        else:
            storage.content, storage.crc, storage.big_endian = member.open, member.crc, big_endian
    if missing:
        what = f"the archive lacks {wording.some(missing)}"
        yield census.with_losses(Damage(DamageKind.MEMBER_MISSING, what, missing[0]), graph)


def bad_checksums(members: Mapping[str, Member]) -> Iterator[str]:
    for name, member in members.items():
        if member.crc is not None:
            try:
                crc = functools.reduce(
                    lambda c, data: zlib.crc32(data, c), member.open().chunks(), 0
                )
            except BadZip:
                crc = -1
            if crc != member.crc:
                yield name


def _extras(
    everything: Mapping[str, Member], root: str, graph: Graph | None, is_script: bool
) -> Iterator[Extra]:
    """The members that are neither the value, nor its storages, nor the container's records."""
    storages = graph.storages if graph else {}
    for full_name, member in everything.items():
        name = full_name.removeprefix(root)
        if not full_name.startswith(root):
            is_own = False
        elif is_script and SCRIPT_MEMBER.fullmatch(name):
            is_own = True
        elif name.startswith(("data/", "tensors/")):
            is_own = name.partition("/")[2] in storages
        else:
            is_own = name in ("data.pkl", *VERSION_MEMBERS, *BOOKKEEPING)
        if not is_own and not full_name.endswith("/"):
            yield extras.from_member(name, member)
    if graph:
        pickle = graph.pickle
        yield from extras.from_bytes(
            pickle.source.slice(pickle.size), "after the value in data.pkl"
        )


def read_members(everything: Mapping[str, Member], root: str, size: int) -> Reading:
    reading = _read_members(everything, root, size)
    is_script = reading.facts.format is Format.TORCHSCRIPT
    listing = functools.partial(_extras, everything, root, reading.graph, is_script)
    return replace(reading, extras=listing)


def _read_members(everything: Mapping[str, Member], root: str, size: int) -> Reading:
    members = {name[len(root) :]: m for name, m in everything.items() if name.startswith(root)}
    members = {name: member for name, member in members.items() if name and name[-1] != "/"}
    if other := next((kind for mark, kind in OTHER_KINDS.items() if mark in members), None):
        return Reading(Facts(Format.OTHER, size, other))
    record = _record(members, list(everything), root)
    facts = Facts(Format.ZIP, size, record)
    checksums = functools.partial(bad_checksums, members)
    if "model.json" in members and "data.pkl" not in members:
        facts = torchscript.describe_json(facts, record, members)
        return Reading(facts, bad_checksums=checksums, members=members)
    if "data.pkl" not in members:
        died = not any(name.startswith(("data/", "tensors/", "code/")) for name in members)
        harm = DamageKind.SAVE_DIED if died else DamageKind.MEMBER_MISSING
        return unread(facts, harm, "the archive has no data.pkl")

    is_script = "constants.pkl" in members or any(name.startswith("code/") for name in members)
    graphs: list[Graph] = []
    damage: list[Damage] = []
    for name in ("data", "constants")[: 1 + ("constants.pkl" in members)]:
        try:
            graphs.append(Graph(parse(members[f"{name}.pkl"].open())))
        except BrokenPickle as error:
            facts = replace(facts, damage=(census.broken(error, member=f"{name}.pkl"),))
            return Reading(facts, bad_checksums=checksums)
        graphs[-1].resolve_storages()
        folder = name if is_script else record.storage_folder or name
        damage += attach(graphs[-1], members, folder, record.big_endian)
    facts = census.describe(replace(facts, damage=tuple(damage)), graphs[0])
    if not is_script:
        return Reading(facts, graphs[0], checksums, members=members)
    facts, weights = torchscript.describe(facts, record, members, graphs[1:])
    constants = [("constants", graph) for graph in graphs[1:]]
    return Reading(facts, graphs[0], checksums, weights, members, contents=lambda path: constants)


def _with_gaps(reading: Reading, source: Source, entries: list[ZipEntry], is_cut: bool) -> Reading:
    def listing() -> Iterator[Extra]:
        yield from reading.extras() if reading.extras else ()
        yield from zip_gaps.unclaimed(source, entries, is_cut)

    return replace(reading, extras=listing)


def _read(source: Source, directory: Directory, read_part: ReadPart) -> Reading | None:
    entries, end = directory
    if (root := root_of([entry.name for entry in entries])) is None:
        return None
    members = {entry.name: zip_archive.member(source, entry) for entry in entries}
    if source.seeks_cheaply:  # a hole in the file shows as a member without its header
        zip_archive.check_headers(source, entries)
    reading = _with_gaps(read_members(members, root, source.size), source, entries, False)
    versions = dict(stamp.versions_in_comment(source)) | dict(reading.facts.versions)
    trailing = max(0, source.size - end)
    facts = replace(reading.facts, versions=tuple(versions.items()), trailing_bytes=trailing)
    return replace(reading, facts=facts)


def read_remains(source: Source, problem: str) -> Reading:
    """An archive whose directory is lost or wrong."""
    members: dict[str, Member] = {}
    sizes: dict[str, int] = {}
    entries = []
    for entry in zip_archive.survivors(source, lambda name: sizes.get(name.rpartition("/")[2])):
        entries.append(entry)
        members[entry.name] = zip_archive.member(source, entry)
        if entry.name.endswith("/data.pkl") and len(members) == 1:
            try:
                graph = Graph(parse(members[entry.name].open()))
            except BrokenPickle:
                continue
            graph.resolve_storages()
            sizes.update((key, storage.size) for key, storage in graph.storages.items())

    cut = Damage(DamageKind.TRUNCATED, f"{problem}, and no whole data.pkl comes before the cut")
    root = root_of(list(members))
    reading = read_members(members, root, source.size) if root is not None else None
    if reading is None or reading.graph is None:
        return Reading(Facts(Format.ZIP, source.size, damage=(cut,)))
    graph = reading.graph
    lost = [storage for storage in graph.storages.values() if storage.content is None]
    if lost:
        present = sum(entry.size for entry in members.values())
        missing = sum(storage.size for storage in lost) - (source.size - present)
        what = f"{problem}, and so are {len(lost):,} of its {len(graph.storages):,} storages"
        cut = Damage(DamageKind.TRUNCATED, what, missing_bytes=missing if missing > 0 else None)
        cut = census.with_losses(cut, graph)
    else:
        whole = reading.facts.format is Format.ZIP and not reading.facts.damage
        cut = Damage(
            DamageKind.TRUNCATED, f"{problem}; its pickle and storages are whole", repairable=whole
        )
    reading = _with_gaps(reading, source, entries, is_cut=bool(lost))
    others = (
        damage for damage in reading.facts.damage if damage.harm is not DamageKind.MEMBER_MISSING
    )
    return reading.with_facts(damage=(cut, *others))


ROOT = "archive/"
# These promise the exact layout of torch's own writer.
NOT_CARRIED = (".format_version", ".storage_alignment")
# In a zip that `torch.save` or `torch.jit.save` wrote, the first member's name has one of these.
FIRST_MEMBERS = (
    b"/data.pkl", b"/version", b"/data/0", b"/constants", b"/byteorder",
    b"\\data.pkl", b"\\version", b"\\data\\0",
)  # fmt: skip


def write(pickle: Source, storages: Mapping[str, Storage], is_early: bool = False) -> Source:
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


LOAD = Loader(TORCH_LOAD)
FORMAT = FileFormat(
    Format.ZIP,
    "torch zip",
    (TORCH_LOAD,),
    "an archive from torch.save",
    is_announced_by=lambda head: zip_archive.starts_with_member(head, FIRST_MEMBERS),
    read_zip=_read,
    is_general=True,
    writers=(
        Writer(Container.ZIP, "a torch zip", write),
        Writer(
            Container.EARLY_ZIP,
            "a torch zip in the early layout",
            functools.partial(write, is_early=True),
        ),
    ),
)
