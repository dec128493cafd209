"""Gives keys their new names, by `--strip-prefix` and `--rename-key`."""

from collections.abc import Iterable

from ckptdoctor.conversion.changes import RENAME_KEY, STRIP_PREFIX, KeyPattern, Requests
from ckptdoctor.runtime import key_renames


class Renamer:
    """Every rename is matched against the old key, so `a=b` and `b=a` swap two keys."""

    def __init__(self, requests: Requests) -> None:
        self.prefixes = requests.strip_prefixes
        self.renames = dict(requests.rename_keys)
        self.most_steps = max((old.count(".") + 1 for old in self.renames), default=0)

    def strip(self, key: str) -> tuple[str, set[KeyPattern]]:
        used = set()
        for prefix in self.prefixes:
            if key.startswith(prefix):
                key = key.removeprefix(prefix)
                used.add(KeyPattern(STRIP_PREFIX, prefix))
        return key, used

    def for_dict(self, keys: Iterable[str], begun: Iterable[tuple[str, int]]) -> "DictRenamer":
        """`begun` has each OLD that starts with the dict's key path, and that path's length."""
        by_path = {}
        for old, length in begun:
            parent = old[:length] + "."
            if old.startswith(parent) and self.renames[old].startswith(parent):
                by_path[old.removeprefix(parent)] = old, self.renames[old].removeprefix(parent)
        return DictRenamer(self, {self.strip(key)[0] for key in keys}, by_path)


class DictRenamer:
    """Renames the keys of one dict."""

    def __init__(self, renamer: Renamer, keys: set[str], by_path: dict[str, tuple[str, str]]):
        self.renamer, self.keys = renamer, keys
        self.by_path = by_path  # by the part of OLD that lies in this dict: OLD, and NEW's part

    def _rule(self, run: str, start: int) -> tuple[str, str | None]:
        """OLD as the flag spells it, and what replaces the run."""
        if start == 0 and run in self.by_path:
            return self.by_path[run]
        return run, self.renamer.renames.get(run)

    def rename(self, key: str) -> tuple[str, set[KeyPattern]]:
        """Returns the new key and the flags that made it."""
        key, used = self.renamer.strip(key)
        key, runs = key_renames.rename(
            key, self.keys, self.renamer.most_steps, lambda run, start: self._rule(run, start)[1]
        )
        return key, used | {KeyPattern(RENAME_KEY, self._rule(*run)[0]) for run in runs}
