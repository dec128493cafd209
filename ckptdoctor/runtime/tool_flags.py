"""A call to a loader as flags for the tool, and the fewest of them that a printed command needs.

A program's import path can be long, and can hold temporary folders that end with the process.
The tool repeats the flags of a question in the commands that it gives, so it is asked again
with fewer, and that answer is used if it says the same.
"""

import contextlib
import os
import sys
from typing import Any, Collection, Dict, Iterator, List, Optional, Sequence, Set, Tuple

from ckptdoctor.runtime import doctor
from ckptdoctor.runtime.program_state import ProgramState
from ckptdoctor.runtime.torch_loaders import JIT_LOAD, knows_weights_only

_SWITCHES = ("--weights-only", "--no-weights-only")
# A file can need names from these without importing them, or come to when it is converted.
_IMPLIED_PACKAGES = ("numpy", "_codecs", "builtins")
# `import torch` adds these itself, as the tool knows.
_ALLOWED_BY_TORCH = ("torch.nested.", "torch.distributed._mesh_layout.")


def _allowed_names(program: ProgramState) -> List[str]:
    """What the program has given to `add_safe_globals`."""
    names = {
        entry[1] if isinstance(entry, tuple) else f"{entry.__module__}.{entry.__qualname__}"
        for entry in program.safe_globals
    }
    return sorted(name for name in names if not name.startswith(_ALLOWED_BY_TORCH))


def for_call(loader: Optional[str], arguments: Dict[str, Any], program: ProgramState) -> List[str]:
    """This interpreter, this program's code, and the loader's keyword arguments."""
    found = ["--python", sys.executable, *doctor.own_code(program)]
    if loader is not None:
        found += ["--loader", loader]
    place = arguments.get("map_location")
    if place is not None:
        # What a function or a dict does can't be told, so the file's devices get no blame.
        named = isinstance(place, str) or type(place).__name__ == "device"
        found += ["--map-location", str(place) if named else "cpu"]
    weights_only = arguments.get("weights_only")
    if weights_only is None and arguments.get("pickle_module") is not None:
        weights_only = False if knows_weights_only() else None
    if weights_only is not None:
        found.append("--weights-only" if weights_only else "--no-weights-only")
    if weights_only is not False and loader != JIT_LOAD:
        for name in _allowed_names(program):
            found += ["--safe-global", name]
    return found


def _package(name: str) -> str:
    return name.partition(".")[0]


def _holds_any(folder: str, packages: Collection[str]) -> bool:
    try:
        return any(_package(name) in packages for name in os.listdir(folder))
    except OSError:
        return os.path.isfile(folder)  # a zip on the import path


def _options(flags: Sequence[str]) -> Iterator[List[str]]:
    words = iter(flags)
    for flag in words:
        yield [flag] if flag in _SWITCHES else [flag, next(words)]


def narrowed(flags: Sequence[str], imports: Collection[str], packages: Set[str]) -> List[str]:
    """The flags that bear on a file with these imports, whose code is in these packages."""
    kept: List[str] = []
    for option in _options(flags):
        flag, value = option[0], option[-1]
        if flag == "--path":
            is_needed = _holds_any(value, packages - {"__main__"})
        elif flag == "--script":
            is_needed = "__main__" in map(_package, imports)
        elif flag == "--safe-global":
            is_needed = value in imports or _package(value) in _IMPLIED_PACKAGES
        else:
            is_needed = True
        if is_needed:
            kept += option
    return kept


def _gist(answer: doctor.ToolReport) -> List[Tuple[str, str]]:
    return [(finding["code"], finding["message"]) for finding in answer.findings]


def shortest(
    flags: List[str], path: str, answer: doctor.ToolReport
) -> Tuple[List[str], doctor.ToolReport]:
    """Fewer flags that give the same findings as `answer`, and the answer to them."""
    own = set(map(_package, answer.imports))
    # The file's classes can have their bases in any other package that the program has imported.
    for packages in (own, own.union(map(_package, list(sys.modules)))):
        fewer = narrowed(flags, answer.imports, packages)
        if fewer == flags:
            break
        with contextlib.suppress(doctor.NoAnswer):
            other = doctor.ask("inspect", fewer, path)
            if _gist(other) == _gist(answer):
                return fewer, other
    return flags, answer


def inspect(flags: List[str], path: str) -> doctor.ToolReport:
    """The tool's answer, with short commands in it."""
    answer = doctor.ask("inspect", flags, path)
    return shortest(flags, path, answer)[1] if answer.offers_command() else answer


def needed_flags(flags: List[str], path: str) -> List[str]:
    """The flags for a command that the guard puts together itself."""
    try:
        return shortest(flags, path, doctor.ask("inspect", flags, path))[0]
    except doctor.NoAnswer:
        return narrowed(flags, (), set())
