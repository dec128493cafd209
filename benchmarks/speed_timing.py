"""Times whole processes, in turn, so that a change in the machine's load hits all alike."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

OUTPUT = "output.pt"  # a command that writes, writes this
RSS_UNIT = 1 if sys.platform == "darwin" else 1024
ENOUGH_SECONDS = 15  # a command that has had this long in all sits out the other rounds


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float  # the peak resident memory of its largest process


def _once(command: Sequence[str], folder: Path) -> Cost:
    output = folder / OUTPUT
    with tempfile.TemporaryFile() as printed:
        start = time.perf_counter()
        child = subprocess.Popen(command, cwd=folder, stdout=printed, stderr=printed)
        _, status, usage = os.wait4(child.pid, 0)
        if output.exists():
            with output.open("rb") as written:
                os.fsync(written.fileno())
        wall = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:  # every workload loads, so anything else is a wrong answer
            printed.seek(0)
            said = printed.read(2000).decode(errors="replace")
            sys.exit(f"{' '.join(command)} exited with {child.returncode}:\n{said}")
    output.unlink(missing_ok=True)
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * RSS_UNIT / 1e6)


def _warm(path: Path) -> None:
    for file in path.iterdir() if path.is_dir() else [path]:
        with file.open("rb") as stream:
            while stream.read(1 << 20):
                pass


def compare(
    commands: Mapping[str, Sequence[str]], folder: Path, inputs: Sequence[str], rounds: int
) -> dict[str, Cost]:
    """The median times and the highest peak of each command, with the inputs in the page cache."""
    (folder / OUTPUT).unlink(missing_ok=True)
    runs: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name in inputs:
            _warm(folder / name)
        for name, command in commands.items():
            if sum(cost.wall for cost in runs[name]) < ENOUGH_SECONDS:
                runs[name].append(_once(command, folder))
    return {
        name: Cost(
            statistics.median(cost.wall for cost in costs),
            statistics.median(cost.cpu for cost in costs),
            max(cost.megabytes for cost in costs),
        )
        for name, costs in runs.items()
    }
