"""Reads an agent's zip, and puts it together again with some parts replaced.

Source: common/save_util.py. A cloudpickled entry of `data` is a part, named `data/KEY`.
"""

import base64
import functools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ckptdoctor.formats import detect, extras, torch_zip, zip_archive, zip_gaps, zip_writer
from ckptdoctor.formats.extras import Extra
from ckptdoctor.formats.graph import Bundle, Reading
from ckptdoctor.formats.registry import ReadPart
from ckptdoctor.formats.zip_archive import BadZip, Member, ZipEntry
from ckptdoctor.libraries.common import equivalents
from ckptdoctor.libraries.stable_baselines3 import DATA, FORMAT, VERSION
from ckptdoctor.model import limits
from ckptdoctor.model.facts import Facts, Global, Part, Record
from ckptdoctor.model.source import Memory, Source, spool
from ckptdoctor.pickles.nodes import Node, callee_of, fields

SERIALIZED = ":serialized:"
ENTRY_PREFIX = f"{DATA}/"
SCHEDULES = "stable_baselines3.common.utils"
LONGEST_TEXT = 4096


@dataclass(frozen=True)
class AgentRecord(Record):
    keys: frozenset[str] | None  # of `data`; None: the zip has no such member
    version: str  # of the library that saved it; empty if it doesn't say
    python: str  # likewise, such as 3.12
    constants: tuple[tuple[str, float], ...]  # the parts that are schedules of one number
    # For each torch file that imports numpy: what it imports apart from numpy's numbers.
    remainders: tuple[tuple[str, frozenset[Global]], ...]


def _text(members: Mapping[str, Member], name: str) -> str:
    content = members[name].open().read(0, LONGEST_TEXT) if name in members else b""
    return content.decode(errors="replace").strip()


def _settings(member: Member) -> dict[str, Any]:
    limits.DESCRIPTION.check(member.size)
    try:
        settings = json.loads(member.open().read().decode())
    except (ValueError, RecursionError):
        raise BadZip("its settings are not JSON", DATA) from None
    if not isinstance(settings, dict):
        raise BadZip("its settings are no JSON object", DATA)
    return settings


def _pickles(settings: Mapping[str, Any]) -> dict[str, Callable[[], Source]]:
    found: dict[str, Callable[[], Source]] = {}
    for key, value in settings.items():
        if isinstance(value, dict) and SERIALIZED in value:
            try:
                content = base64.b64decode(value[SERIALIZED].encode())
            except (ValueError, AttributeError):
                raise BadZip(f"its entry {key[:100]} is not base64", DATA) from None
            found[ENTRY_PREFIX + key] = functools.partial(Memory, content)
    return found


def _constant(node: Node) -> float | None:
    """The number of a `ConstantSchedule`, in any number of `FloatSchedule`s."""
    seen = set()
    while callee_of(node) == (SCHEDULES, "FloatSchedule") and node not in seen:
        seen.add(node)
        node = fields(node.state).get("value_schedule")
    is_constant = callee_of(node) == (SCHEDULES, "ConstantSchedule")
    number = fields(node.state).get("val") if is_constant else None
    return number if type(number) is float else None


def _root_if_importing(part: Part, content: Callable[[], Source], module: str) -> Node:
    """Reads a part once more for its value, which its facts don't hold."""
    names = part.facts.pickle.names if part.facts.pickle else ()
    is_importing = any(name.module.startswith(module) for name, _ in names)
    graph = detect.read(content()).graph if is_importing else None
    return graph.pickle.root if graph else None


def _with_parts(members: Mapping[str, Member], contents: Mapping[str, Source]) -> Source:
    # A torch archive has its checksums only once it was read through.
    new = {name: spool(content.chunks()) for name, content in contents.items()}
    if entries := [name for name in new if name not in members]:
        settings = _settings(members[DATA])
        for name in entries:
            text = base64.b64encode(new.pop(name).read()).decode()
            settings[name.removeprefix(ENTRY_PREFIX)][SERIALIZED] = text
        new[DATA] = Memory(json.dumps(settings, indent=4).encode())
    kept = [
        (name, new[name], None) if name in new else (name, member.open(), member.crc)
        for name, member in members.items()
    ]
    return spool(zip_writer.archive(kept).chunks())


def read(source: Source, entries: list[ZipEntry], read_part: ReadPart) -> Reading:
    members = {entry.name: zip_archive.member(source, entry) for entry in entries}
    settings = _settings(members[DATA]) if DATA in members else None
    contents = _pickles(settings or {})
    contents |= {name: member.open for name, member in members.items() if name.endswith(".pth")}
    parts = {name: Part(name, read_part(content())) for name, content in contents.items()}
    constants, remainders = [], []
    for name, part in parts.items():
        if name not in members:
            number = _constant(_root_if_importing(part, contents[name], SCHEDULES))
            constants += [] if number is None else [(name, number)]
        elif root := _root_if_importing(part, contents[name], "numpy"):
            remainders.append((name, equivalents.remainder(root).names))
    version = re.match(r"\d{1,9}\.[\w.]{1,30}", _text(members, VERSION))
    python = re.search(r"Python: (\d+\.\d+)", _text(members, "system_info.txt"))
    record = AgentRecord(
        None if settings is None else frozenset(settings),
        version[0] if version else "",
        python[1] if python else "",
        tuple(constants),
        tuple(remainders),
    )

    def others() -> Iterator[Extra]:
        for name in members.keys() - contents.keys() - {DATA}:
            yield extras.from_member(name, members[name])
        yield from zip_gaps.unclaimed(source, entries)

    versions = ((FORMAT.name, record.version),) if version else ()
    return Reading(
        Facts(FORMAT.name, source.size, record, parts=tuple(parts.values()), versions=versions),
        bad_checksums=functools.partial(torch_zip.bad_checksums, members),
        extras=others,
        bundle=Bundle(contents, functools.partial(_with_parts, members)),
    )
