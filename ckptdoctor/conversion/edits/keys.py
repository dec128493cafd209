"""Selects, drops and renames the entries of dicts, at any depth."""

import re
from collections.abc import Iterable
from dataclasses import replace

from ckptdoctor.conversion.changes import Change, Requests
from ckptdoctor.conversion.workbench import Workbench
from ckptdoctor.model import limits
from ckptdoctor.model.errors import Refusal
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import Call, Dict, Node, fields, pairs

Entries = list[tuple[Node, Node]]


def with_entries(node: Node, entries: Iterable[tuple[Node, Node]]) -> Node:
    """A dict of the same type."""
    items = [part for entry in entries for part in entry]
    if type(node) is Dict:
        return Dict(items)
    return replace(node, items=items, arguments=node.arguments if node.items is not None else ())


def _glob(pattern: str) -> re.Pattern[str]:
    """Matches a key path and all that lies under it. Brackets stand for themselves."""
    text = ".*".join(re.escape(part).replace(r"\?", ".") for part in re.split(r"\*+", pattern))
    return re.compile(rf"{text}(?=$|[.\[])", re.DOTALL)


class KeyEditor:
    """A dict that occurs in several places is edited once, by its first key path."""

    def __init__(self, bench: Workbench, requests: Requests) -> None:
        self.bench, self.requests = bench, requests
        self.globs = {pattern: _glob(pattern) for pattern in (*requests.select, *requests.drop)}
        self.unused = {*self.globs, *requests.strip_prefixes, *dict(requests.rename_keys)}
        self.replacements: dict[int, Node] = {}
        self.has_selection: dict[int, bool] = {}
        self.visited: list[Node] = []  # keeps their ids taken
        self._edit(bench.graph.pickle.root, "", not requests.select, 0)
        if self.unused:
            raise Refusal(f"no key matches {min(self.unused)}; `inspect --tensors` lists the keys")

    def __call__(self, node: Node) -> Node:
        return self.replacements.get(id(node), node)

    def _matches(self, patterns: Iterable[str], path: str) -> bool:
        found = {pattern for pattern in patterns if self.globs[pattern].match(path)}
        self.unused -= found
        return bool(found)

    def _stripped(self, key: str) -> str:
        for prefix in self.requests.strip_prefixes:
            if key.startswith(prefix):
                self.unused.discard(prefix)
                key = key.removeprefix(prefix)
        return key

    def _renamed(self, key: Node, siblings: set[str]) -> Node:
        """OLD is a whole key or, if no key is, dotted steps: `weight_g` in `conv.weight_g`."""
        if not isinstance(key, str):
            return key
        key = self._stripped(key)
        for old, new in self.requests.rename_keys:
            if old == key or (old not in siblings and f".{old}." in f".{key}."):
                self.unused.discard(old)
                return f".{key}.".replace(f".{old}.", f".{new}." if new else ".", 1)[1:-1]
        return key

    def _edit(self, node: Node, parent: str, is_selected: bool, depth: int) -> bool:
        """Returns whether anything under the node is selected."""
        entries = pairs(node)
        if entries is None or id(node) in self.has_selection:
            return is_selected or self.has_selection.get(id(node), False)
        limits.KEY_DEPTH.check(depth)
        self.has_selection[id(node)] = False
        self.visited.append(node)
        kept: Entries = []
        siblings = {self._stripped(key) for key, _ in entries if isinstance(key, str)}
        for key, value in entries:
            path, mark = (parent + walk.step_for(key)).removeprefix("."), len(self.bench.listed)
            is_wanted = self._matches(self.requests.select, path) or is_selected
            is_dropped = self._matches(self.requests.drop, path)
            if is_dropped or not self._edit(value, path, is_wanted, depth + 1):
                self.bench.listed[mark:] = [Change("dropped", path)]
                if not is_dropped:
                    self.replacements.pop(id(value), None)
                continue
            if (new := self._renamed(key, siblings)) != key:
                self.bench.listed.append(Change(f"renamed to {new}", path))
            kept.append((new, value))
        texts = [key for key, _ in kept if isinstance(key, str)]
        if len(set(texts)) < len(texts):
            twice = next(key for key in texts if texts.count(key) > 1)
            raise Refusal(f"two keys would both become {twice}")
        if len(kept) < len(entries) or any(
            a[0] is not b[0] for a, b in zip(kept, entries, strict=True)
        ):
            self.replacements[id(node)] = self._with_metadata(with_entries(node, kept))
        self.has_selection[id(node)] = is_selected or bool(kept)
        return self.has_selection[id(node)]

    def _with_metadata(self, node: Node) -> Node:
        """A state_dict keeps the versions of its modules by their names, which change alike."""
        state = fields(node.state) if type(node) is Call else {}
        if (versions := pairs(state.get("_metadata"))) is None:
            return node
        unused = set(self.unused)
        renamed = {
            self._renamed(f"{key}.", set()).removesuffix("."): value for key, value in versions
        }
        self.unused = unused
        state["_metadata"] = with_entries(state["_metadata"], renamed.items())
        return replace(node, state=with_entries(node.state, state.items()))
