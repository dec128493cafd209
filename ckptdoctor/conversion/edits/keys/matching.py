"""Follows the key flags through a value, and finds the members that they match."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ckptdoctor.conversion.changes import DROP, SELECT, KeyPattern, Requests
from ckptdoctor.conversion.edits.keys import node_members
from ckptdoctor.conversion.edits.keys.globs import Globs, Positions, names_an_item
from ckptdoctor.conversion.edits.keys.node_members import NodeMember, Section
from ckptdoctor.conversion.edits.keys.renaming import Renamer
from ckptdoctor.pickles.nodes import Node, Span, fields


class Scope(NamedTuple):
    """All that the key path of a container decides about its members."""

    positions: Positions
    is_selected: bool
    renames: bool  # whether keys are renamed here
    is_top: bool = False


@dataclass(slots=True, eq=False)
class MemberMatch:
    """A member that a flag matches, or under which one may."""

    member: NodeMember
    new_key: Node
    flags: set[KeyPattern]
    is_dropped: bool
    is_selected: bool
    scope: Scope | None  # of its value; None if nothing in that can change
    is_pinned: bool = False  # an attribute, which stays whatever is selected
    visit: "Visit | None" = None  # of its value


@dataclass(slots=True, eq=False)
class Visit:
    """A container in one scope. A shared container has a visit for each scope that it is in."""

    node: Node
    scope: Scope
    matches: dict[tuple[Section, int], MemberMatch] = field(default_factory=dict)  # by place
    parents: list[tuple["Visit", MemberMatch]] = field(default_factory=list)


def _has_records(items: Sequence[Node]) -> bool:
    return any(type(item) is Span and not item.numbers for item in items)


class Matcher:
    def __init__(self, requests: Requests) -> None:
        self.requests = requests
        self.globs = Globs(requests.key_patterns)

    def visits(self, root: Node) -> list[Visit]:
        """Returns the visit of every container in which something may change, the root's first."""
        renames = bool(self.requests.strip_prefixes or self.requests.rename_keys)
        visits = [Visit(root, Scope(self.globs.start, not self.requests.select, renames, True))]
        known: dict[tuple[int, Scope], Visit] = {}
        for visit in visits:  # it grows meanwhile
            for match in self._matches(visit.node, visit.scope):
                visit.matches[match.member.place] = match
                if match.scope is None:
                    continue
                identity = id(match.member.value), match.scope
                if identity not in known:
                    known[identity] = Visit(match.member.value, match.scope)
                    visits.append(known[identity])
                match.visit = known[identity]
                match.visit.parents.append((visit, match))
        return visits

    def renamer_for(self, node: Node, scope: Scope) -> Renamer:
        return Renamer(self.requests, fields(node), self.globs.renames_begun(scope.positions))

    def _match(
        self, member: NodeMember, scope: Scope, renamer: Renamer | None
    ) -> MemberMatch | None:
        positions, flags = scope.positions, set[KeyPattern]()
        if positions:
            step = member.step.removeprefix(".") if scope.is_top else member.step
            positions, flags = self.globs.follow(positions, step)
        if member.section is Section.ITEM:
            flags = set(filter(names_an_item, flags))
        is_dropped = any(pattern.flag == DROP for pattern in flags)
        is_selected = scope.is_selected or any(pattern.flag == SELECT for pattern in flags)
        new_key = member.key
        if renamer and isinstance(member.key, str):
            new_key, used = renamer.rename(member.key)
            flags |= used
        renames = scope.renames and not is_dropped
        inner = None
        if (positions or (renames and is_selected)) and node_members.is_container(member.value):
            inner = Scope(positions, is_selected, renames)
        if not flags and inner is None:
            return None
        return MemberMatch(member, new_key, flags, is_dropped, is_selected, inner)

    def _matches(self, node: Node, scope: Scope) -> Iterator[MemberMatch]:
        yield from self._keyed_matches(node, scope)
        yield from self._item_matches(node_members.items_of(node), scope)

    def _keyed_matches(self, node: Node, scope: Scope) -> Iterator[MemberMatch]:
        """An attribute is matched only by its exact path in `--drop`.

        Dicts such as EasyDict store each entry again as an attribute, which is edited alike.
        """
        keys = fields(node)
        renamer = self.renamer_for(node, scope) if keys and scope.renames else None
        for member in node_members.keyed_members(node):
            is_repeated = isinstance(member.key, str) and member.key in keys
            if member.section is Section.ENTRY or is_repeated:
                match = self._match(member, scope, renamer)
            else:
                exact = Scope(self.globs.exact_drops(scope.positions), True, False, scope.is_top)
                match = self._match(member, exact, None)
                match = match or MemberMatch(member, member.key, set(), False, True, None)
                match.is_pinned = True
            if match:
                yield match

    def _item_matches(self, items: Sequence[Node], scope: Scope) -> Iterator[MemberMatch]:
        names_items = self.globs.can_name_items(scope.positions)
        if not (names_items or _has_records(items) or any(map(node_members.is_container, items))):
            return
        start = 0
        for item in items:
            values = item.nodes() if type(item) is Span else [item]
            matches = []
            if names_items or not (type(item) is Span and item.numbers):
                members = node_members.item_members(values, start)
                matches = [match for m in members if (match := self._match(m, scope, None))]
            start += len(values)
            if type(item) is not Span or self._may_hold_a_match(matches):
                yield from matches

    def _may_hold_a_match(self, matches: list[MemberMatch]) -> bool:
        """Looks through a part of a long list, which stays in the file if nothing matches there."""
        pending = list(matches)
        seen: dict[tuple[int, Scope], Node] = {}
        while pending:
            match = pending.pop()
            value = match.member.value
            if match.flags:
                return True
            if match.scope is None or (id(value), match.scope) in seen:
                continue
            if _has_records(node_members.items_of(value)):  # perhaps the long list itself
                return True
            seen[id(value), match.scope] = value
            pending += self._matches(value, match.scope)
        return False
