"""Chooses the reader by a file's content, and looks inside wrappers."""

import functools
import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from ckptdoctor.formats import (
    census,
    early_tar,
    extras,
    impostors,
    joblib,
    legacy,
    nested,
    safetensors,
    torch_zip,
    wrappers,
    zip_archive,
    zip_gaps,
)
from ckptdoctor.formats.extras import Extras
from ckptdoctor.formats.graph import Graph, Reading
from ckptdoctor.formats.zip_archive import BadZip, Member
from ckptdoctor.model import limits, wording
from ckptdoctor.model.call import DISTRIBUTED_LOAD, JOBLIB_LOAD, PANDAS_COMPRESSIONS, PANDAS_LOAD
from ckptdoctor.model.errors import LimitExceeded
from ckptdoctor.model.facts import Damage, Facts, Format, Harm, ImpostorRecord, OtherRecord, Wrapper
from ckptdoctor.model.file_records import PickleRecord
from ckptdoctor.model.source import Source
from ckptdoctor.pickles.machine import parse
from ckptdoctor.pickles.window import Broken

HEAD = 512
BINARY_PICKLE = re.compile(rb"\x80[\x02-\x05]")
TEXT_PICKLE = re.compile(
    rb"\([dl](p\d|\.)|[\]}][q(]|c[\w.]+\r?\n[\w.]+\r?\n|\(c[\w.]+\r?\n|\(i[\w.]+\r?\n|L119547037146"
)
NPY_MAGIC = b"\x93NUMPY"
NPZ = re.compile(rb"PK\x03\x04.{22}(..)..", re.DOTALL)  # with the length of the first name
LIBRARIES = ("sklearn", "pandas", "dill", "cloudpickle", "types")
SHARD = OtherRecord(
    "several archives end to end, as in a shard of a distributed checkpoint", DISTRIBUTED_LOAD
)
FIRST_MEMBERS = (
    *(b"/data.pkl", b"/version", b"/data/0", b"/constants"),
    *(b"\\data.pkl", b"\\version", b"\\data\\0", b"/byteorder"),
    *(b"/data/weights/", b"serialized_exported_program", b".npy"),
)
LEAST_ZERO_TAIL = 16
MOST_CANDIDATES = 64  # members of a bundle that are looked into


def looks_like_checkpoint(head: bytes) -> bool:
    """Whether the first HEAD bytes of a file are worth a reading, whatever its name."""
    if head.startswith(zip_archive.LOCAL_MAGIC):
        return any(mark in head for mark in FIRST_MEMBERS)
    is_array = head.startswith(NPY_MAGIC)
    return is_array or bool(BINARY_PICKLE.match(head)) or safetensors.matches(head)


def _damaged(reading: Reading, damage: Damage | None) -> Reading:
    if damage is None or any(found.harm is damage.harm for found in reading.facts.damage):
        return reading
    return replace(reading, facts=replace(reading.facts, damage=(damage, *reading.facts.damage)))


def _beside(reading: Reading, listing: Extras) -> Reading:
    return replace(reading, beside=(listing, *reading.beside))


def _wrapped(reading: Reading, wrapper: Wrapper) -> Reading:
    facts = replace(reading.facts, wrappers=(wrapper, *reading.facts.wrappers))
    if facts.pickle and facts.format is Format.PICKLE and facts.record is None:
        is_frame = "pandas object alone" in dict(facts.pickle.forms)
        if is_frame and wrapper.kind in PANDAS_COMPRESSIONS.values():
            facts = replace(facts, record=PickleRecord(PANDAS_LOAD))
        elif wrapper.kind == "zlib":
            facts = replace(facts, record=PickleRecord(JOBLIB_LOAD))
    return replace(reading, facts=facts)


def _with_libraries(reading: Reading) -> Reading:
    names = reading.graph.pickle.names if reading.graph else ()
    if not any(name.package in LIBRARIES or "cloudpickle" in name.module for name in names):
        return reading
    from ckptdoctor.formats import library_values

    return library_values.include(reading)


def _part_reader(depth: int) -> Callable[[Source], Facts]:
    return lambda part: _read(part, depth + 1).facts


def _numpy(source: Source, head: bytes, depth: int) -> Reading | None:
    """A .npz is known by the name of its first member, so that a cut one is too."""
    first = NPZ.match(head)
    name = head[first.end() :][: int.from_bytes(first[1], "little")] if first else b""
    is_empty_zip = head.startswith(zip_archive.END_MAGIC) and source.size == zip_archive.END.size
    is_archive = name.endswith(b".npy") or is_empty_zip
    if not (is_archive or (head and NPY_MAGIC.startswith(head[: len(NPY_MAGIC)]))):
        return None
    from ckptdoctor.formats import npy

    return (npy.read_archive if is_archive else npy.read)(source, _part_reader(depth))


