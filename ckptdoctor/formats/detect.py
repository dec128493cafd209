"""Chooses the reader by a file's content, and looks inside wrappers."""

import functools
import posixpath
from collections.abc import Callable, Mapping
from dataclasses import replace

from ckptdoctor.formats import (
    extras,
    library_values,
    nested,
    not_checkpoints,
    plain_pickle,
    registry,
    torch_zip,
    wrappers,
    zip_archive,
    zip_gaps,
)
from ckptdoctor.formats.extras import Extras
from ckptdoctor.formats.graph import Reading, unread
from ckptdoctor.formats.not_checkpoints import NotCheckpointRecord
from ckptdoctor.formats.registry import ReadPart
from ckptdoctor.formats.zip_archive import BadZip, Member
from ckptdoctor.model import limits
from ckptdoctor.model.call import DISTRIBUTED_LOAD
from ckptdoctor.model.errors import LimitExceeded
from ckptdoctor.model.facts import Damage, DamageKind, Facts, Format, OtherRecord, Wrapper
from ckptdoctor.model.source import Source
from ckptdoctor.pickles.machine import parse
from ckptdoctor.pickles.nodes import Pickle
from ckptdoctor.pickles.window import BrokenPickle
from ckptdoctor.runtime import wording

HEAD = 512
SHARD = OtherRecord(
    "several archives end to end, as in a shard of a distributed checkpoint", DISTRIBUTED_LOAD
)
LEAST_ZERO_TAIL = 16
MOST_CANDIDATES = 64  # members of a bundle that are looked into


def looks_like_checkpoint(head: bytes) -> bool:
    """Whether the first HEAD bytes of a file are worth a reading, whatever its name."""
    return any(known.is_announced_by(head) for known in registry.formats().values())


def _is_checkpoint_of_bundle(member: Member) -> bool:
    """An export that lies beside the checkpoint, such as its ONNX form, doesn't count."""
    head = member.open().read(0, HEAD)
    return any(
        known.is_announced_by(head) for known in registry.formats().values() if not known.suffix
    )


def _damaged(reading: Reading, damage: Damage | None) -> Reading:
    if damage is None or any(found.harm is damage.harm for found in reading.facts.damage):
        return reading
    return reading.with_facts(damage=(damage, *reading.facts.damage))


def _beside(reading: Reading, listing: Extras) -> Reading:
    return replace(reading, beside=(listing, *reading.beside))


def _wrapped(reading: Reading, wrapper: Wrapper) -> Reading:
    facts = replace(reading.facts, wrappers=(wrapper, *reading.facts.wrappers))
    return replace(reading, facts=plain_pickle.with_own_loader(facts))


def _part_reader(depth: int) -> ReadPart:
    return lambda part: _read(part, depth + 1).facts


def _bundle(kind: str, members: Mapping[str, Member], size: int, depth: int) -> Reading:
    """A zip or tar that somebody put a checkpoint in."""
    if (root := torch_zip.root_of(list(members))) is not None and root + "data.pkl" in members:
        return _wrapped(
            torch_zip.read_members(members, root, size), Wrapper(kind, root, is_alone=False)
        )
    files = [name for name in members if not name.endswith("/")]
    names = [name for name in files if not posixpath.basename(name).startswith(".")]
    if 1 < len(names) <= MOST_CANDIDATES:
        names = [name for name in names if _is_checkpoint_of_bundle(members[name])] or names
    if len(names) != 1:
        detail = f"a {kind} archive of {wording.some(names) or 'nothing'}"
        return Reading(Facts(Format.NONE, size, NotCheckpointRecord("bundle", detail)))
    member = members[names[0]]
    inner = _read(member.open(), depth + 1)
    checksums = inner.bad_checksums or functools.partial(
        torch_zip.bad_checksums, {names[0]: member}
    )
    others = [extras.from_member(name, members[name]) for name in files if name != names[0]]
    has_others = any(not other.is_minor for other in others)
    wrapper = Wrapper(kind, names[0], has_others, is_alone=len(members) == 1)
    return _beside(_wrapped(replace(inner, bad_checksums=checksums), wrapper), lambda: others)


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
            record = NotCheckpointRecord("bundle", f"a zip archive that is {reason}")
            return Reading(Facts(Format.NONE, source.size, record))
        for known in registry.formats().values():
            reading = known.read_zip and known.read_zip(source, (entries, end), _part_reader(depth))
            if reading:
                return reading
        members = {entry.name: zip_archive.member(source, entry) for entry in entries}
        gaps = functools.partial(zip_gaps.unclaimed, source, entries)
        return _beside(_bundle("zip", members, source.size, depth), gaps)
    except BadZip as error:
        return unread(Facts(Format.ZIP, source.size), DamageKind.CORRUPT, str(error), error.member)


