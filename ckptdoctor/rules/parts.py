"""Judges a part of a file or folder. The check of the whole says which call the part gets."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from ckptdoctor.model import plugins
from ckptdoctor.model.call import TORCH_LOAD, LoadCall
from ckptdoctor.model.facts import Format, Part, Record
from ckptdoctor.model.findings import Finding
from ckptdoctor.rules import registry
from ckptdoctor.rules.case import Case

Kind = TypeVar("Kind", bound=Record)
PartCalls = Iterable[tuple[Part, LoadCall]]


class Reads(NamedTuple):
    kind: type[Record]
    calls: Callable[[Case, Any], PartCalls]


def reads(kind: type[Kind]) -> Callable[[Callable[[Case, Kind], PartCalls]], Reads]:
    """In a library's rules: yields each part that the folder's call reads, with its own call.

    The core then judges and converts those parts by these calls. An error in any other file of
    the folder doesn't count, unless it is damage.
    """
    return lambda function: Reads(kind, function)


def _declarations(case: Case) -> list[Reads]:
    found = []
    for library in case.libraries if case.facts.parts else ():
        found += plugins.values_in(library.submodule("rules"), Reads)
    return [declared for declared in found if isinstance(case.facts.record, declared.kind)]


def read_by_call(case: Case) -> Iterator[tuple[Part, LoadCall]]:
    for declared in _declarations(case):
        yield from declared.calls(case, case.facts.record)


def names_its_parts(case: Case) -> bool:
    """Whether the folder's library says which files it reads, even if that is none."""
    return bool(_declarations(case))


def is_folder(part: Part) -> bool:
    return part.facts.format == Format.FOLDER


def member_calls(case: Case) -> dict[str, LoadCall]:
    """By path inside the folder, the call for each file and folder that is read."""
    calls = {}
    for part, call in read_by_call(case):
        if part.member:
            calls[part.member] = call
        else:
            calls |= member_calls(replace(case, facts=part.facts, call=call))
    return calls


def judge(case: Case, part: Part, call: LoadCall) -> list[Finding]:
    """As any file is judged, and so also by the rules of its own library."""
    return registry.apply(replace(case, facts=part.facts, call=call))


def judge_inside(case: Case, part: Part, call: LoadCall) -> Iterator[Finding]:
    """For a part of one file, which lists the part's damage as its own.

    The findings come without fixes, as a conversion doesn't reach into such a part.
    """
    whole = part._replace(facts=replace(part.facts, damage=(), trailing_bytes=0, prefixes=()))
    for finding in judge(case, whole, call):
        advice = tuple(line for line in finding.advice if line.startswith("use "))
        yield replace(finding, member=part.member, offset=None, fixes=(), flags=(), advice=advice)


def trusting_load(case: Case, map_location: str | None = None) -> LoadCall:
    """`torch.load` without `weights_only`, in whichever way this torch says so."""
    has_argument = case.torch and case.torch.section("loading", "weights_only")
    return LoadCall(TORCH_LOAD, "", map_location, False if has_argument else None)


def restricted_load(case: Case, suffix: str, map_location: str | None = "cpu") -> LoadCall:
    """`torch.load` with `weights_only=True`, if this torch has that argument."""
    has_argument = case.torch and case.torch.section("loading", "weights_only")
    return LoadCall(TORCH_LOAD, suffix, map_location, True if has_argument else None)


def distinct(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Each fault once, in the first part that has it."""
    seen = set()
    for finding in findings:
        if finding.message not in seen:
            seen.add(finding.message)
            yield finding