def _bundle(kind: str, members: Mapping[str, Member], size: int, depth: int) -> Reading:
    """A zip or tar that somebody put a checkpoint in."""
    if (root := torch_zip.root_of(list(members))) is not None and root + "data.pkl" in members:
        return _wrapped(
            torch_zip.read_members(members, root, size), Wrapper(kind, root, is_alone=False)
        )
    files = [name for name in members if not name.endswith("/")]
    names = [name for name in files if not posixpath.basename(name).startswith(".")]
    if 1 < len(names) <= MOST_CANDIDATES:
        names = [
            n for n in names if looks_like_checkpoint(members[n].open().read(0, HEAD))
        ] or names
    if len(names) != 1:
        detail = f"a {kind} archive of {wording.some(names) or 'nothing'}"
        return Reading(Facts(Format.NONE, size, ImpostorRecord("bundle", detail)))
    member = members[names[0]]
    inner = _read(member.open(), depth + 1)
    checksums = inner.bad_checksums or functools.partial(
        torch_zip.bad_checksums, {names[0]: member}
    )
    others = [extras.of_member(name, members[name]) for name in files if name != names[0]]
    has_others = any(not other.is_minor for other in others)
    wrapper = Wrapper(kind, names[0], has_others, is_alone=len(members) == 1)
    return _beside(_wrapped(replace(inner, bad_checksums=checksums), wrapper), lambda: others)


def _program_root(names: list[str]) -> str | None:
    """The folder of an exported program's members, with its slash; None if it is no such."""
    if "serialized_exported_program.json" in names:
        return ""
    root = "".join(names[0].partition("/")[:2]) if names else ""
    return root if root + "archive_format" in names else None


def _ends_with_another_zip(source: Source) -> bool:
    """The offsets of a zip count from its own start, which is then not the file's."""
    locator = source.size - zip_archive.END.size - zip_archive.LOCATOR64.size
    if not (data := source.read(locator, zip_archive.LOCATOR64.size)).startswith(
        zip_archive.LOCATOR64_MAGIC
    ):
        return False
    start = locator - zip_archive.END64.size - zip_archive.LOCATOR64.unpack(data)[2]
    return start > 0 and source.read(start, 4) == zip_archive.LOCAL_MAGIC


def _zip(source: Source, depth: int) -> Reading:
    try:
        try:
            entries, end = zip_archive.directory(source)
        except BadZip as error:
            if _ends_with_another_zip(source):
                return Reading(Facts(Format.OTHER, source.size, SHARD))
            return torch_zip.read_remains(source, str(error))
        if reason := next(filter(None, map(zip_archive.why_sealed, entries)), None):
            record = ImpostorRecord("bundle", f"a zip archive that is {reason}")
            return Reading(Facts(Format.NONE, source.size, record))
        names = [entry.name for entry in entries]
        root, program = torch_zip.root_of(names), _program_root(names)
        if root is None or program is not None:
            members = {entry.name: zip_archive.member(source, entry) for entry in entries}
            if program is None:
                gaps = functools.partial(zip_gaps.unclaimed, source, entries)
                return _beside(_bundle("zip", members, source.size, depth), gaps)
            from ckptdoctor.formats import exported

            return exported.read(members, program, source.size, _part_reader(depth))
        reading = torch_zip.read(source, entries, root)
        return replace(
            reading, facts=replace(reading.facts, trailing_bytes=max(0, source.size - end))
        )
    except BadZip as error:
        return Reading(
            Facts(Format.ZIP, source.size, damage=(Damage(Harm.CORRUPT, str(error), error.member),))
        )


def _tar(source: Source, depth: int) -> Reading:
    sources, damage, others = wrappers.untar(source)
    early_members = sum(name in sources for name in ("sys_info", *early_tar.MEMBERS))
    if early_members > 1 or list(sources) == ["sys_info"]:
        cut = Reading(Facts(Format.TAR, source.size))
        reading = cut if damage else early_tar.read(sources, source.size)
    else:
        members = {
            name: Member(part.size, functools.partial(part.slice, 0))
            for name, part in sources.items()
        }
        reading = _bundle("tar", members, source.size, depth)
    return _beside(_damaged(reading, damage), lambda: others)