def _tar(source: Source, depth: int) -> Reading:
    sources, damage, others = wrappers.untar(source)
    for known in registry.formats().values():
        if known.read_tar and (reading := known.read_tar(sources, source.size, bool(damage))):
            break
    else:
        members = {
            name: Member(part.size, functools.partial(part.slice, 0))
            for name, part in sources.items()
        }
        reading = _bundle("tar", members, source.size, depth)
    return _beside(_damaged(reading, damage), lambda: others)


def _pickles(source: Source, head: bytes) -> Reading:
    first: Pickle | BrokenPickle
    try:
        first = parse(source)
    except BrokenPickle as error:
        first = error
    for known in registry.formats().values():
        if known.read_pickle and (reading := known.read_pickle(source, first)):
            return reading
    return Reading(not_checkpoints.unrecognised(source, head))


def _with_values(reading: Reading) -> Reading:
    return library_values.include(nested.include(reading))


def _by_magic(source: Source, depth: int) -> Reading:
    head = source.read(0, HEAD)
    for known in registry.formats().values():
        if known.read_file and (reading := known.read_file(source, head, _part_reader(depth))):
            return reading
    if head and zip_archive.LOCAL_MAGIC.startswith(head[:4]):
        return _zip(source, depth)
    if kind := wrappers.compression_of(head):
        content, damage, rest = wrappers.decompress(source, kind)
        if content.size or kind not in ("zlib", "lzma"):  # their first bytes prove little
            inner = _damaged(_read(content, depth + 1), damage)
            return _beside(_wrapped(inner, Wrapper(kind)), rest)
    if wrappers.is_tar(head) and not plain_pickle.BINARY_PICKLE.match(head):
        return _tar(source, depth)
    if facts := not_checkpoints.recognise(source, head):
        return Reading(facts)
    return _pickles(source, head)


def _read(source: Source, depth: int) -> Reading:
    """Where the file is damaged, tries the two causes that would explain it better."""
    limits.WRAPPERS.check(depth)
    reading = _with_values(_by_magic(source, depth))
    if depth and reading.unwrapped is None:
        reading = replace(reading, unwrapped=source)
    facts = reading.facts
    harms = {damage.harm for damage in facts.damage}
    if (
        not harms & {DamageKind.CORRUPT, DamageKind.TRUNCATED}
        or facts.wrappers
        or not source.seeks_cheaply
    ):
        return reading
    if restored := wrappers.without_carriage_returns(source):
        inner = _with_values(_by_magic(restored, depth))
        if inner.graph and not inner.facts.damage and not inner.facts.trailing_bytes:
            return _wrapped(replace(inner, unwrapped=restored), Wrapper("crlf"))
        if DamageKind.CORRUPT in harms and source.size - restored.size > 2:
            what = (
                "every line feed has a carriage return before it, as after a transfer in text mode"
            )
            return _damaged(Reading(replace(facts, damage=())), Damage(DamageKind.LINE_ENDS, what))
    if (end := not_checkpoints.zeros_start(source)) <= source.size - LEAST_ZERO_TAIL and end:
        inner = _by_magic(source.slice(0, end), depth) if DamageKind.CORRUPT in harms else reading
        if inner.facts.damage and (cut := inner.facts.damage[0]).harm is DamageKind.TRUNCATED:
            cut = replace(cut, what=f"{cut.what}; from byte {end:,} on it holds only zeros")
            return inner.with_facts(size=source.size, damage=(cut,))
    return reading


def _within_limits(read: Callable[[], Reading], size: int) -> Reading:
    try:
        reading = read()
    except LimitExceeded as error:
        return unread(Facts(Format.NONE, size), DamageKind.LIMIT, str(error))
    except BadZip as error:
        return unread(Facts(Format.ZIP, size), DamageKind.CORRUPT, str(error), error.member)
    return reading.with_facts(size=size)


def read(source: Source) -> Reading:
    reading = _within_limits(lambda: _read(source, 0), source.size)
    if source.seeks_cheaply or not reading.facts.devices:
        return reading
    return reading.with_facts(is_sampled=True)


def read_unpacked(members: Mapping[str, Member]) -> Reading:
    """The members of a torch archive that lie in a folder, by their paths in it."""
    size = sum(member.size for member in members.values())
    reading = _within_limits(lambda: _with_values(torch_zip.read_members(members, "", size)), size)
    return _wrapped(reading, Wrapper("folder"))
