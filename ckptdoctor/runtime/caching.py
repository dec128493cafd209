"""A cache file that is converted or rebuilt when it no longer loads."""

import contextlib
import errno
import itertools
import os
from typing import Any, Callable, Optional, TypeVar

from ckptdoctor.runtime import doctor, fixing, saving
from ckptdoctor.runtime.atomic import PathArgument
from ckptdoctor.runtime.errors import CheckpointError
from ckptdoctor.runtime.loading import Load
from ckptdoctor.runtime.messages import warn
from ckptdoctor.runtime.process_locks import locked
from ckptdoctor.runtime.staged_save import StagedSave
from ckptdoctor.runtime.torch_loaders import TORCH_LOAD, portable
from ckptdoctor.runtime.wording import printable

Value = TypeVar("Value")


def _state(path: str) -> Optional[str]:
    try:
        return fixing.state_of(path)
    except FileNotFoundError:
        return None


def _read(load: Load) -> Any:
    value = load.call(load.origin.path)
    flaws = load.flaws(value)
    if flaws is not None:
        raise CheckpointError(flaws.errors[0]["message"])
    return value


def _is_system_error(error: Exception) -> bool:
    """Errors that say nothing about the file. A cut archive makes torch seek to no place."""
    if isinstance(error, OSError):
        return error.errno not in (None, errno.EINVAL)
    text = str(error)
    return isinstance(error, MemoryError) or "out of memory" in text or "t allocate memory" in text


def _set_aside(path: str) -> str:
    names = (f"{path}.old{number or ''}" for number in itertools.count())
    aside = next(name for name in names if not os.path.lexists(name))
    os.rename(path, aside)
    return printable(aside)


def _renew(load: Load, path: str, error: Exception, build: Callable[[], Any]) -> Any:
    cause, answer = printable(repr(error)), None
    with contextlib.suppress(doctor.NoAnswer):
        answer = load.examination.ask()
    if answer is not None and answer.errors:
        cause = printable(answer.errors[0]["message"])
    with StagedSave(path) as draft:
        converted = False
        if answer is not None and answer.is_bad:
            with contextlib.suppress(Exception):  # then it is rebuilt
                output = os.path.join(draft.folder, "converted")
                doctor.ask("convert", [*load.examination.flags(), "-o", output], path)
                value = load.call(output)
                draft.take(output)
                converted = True
        if not converted:
            if answer is not None and {f["code"] for f in answer.errors} == {"weights-only"}:
                load.explain(error)  # a new file would be refused just the same
                raise error
            value = build()
            saving.write(draft, value)
        draft.sync()
        draft.inherit()
        aside = _set_aside(path)
        draft.publish()
    done = "converted" if converted else "rebuilt"
    warn(f"{done} {printable(path)}: {cause}. The old file is now {aside}")
    return value


def cached(
    path: PathArgument,
    build: Callable[[], Value],
    *,
    map_location: Any = None,
    weights_only: Optional[bool] = None,
) -> Value:
    """The value in `path`, or else `build()`, which is saved there for the next time.

    A file that doesn't load is converted if it can be, and else rebuilt; it is kept as
    `path.old`. Of many processes that ask at once, one builds and the others wait.
    """
    import torch

    path = os.path.realpath(path)
    arguments = {"map_location": map_location}
    if weights_only is not None:
        arguments["weights_only"] = weights_only
    arguments = portable(arguments)
    value: Value
    while True:
        state, failure = _state(path), None
        load = Load(TORCH_LOAD, torch.load, path, (), arguments)
        if state is not None:
            try:
                value = _read(load)
                return value
            except Exception as error:
                if _is_system_error(error) and not isinstance(error, FileNotFoundError):
                    raise
                failure = error
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with locked(path):
            if _state(path) != state:  # another process has seen to it
                continue
            if failure is not None:
                value = _renew(load, path, failure, build)
            else:
                value = build()
                saving.save(value, path)
        with contextlib.suppress(doctor.NoAnswer):
            answer = load.examination.ask()
            if answer.is_bad:
                warn(f"{printable(path)} won't load by this call next time{answer.describe()}")
        return value
