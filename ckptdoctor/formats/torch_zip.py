"""The archive that `torch.save` writes from 1.6 on, as a zip or unpacked into a folder."""

import functools
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ckptdoctor.formats import census, stamp, torchscript, zip_archive
from ckptdoctor.formats.graph import Graph, Reading
from ckptdoctor.formats.zip_archive import BadZip, Entry, Member
from ckptdoctor.model import wording
from ckptdoctor.model.facts import Damage, Facts, Format, Harm, OtherRecord, ZipRecord
from ckptdoctor.model.source import Source
from ckptdoctor.pickles.machine import parse
from ckptdoctor.pickles.window import Broken

MAIN_MEMBERS = ("data.pkl", "model.json")
VERSION_MEMBERS = (".data/version", "version")
BOOKKEEPING = (".format_version", ".storage_alignment", "byteorder", ".data/serialization_id")
# Archives of other kinds, by a member that only they have.
OTHER_KINDS = {
    ".data/extern_modules": OtherRecord("torch.package archive", "torch.package.PackageImporter"),
    "archive_format": OtherRecord("exported program (.pt2)", "torch.export.load"),
    "serialized_exported_program.json": OtherRecord("exported program (.pt2)", "torch.export.load"),
}


def root_of(names: list[str]) -> str | None:
    """The folder that holds a torch archive's members, with its slash; None if it is no such."""
    for marks in (MAIN_MEMBERS, (*OTHER_KINDS, *VERSION_MEMBERS, *BOOKKEEPING)):
        for mark in marks:
            found = [n for n in names if n.endswith(mark) and n[: -len(mark)][-1:] in ("", "/")]
            roots = sorted((name[: -len(mark)] for name in found), key=len)
            roots = [root for root in roots if not root.startswith("__MACOSX")]
            if roots:
                return roots[0]
    return None


def _text(members: Mapping[str, Member], name: str) -> str:
    return members[name].open().read(0, 32).decode("ascii", "replace").strip()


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
            yield Damage(Harm.CORRUPT, what, f"{folder}/{key}")
        else:
            storage.content, storage.crc, storage.big_endian = member.open, member.crc, big_endian
    if missing:
        what = f"the archive lacks {wording.some(missing)}"
        yield census.with_losses(Damage(Harm.MEMBER_MISSING, what, missing[0]), graph)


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


def read_members(everything: Mapping[str, Member], root: str, size: int) -> Reading:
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
        harm = Harm.SAVE_DIED if died else Harm.MEMBER_MISSING
        return Reading(replace(facts, damage=(Damage(harm, "the archive has no data.pkl"),)))

    is_script = "constants.pkl" in members or any(name.startswith("code/") for name in members)
    graphs: list[Graph] = []
    damage: list[Damage] = []
    for name in ("data", "constants")[: 1 + ("constants.pkl" in members)]:
        try:
            graphs.append(Graph(parse(members[f"{name}.pkl"].open())))
        except Broken as error:
            facts = replace(facts, damage=(census.broken(error, member=f"{name}.pkl"),))
            return Reading(facts, bad_checksums=checksums)
        graphs[-1].resolve_storages()
        folder = name if is_script else record.storage_folder or name
        damage += attach(graphs[-1], members, folder, record.big_endian)
    facts = census.describe(replace(facts, damage=tuple(damage)), graphs[0])
    if not is_script:
        return Reading(facts, graphs[0], checksums, members=members)
    facts, weights = torchscript.describe(facts, record, members, graphs[1:])
    return Reading(facts, graphs[0], checksums, weights, members)


def read(source: Source, entries: list[Entry], root: str) -> Reading:
    members = {entry.name: zip_archive.member(source, entry) for entry in entries}
    if source.seeks_cheaply:  # a hole in the file shows as a member without its header
        zip_archive.check_headers(source, entries)
    reading = read_members(members, root, source.size)
    versions = dict(stamp.of_archive(source)) | dict(reading.facts.versions)
    return replace(reading, facts=replace(reading.facts, versions=tuple(versions.items())))


def read_remains(source: Source, problem: str) -> Reading:
    """An archive whose directory is lost or wrong."""
    members: dict[str, Member] = {}
    sizes: dict[str, int] = {}
    for entry in zip_archive.survivors(source, lambda name: sizes.get(name.rpartition("/")[2])):
        members[entry.name] = zip_archive.member(source, entry)
        if entry.name.endswith("/data.pkl") and len(members) == 1:
            try:
                graph = Graph(parse(members[entry.name].open()))
            except Broken:
                continue
            graph.resolve_storages()
            sizes.update((key, storage.size) for key, storage in graph.storages.items())

    cut = Damage(Harm.TRUNCATED, f"{problem}, and no whole data.pkl comes before the cut")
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
        cut = Damage(Harm.TRUNCATED, what, missing_bytes=missing if missing > 0 else None)
        cut = census.with_losses(cut, graph)
    else:
        whole = reading.facts.format is Format.ZIP and not reading.facts.damage
        cut = Damage(
            Harm.TRUNCATED, f"{problem}; its pickle and storages are whole", repairable=whole
        )
    others = (damage for damage in reading.facts.damage if damage.harm is not Harm.MEMBER_MISSING)
    return replace(reading, facts=replace(reading.facts, damage=(cut, *others)))
