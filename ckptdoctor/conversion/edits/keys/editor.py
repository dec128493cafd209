"""Builds the value that the key flags ask for, and lists how it differs.

A container is copied only if something under it changes. Paths that change it in the same way
share one copy, and paths that don't change it keep the original.
"""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ckptdoctor.conversion.changes import Change, Requests
from ckptdoctor.conversion.edits.keys import node_members
from ckptdoctor.conversion.edits.keys.matching import Matcher, MemberMatch, Visit
from ckptdoctor.conversion.edits.keys.node_members import NodeMember, Section
from ckptdoctor.conversion.graph_editor import GraphEditor, with_entries
from ckptdoctor.model import limits
from ckptdoctor.model.errors import Refusal
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import CallNode, Dict, Node, fields, pairs


class Kept(NamedTuple):
    member: NodeMember  # with its new key
    visit: Visit | None  # of its value, if that changes


def _with_ancestors(
    visits: Iterable[Visit], passes: Callable[[Visit, MemberMatch], bool]
) -> set[Visit]:
    """Returns the visits, and all that lead to one of them through matches that pass."""
    pending = list(visits)
    found = set(pending)
    while pending:
        for parent, match in pending.pop().parents:
            if parent not in found and passes(parent, match):
                found.add(parent)
                pending.append(parent)
    return found


def _is_renamed(match: MemberMatch) -> bool:
    return isinstance(match.new_key, str) and match.new_key != match.member.key


def _counts_for_selection(visit: Visit, match: MemberMatch) -> bool:
    return not match.is_dropped and not match.is_pinned


def _selects_a_member(visit: Visit) -> bool:
    return any(m.is_selected and _counts_for_selection(visit, m) for m in visit.matches.values())