def _pickles(source: Source, head: bytes) -> Reading:
    plausible = BINARY_PICKLE.match(head) or TEXT_PICKLE.match(head) or head == b"\x80"
    try:
        first = parse(source)
    except Broken as error:
        if not plausible:
            return Reading(impostors.unrecognised(source, head))
        damaged = Facts(Format.PICKLE, source.size, damage=(census.broken(error),))
        is_joblib = joblib.is_named_in(source.slice(0, error.offset))
        return (is_joblib and joblib.read(source)) or Reading(damaged)
    if any(map(joblib.is_wrapper, first.names)) and (reading := joblib.read(source)):
        return reading
    if type(first.root) is int and first.root == legacy.MAGIC:
        return legacy.read(source, first)
    if not plausible and first.size < source.size:
        return Reading(impostors.unrecognised(source, head))
    graph = Graph(first)
    graph.resolve_storages()
    facts = Facts(Format.PICKLE, source.size, trailing_bytes=source.size - first.size)
    rest = extras.after_value(source, first.size)
    return Reading(census.describe(facts, graph), graph, extras=rest)


def _by_magic(source: Source, depth: int) -> Reading:
    head = source.read(0, HEAD)
    if reading := _numpy(source, head, depth):
        return reading
    if head and zip_archive.LOCAL_MAGIC.startswith(head[:4]):
        return _zip(source, depth)
    if safetensors.matches(head):
        return safetensors.read(source)
    if kind := wrappers.compression_of(head):
        content, damage, rest = wrappers.decompress(source, kind)
        if content.size or kind not in ("zlib", "lzma"):  # their first bytes prove little
            inner = _damaged(_read(content, depth + 1), damage)
            return _beside(_wrapped(inner, Wrapper(kind)), rest)
    if wrappers.is_tar(head) and not BINARY_PICKLE.match(head):
        return _tar(source, depth)
    if facts := impostors.recognise(source, head):
        return Reading(facts)
    return _pickles(source, head)


def _read(source: Source, depth: int) -> Reading:
    """Where the file is damaged, tries the two causes that would explain it better."""
    limits.WRAPPERS.check(depth)
    reading = _with_libraries(nested.include(_by_magic(source, depth)))
    if depth and reading.unwrapped is None:
        reading = replace(reading, unwrapped=source)
    facts = reading.facts
    harms = {damage.harm for damage in facts.damage}
    if not harms & {Harm.CORRUPT, Harm.TRUNCATED} or facts.wrappers or not source.seeks_cheaply:
        return reading
    if restored := wrappers.without_carriage_returns(source):
        inner = _with_libraries(nested.include(_by_magic(restored, depth)))
        if inner.graph and not inner.facts.damage and not inner.facts.trailing_bytes:
            return _wrapped(replace(inner, unwrapped=restored), Wrapper("crlf"))
        if Harm.CORRUPT in harms and source.size - restored.size > 2:
            what = (
                "every line feed has a carriage return before it, as after a transfer in text mode"
            )
            return _damaged(Reading(replace(facts, damage=())), Damage(Harm.LINE_ENDS, what))
    if (end := impostors.zeros_start(source)) <= source.size - LEAST_ZERO_TAIL and end:
        inner = _by_magic(source.slice(0, end), depth) if Harm.CORRUPT in harms else reading
        if inner.facts.damage and (cut := inner.facts.damage[0]).harm is Harm.TRUNCATED:
            cut = replace(cut, what=f"{cut.what}; from byte {end:,} on it holds only zeros")
            return replace(inner, facts=replace(inner.facts, size=source.size, damage=(cut,)))
    return reading


def _within_limits(read: Callable[[], Reading], size: int) -> Reading:
    try:
        reading = read()
    except LimitExceeded as error:
        return Reading(Facts(Format.NONE, size, damage=(Damage(Harm.LIMIT, str(error)),)))
    except BadZip as error:
        return Reading(
            Facts(Format.ZIP, size, damage=(Damage(Harm.CORRUPT, str(error), error.member),))
        )
    return replace(reading, facts=replace(reading.facts, size=size))


def read(source: Source) -> Reading:
    reading = _within_limits(lambda: _read(source, 0), source.size)
    if source.seeks_cheaply or not reading.facts.devices:
        return reading
    return replace(reading, facts=replace(reading.facts, is_sampled=True))


def read_unpacked(members: Mapping[str, Member]) -> Reading:
    """The members of a torch archive that lie in a folder, by their paths in it."""
    size = sum(member.size for member in members.values())
    reading = _within_limits(
        lambda: nested.include(torch_zip.read_members(members, "", size)), size
    )
    return _wrapped(reading, Wrapper("folder"))
