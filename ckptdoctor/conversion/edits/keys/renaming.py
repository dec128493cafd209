"""Gives keys their new names, by `--strip-prefix` and `--rename-key`."""

from collections.abc import Iterable

from ckptdoctor.conversion.changes import RENAME_KEY, STRIP_PREFIX, KeyPattern, Requests
from ckptdoctor.runtime import key_renames


class Renamer:
    """Renames the keys of one dict.

    Every rename is matched against the old key, so `a=b` and `b=a` swap two keys.
    """

    def __init__(self, requests: Requests, keys: Iterable[str], begun: Iterable[tuple[str, int]]):
        """`begun` has each OLD that starts with the dict's key path, and that path's length."""
        self.prefixes, self.renames = requests.strip_prefixes, dict(requests.rename_keys)
        self.most_steps = max((old.count(".") + 1 for old in self.renames), default=0)
        self.keys = {self._strip(key)[0] for key in keys}
        self.by_path = {}  # by the part of OLD that lies in this dict: OLD, and NEW's part
        for old, length in begun:
            parent, new = old[:length] + ".", self.renames[old]
            if old.startswith(parent) and new.startswith(parent):
                self.by_path[old.removeprefix(parent)] = old, new.removeprefix(parent)

    def _strip(self, key: str) -> tuple[str, set[KeyPattern]]:
        used = set()
        for prefix in self.prefixes:
            if key.startswith(prefix):
                key = key.removeprefix(prefix)
                used.add(KeyPattern(STRIP_PREFIX, prefix))
        return key, used

    def _rule(self, run: str, start: int) -> tuple[str, str | None]:
        """OLD as the flag spells it, and what replaces the run."""
        if start == 0 and run in self.by_path:
            return self.by_path[run]
        return run, self.renames.get(run)

    def rename(self, key: str) -> tuple[str, set[KeyPattern]]:
        """Returns the new key and the flags that made it."""
        key, used = self._strip(key)
        key, runs = key_renames.rename(
            key, self.keys, self.most_steps, lambda run, start: self._rule(run, start)[1]
        )
        return key, used | {KeyPattern(RENAME_KEY, self._rule(*run)[0]) for run in runs}
