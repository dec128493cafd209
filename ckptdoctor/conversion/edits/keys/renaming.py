"""Gives keys their new names, by `--strip-prefix` and `--rename-key`."""

from collections.abc import Iterable

from ckptdoctor.conversion.changes import RENAME_KEY, STRIP_PREFIX, KeyPattern, Requests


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

    def _rule(self, steps: list[str], start: int, count: int) -> tuple[str, str] | None:
        """OLD is a whole key or, if no key is, dotted steps: `weight_g` in `conv.weight_g`."""
        run = ".".join(steps[start : start + count])
        if count < len(steps) and run in self.keys:
            return None
        if start == 0 and run in self.by_path:
            return self.by_path[run]
        if run in self.renamer.renames:
            return run, self.renamer.renames[run]
        return None

    def rename(self, key: str) -> tuple[str, set[KeyPattern]]:
        """Returns the new key and the flags that made it. Where two overlap, the longer wins."""
        key, used = self.renamer.strip(key)
        steps = key.split(".")
        replaced: dict[int, list[str]] = {}
        for count in range(min(len(steps), self.renamer.most_steps), 0, -1):
            for start in range(len(steps) - count + 1):
                covered = range(start, start + count)
                rule = self._rule(steps, start, count)
                if rule is None or any(index in replaced for index in covered):
                    continue
                old, new = rule
                used.add(KeyPattern(RENAME_KEY, old))
                replaced.update({index: [] for index in covered})
                if new:
                    replaced[start] = [new]
        parts = [part for index, step in enumerate(steps) for part in replaced.get(index, [step])]
        return ".".join(parts), used
