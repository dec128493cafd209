"""What `--rename-key` does to one key. The guard uses it to try the flags that it prints."""

from typing import Callable, Collection, Dict, List, Optional, Tuple

# Gets a run of dotted steps and the position of its first one. Returns what replaces it, if any.
Replacement = Callable[[str, int], Optional[str]]


def rename(
    key: str, keys: Collection[str], most_steps: int, replacement: Replacement
) -> Tuple[str, List[Tuple[str, int]]]:
    """The new key, and each run that was replaced with its position.

    A run is a whole key or, if none of `keys` is that run, dotted steps: `weight_g` in
    `conv.weight_g`. Every run is one of the old key, and where two overlap the longer one wins.
    """
    steps = key.split(".")
    replaced: Dict[int, List[str]] = {}
    runs = []
    for count in range(min(len(steps), most_steps), 0, -1):
        for start in range(len(steps) - count + 1):
            covered = range(start, start + count)
            run = ".".join(steps[start : start + count])
            if (run != key and run in keys) or any(index in replaced for index in covered):
                continue
            new = replacement(run, start)
            if new is None:
                continue
            runs.append((run, start))
            replaced.update({index: [] for index in covered})
            if new:
                replaced[start] = [new]
    parts = [part for index, step in enumerate(steps) for part in replaced.get(index, [step])]
    return ".".join(parts), runs
