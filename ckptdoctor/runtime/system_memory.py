"""How much memory the machine has, and how much of it this process can still take."""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import Dict, Iterator, Optional, Tuple

# For each version of cgroups: where it is mounted, its limit, its use, and its page cache.
_CGROUP_2 = ("sys/fs/cgroup", "memory.max", "memory.current", ("active_file", "inactive_file"))
_CGROUP_1 = (
    "sys/fs/cgroup/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="ascii", errors="replace")
    except OSError:
        return ""


def _table(path: Path) -> Dict[str, int]:
    rows = re.findall(r"^(\w+):?\s+(\d+)( kB)?$", _read(path), re.MULTILINE)
    return {name: int(number) * (1024 if unit else 1) for name, number, unit in rows}


def _cgroups(root: Path) -> Iterator[Tuple[int, int]]:
    """The limit and the use of this process's cgroup, and of each one above it."""
    for controllers, group in re.findall(r"\d+:(.*?):/(.*)", _read(root / "proc/self/cgroup")):
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit_file, use_file, caches = _CGROUP_1 if controllers else _CGROUP_2
        for level in (Path(group), *Path(group).parents):
            folder = root / mount / level
            limit, use = _read(folder / limit_file).strip(), _read(folder / use_file).strip()
            if limit.isdecimal():
                table = _table(folder / "memory.stat")
                cached = sum(table.get(name, 0) for name in caches)
                yield int(limit), max(0, int(use) - cached) if use.isdecimal() else 0


def _machine(root: Path) -> Iterator[Tuple[int, int]]:
    table = _table(root / "proc/meminfo")
    if "MemTotal" in table:
        yield table["MemTotal"], table["MemTotal"] - table.get("MemAvailable", table["MemTotal"])
    elif sys.platform == "win32":
        import ctypes

        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its own size
        if ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            yield status[1], status[1] - status[2]
    else:
        with contextlib.suppress(OSError, ValueError):
            yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), 0


def _ulimits(root: Path) -> Iterator[Tuple[int, int]]:
    limits = _read(root / "proc/self/limits")
    for name, use in (("address space", "VmSize"), ("data size", "VmData")):
        found = re.search(rf"Max {name} +(\d+)", limits)
        if found:
            yield int(found.group(1)), _table(root / "proc/self/status").get(use, 0)


def total_memory(root: Path = Path("/")) -> Optional[int]:
    """What the machine has, or its cgroup allows if that is less."""
    return min((limit for limit, _ in (*_machine(root), *_cgroups(root))), default=None)


def free_memory(root: Path = Path("/")) -> Optional[int]:
    """How much more this process can take, by the machine, its cgroup and its ulimits."""
    bounds = (*_machine(root), *_cgroups(root), *_ulimits(root))
    return min((max(0, limit - use) for limit, use in bounds), default=None)
