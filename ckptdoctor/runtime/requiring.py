"""Checks at the start of a job that a file which it needs later will load."""

import os
from typing import Any, Optional

from ckptdoctor.runtime import doctor, fix_in_effect, tool_flags
from ckptdoctor.runtime.atomic import PathArgument
from ckptdoctor.runtime.errors import CheckpointError
from ckptdoctor.runtime.messages import warn
from ckptdoctor.runtime.program_state import ProgramState
from ckptdoctor.runtime.wording import printable


def require(
    path: PathArgument,
    *,
    loader: Optional[str] = None,
    map_location: Any = None,
    weights_only: Optional[bool] = None,
    fix: Optional[bool] = None,
) -> None:
    """Raises CheckpointError unless the file loads in this interpreter, by this call.

    It neither loads the file nor imports torch, and only warns when it can't tell. With `fix`,
    a file that can be converted passes.
    """
    path = os.fspath(path)
    os.stat(path)
    arguments = {"map_location": map_location, "weights_only": weights_only}
    flags = tool_flags.for_call(loader, arguments, ProgramState())
    name = printable(path)
    try:
        answer = tool_flags.inspect(flags, path)
        if answer.is_bad and fix_in_effect(fix):
            trial = doctor.ask("convert", [*flags, "--in-place", "--dry-run"], path)
            answer = answer if trial.is_bad else trial
    except doctor.NoAnswer as reason:
        warn(f"can't tell whether {name} loads: {reason}")
        return
    if answer.is_bad:
        problem = "won't load" if answer.verdict == "fails" else "would load, but not work"
        raise CheckpointError(f"{name} {problem} here{answer.describe()}")
    if answer.verdict == "unknown":
        warn(f"can't tell whether {name} loads{answer.describe()}")