class KeyEditor:
    """`root` is the edited value. The changes and the patterns that matched go to the editor."""

    def __init__(self, editor: GraphEditor, requests: Requests) -> None:
        self.editor, self.matcher = editor, Matcher(requests)
        self.root: Node = editor.graph.pickle.root
        visits = self.matcher.visits(self.root)
        for visit in visits:
            for match in visit.matches.values():
                editor.matched |= match.flags
        self.selecting = _with_ancestors(filter(_selects_a_member, visits), _counts_for_selection)
        self.changed = _with_ancestors(filter(self._changes_a_member, visits), self._keeps)
        self.kept: dict[Visit, list[Kept]] = {}
        if visits[0] in self.changed:
            editor.listed += dict.fromkeys(self._decide(visits[0]))
            self.root = self._build(self._representatives())[visits[0]]

    def _keeps(self, visit: Visit, match: MemberMatch | None) -> bool:
        if match is None:
            return visit.scope.is_selected
        return not match.is_dropped and (match.is_selected or match.visit in self.selecting)

    def _changes_a_member(self, visit: Visit) -> bool:
        if any(_is_renamed(m) or not self._keeps(visit, m) for m in visit.matches.values()):
            return True
        if visit.scope.is_selected:
            return False
        return any(member.place not in visit.matches for member in node_members.members(visit.node))

    def _decide(self, top: Visit) -> Iterator[Change]:
        """Works out what each changed container keeps, and yields the changes in file order."""
        first_paths: dict[Visit, walk.Path] = {top: None}
        pending = [(top, node_members.members(top.node))]
        self.kept[top] = []
        while pending:
            visit, rest = pending[-1]
            member = next(rest, None)
            if member is None:
                self._refuse_collisions(visit, first_paths[visit])
                if self._module_versions(visit) is not None:
                    path = walk.spell((first_paths[visit], "._metadata"))
                    yield Change("the names of its modules change like the keys", path)
                pending.pop()
                continue
            steps = first_paths[visit], member.step
            match = visit.matches.get(member.place)
            if not self._keeps(visit, match):
                yield Change("dropped", walk.spell(steps))
                continue
            if match and _is_renamed(match):
                yield Change(f"renamed to {match.new_key}", walk.spell(steps))
                member = member._replace(key=match.new_key)
            inner = match.visit if match and match.visit in self.changed else None
            self.kept[visit].append(Kept(member, inner))
            if inner is None:
                continue
            if inner not in first_paths:
                first_paths[inner], self.kept[inner] = steps, []
                pending.append((inner, node_members.members(inner.node)))
            elif (first := walk.spell(first_paths[inner])) != walk.spell(steps):
                yield Change(f"is the same value as {first}, and changes alike", walk.spell(steps))

    def _refuse_collisions(self, visit: Visit, path: walk.Path) -> None:
        names = Counter(
            (member.section, member.key)
            for member, _ in self.kept[visit]
            if isinstance(member.key, str)
        )
        for (_, key), count in names.items():
            if count > 1:
                where = walk.spell((path, walk.step_for(key)))
                raise Refusal(f"two keys would both become {where}")

    def _representatives(self) -> dict[Visit, Visit]:
        """Maps each visit to the first one of the same container that has the same result.

        All visits of a container start as alike. They are told apart until no group splits.
        """
        firsts: dict[object, Visit] = {}
        alike = {visit: firsts.setdefault(id(visit.node), visit) for visit in self.kept}
        sizes = Counter(alike.values())
        rivals = [visit for visit in self.kept if sizes[alike[visit]] > 1]
        rounds = 0
        while True:
            firsts, refined = {}, {}
            for visit in rivals:
                result = tuple(
                    (m.place, m.key if isinstance(m.key, str) else None, inner and alike[inner])
                    for m, inner in self.kept[visit]
                )
                refined[visit] = firsts.setdefault((alike[visit], result), visit)
            if all(alike[visit] is refined[visit] for visit in rivals):
                return alike
            alike |= refined
            rounds += 1
            limits.KEY_DEPTH.check(rounds)

    def _build(self, alike: dict[Visit, Visit]) -> dict[Visit, Node]:
        """Mutable containers are copied first and filled last, so that cycles can be closed."""
        wanted = list(dict.fromkeys(alike.values()))
        mutable = [visit for visit in wanted if type(visit.node) is not tuple]
        built = {visit: copy.copy(visit.node) for visit in mutable}

        def new_members(visit: Visit) -> list[NodeMember]:
            return [
                member._replace(value=built[alike[inner]]) if inner else member
                for member, inner in self.kept[visit]
            ]

        pending = list(wanted)
        while pending:
            visit = pending.pop()
            if visit in built:
                continue
            inner_visits = [alike[inner] for _, inner in self.kept[visit] if inner]
            if missing := [inner for inner in inner_visits if inner not in built]:
                pending += [visit, *missing]
                continue
            built[visit] = tuple(node_members.in_their_places(visit.node, new_members(visit)))
            self.editor.graph.pickle.shared[id(built[visit])] = built[visit]
        for visit in mutable:
            node_members.fill(built[visit], visit.node, new_members(visit))
            self._rename_modules(visit, built[visit])
        return built

    def _module_versions(self, visit: Visit) -> Node:
        """A state_dict keeps the versions of its modules by their names, which change alike."""
        node = visit.node
        if (
            type(node) is not CallNode
            or type(node.state) is not Dict
            or "_metadata" in fields(node)
        ):
            return None
        is_renamed = any(map(_is_renamed, visit.matches.values()))
        for member, inner in self.kept[visit] if is_renamed else ():
            is_metadata = member.section is Section.ATTRIBUTE and member.key == "_metadata"
            if is_metadata and inner is None and pairs(member.value):
                return member.value
        return None

    def _rename_modules(self, visit: Visit, state_dict: Node) -> None:
        versions = self._module_versions(visit)
        if versions is None:
            return
        renamer = self.matcher.renamer_for(visit.node, visit.scope)
        renamed = {
            renamer.rename(f"{module}.")[0].removesuffix("."): version
            for module, version in fields(versions).items()
        }
        new = with_entries(versions, renamed.items())
        state_dict.state = Dict([new if p is versions else p for p in state_dict.state.items])
