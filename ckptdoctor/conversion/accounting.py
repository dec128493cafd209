"""Checks that an output accounts for its input: for every member, trailing byte and key.

The checks compare what was read from the input with what is read back from the output, so they
hold for any reader, writer and edit.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from ckptdoctor.formats import torch_zip
from ckptdoctor.formats.extras import Extra
from ckptdoctor.formats.graph import Graph, Reading
from ckptdoctor.formats.zip_archive import Member
from ckptdoctor.model.errors import Refusal
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import CallNode, Dict, List, Node, Span, pairs
from ckptdoctor.runtime import wording

EXTRA_FOLDER = "extra/"  # where torch itself keeps the files that a user adds to an archive
_HOLDERS = (tuple, List, Dict, CallNode)


def extras_of(reading: Reading, is_rewritten: bool = True) -> list[Extra]:
    """Lists what a file holds besides its value; if it is only unwrapped, what its wrappers do."""
    listings = list(reading.beside)
    if is_rewritten:
        if reading.extras is None:
            raise Refusal("what else this file holds is not known, so it is not rewritten")
        listings.append(reading.extras)
    return [extra for listing in listings for extra in listing()]


def missing_from(output: Reading, extras: Iterable[Extra]) -> list[Extra]:
    """An extra is found again by its name and size."""
    kept = Counter((each.name, each.size) for each in (output.extras() if output.extras else ()))
    missing = []
    for extra in extras:
        if kept[extra.name, extra.size]:
            kept[extra.name, extra.size] -= 1
        else:
            missing.append(extra)
    return missing


def places_for(extras: Iterable[Extra], taken: Mapping[str, Member]) -> dict[Extra, str]:
    """The names under which extras can go into a torch archive without changing what it is."""
    places: dict[Extra, str] = {}
    names = set(taken)
    for extra in extras:
        # No name may lead out of the folder that somebody unpacks the archive into.
        steps = [
            step.replace("..", "__") for step in extra.name.split("/") if step not in ("", ".")
        ]
        name = EXTRA_FOLDER + "/".join(steps).removeprefix(EXTRA_FOLDER)
        is_a_mark = name.endswith(tuple(f"/{mark}" for mark in torch_zip.OTHER_KINDS))
        if extra.member and name not in names and not is_a_mark:
            places[extra] = name
            names.add(name)
    return places


def refuse_loss(lost: Iterable[Extra]) -> None:
    """Refuses to leave out extras that are the user's data."""
    if names := [extra.name for extra in lost if not extra.is_minor]:
        raise Refusal(f"{wording.some(names)} would be lost; --drop-extras leaves that out")


def refuse_bad_checksums(members: Iterable[str]) -> None:
    for member in members:
        raise Refusal(f"the checksum of {member} differs, so its values have changed")


def _entries(node: Node) -> dict[str, Node]:
    """The entries of a dict, by their steps. Keys that have no spelling are numbered."""
    entries: dict[str, Node] = {}
    for key, value in pairs(node) or ():
        step = walk.step_for(key)
        entries[f"[...{len(entries)}]" if step == "[...]" else step] = value
    return entries


def _members(node: Node) -> dict[str, Node]:
    """Entries and attributes. A list's items count up to its first span, which stays unread."""
    if type(node) is List:
        node = tuple(itertools.takewhile(lambda item: type(item) is not Span, node.items))
    if type(node) is tuple:
        return {f"[{index}]": item for index, item in enumerate(node)}
    attributes = _entries(node.state) if type(node) is CallNode and type(node.state) is Dict else {}
    attributes.pop("._metadata", None)  # a state_dict's versions, which follow its keys
    return attributes | _entries(node)


def _is_partly_read(node: Node) -> bool:
    return type(node) is List and any(type(item) is Span for item in node.items)


def lost_keys(before: Graph, root: Node, after: Graph, listed: Collection[str]) -> Iterator[str]:
    """The key paths under `root` that `after` lacks, though no listed change covers them."""
    pending: list[tuple[str, Node, Node]] = [] if "" in listed else [("", root, after.pickle.root)]
    seen: set[int] = set()
    while pending:
        path, old, new = pending.pop()
        if id(old) in seen:
            continue
        seen.add(id(old))
        if before.tensor(old):
            if not after.tensor(new):
                yield path
            continue
        old_members, new_members = _members(old), _members(new)
        # A key that is spelled anew, as a decoded one is, stands where the old one stood.
        respelled = [value for step, value in new_members.items() if step not in old_members]
        respelled.reverse()
        inner = []
        for step, value in old_members.items():
            is_registry = step.removeprefix(".") in walk.REGISTRIES
            own = path if is_registry else (path + step).removeprefix(".")
            if own in listed:
                continue
            if step in new_members or respelled:
                successor = new_members[step] if step in new_members else respelled.pop()
                if type(value) in _HOLDERS:
                    inner.append((own, value, successor))
            elif not _is_partly_read(new):
                yield own
        pending += reversed(inner)
