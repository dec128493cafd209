"""Saves that leave the previous file whole, and files that load in a target."""

import contextlib
import errno
import inspect
import os
import shutil
import sys
import tempfile
import threading
import traceback
from typing import Any, Callable, Dict, Iterator, List, Optional, Set, Tuple

from ckptdoctor.runtime import doctor, guarding, stamp
from ckptdoctor.runtime.costs import Scale
from ckptdoctor.runtime.drafts import Draft
from ckptdoctor.runtime.errors import CheckpointError, annotate, harmless, printable, warn
from ckptdoctor.runtime.memory import free_memory, spell_size
from ckptdoctor.runtime.origins import as_path, path_behind

_WORTH_A_LOOK = 1 << 24  # bytes that a save must need before the free memory is looked up
_FULL = (errno.ENOSPC, errno.EDQUOT)  # a save in place would empty the file and then fail
_SHARDS = "ckptdoctor.save_shards(items, folder) writes a long list in pieces that fit"

_thread = threading.local()


def writes_zip(kwargs: Dict[str, Any]) -> bool:
    option = "_use_new_zipfile_serialization"
    parameter = inspect.signature(sys.modules["torch"].save).parameters.get(option)
    return bool(kwargs.get(option, parameter and parameter.default))


def _weigh(obj: object, name: str, kwargs: Dict[str, Any]) -> Set[str]:
    """Warns if the save won't fit. Returns the packages whose objects it saw."""
    scale = Scale(quick=True)
    with harmless("estimate the memory of a save"):
        scale.add(obj)
        free = free_memory() if scale.saving() > _WORTH_A_LOOK else None
        needed = 0 if free is None else scale.saving(writes_zip(kwargs))
        if free is not None and needed > free:
            warn(
                f"saving {name} takes about {spell_size(needed)} more memory, for about "
                f"{scale.memoized:,.0f} objects, and {spell_size(free)} is free\n  help: {_SHARDS}"
            )
    return scale.packages()


class Save:
    """One call of `function`, which is `torch.save`."""

    def __init__(
        self,
        function: Callable[..., Any],
        obj: object,
        args: Tuple[Any, ...] = (),
        kwargs: Optional[Dict[str, Any]] = None,
        target: Optional[str] = None,
        by_name: bool = True,  # the program called ckptdoctor, and not a guarded torch
        reader: Tuple[str, ...] = (),  # flags for the call that loads the file in the target
    ) -> None:
        self.function, self.obj, self.args, self.kwargs = function, obj, args, kwargs or {}
        self.target, self.by_name, self.reader = target, by_name, reader

    def call(self, f: Any) -> Any:
        outer, _thread.saving = getattr(_thread, "saving", False), True
        try:
            return self.function(self.obj, f, *self.args, **self.kwargs)
        except MemoryError as error:
            traceback.clear_frames(error.__traceback__)  # they hold the pickler's memory
            raise
        finally:
            _thread.saving = outer

    def convert(self, draft: Draft, name: str, target: str) -> None:
        flags: List[str] = [*doctor.own_code(), *self.reader, "--loader", "torch.load"]
        flags += ["--target", os.path.abspath(target) if os.path.isfile(target) else target]
        output, path = os.path.join(draft.folder, "converted"), str(draft.temporary)
        try:
            answer = doctor.ask("inspect", flags, path)
            if answer.is_bad:
                answer = doctor.ask("convert", [*flags, "-o", output], path)
                if os.path.exists(output):
                    draft.take(output)
            reason = answer.describe(commands=False)
            if not answer.is_bad:
                if answer.verdict == "unknown":
                    warn(f"can't tell whether {name} loads in {target}{reason}")
                return
        except doctor.NoAnswer as error:
            reason = f": {error}"
        if not self.by_name:  # a script that expects no error here would lose its work
            kept = f"{draft.path}.unconverted"
            draft.sync()
            draft.inherit()
            os.replace(draft.temporary, kept)
            reason += f"\n  note: the value is kept, as torch wrote it, in {printable(kept)}"
        raise CheckpointError(f"{name} can't be made to load in {printable(target)}{reason}")

    def write(self, draft: Draft, name: str) -> Any:
        packages = _weigh(self.obj, name, self.kwargs)
        result = self.call(str(draft.temporary))
        if self.target:
            self.convert(draft, name, self.target)
        if self.by_name:
            stamp.add(draft, stamp.versions(packages))
        return result

    def to_path(self, f: Any, path: str) -> Any:
        name, existed = printable(path), os.path.exists(path)
        if existed and not (os.path.isfile(path) and os.access(path, os.W_OK)):
            return self.call(f)  # a device or a pipe; or torch refuses, as it should
        with contextlib.ExitStack() as stack:
            try:
                draft = stack.enter_context(Draft(path))
            except OSError as error:
                if self.by_name or self.target or error.errno in _FULL:
                    raise type(error)(error.errno, error.strerror, path) from None
                if existed:
                    warn(f"{name} is overwritten in place; in its folder: {error.strerror}")
                return self.call(f)
            outcome = "the previous file is unchanged" if existed else "no file was left"
            with _explained(f"{name} was not saved, and {outcome}"):
                result = self.write(draft, name)
                draft.sync()
            draft.publish()
        return result

    def to_stream(self, f: Any) -> Any:
        path = path_behind(f)
        if path is None and not self.by_name:
            return self.call(f)  # this is also how a storage pickles itself
        name = printable(path or f"the {type(f).__name__}")
        text = f"{name} was not saved"
        if path is not None and "w" in f.mode and f.tell() == 0:
            text += (
                ". The program had opened it for writing, which emptied it: what it held is lost"
                "\n  help: pass the path in place of an open file, and a failed save keeps it"
            )
        with _explained(text):
            if not (self.by_name or self.target):
                _weigh(self.obj, name, self.kwargs)
                return self.call(f)
            with Draft(path or os.path.join(tempfile.gettempdir(), "archive")) as draft:
                result = self.write(draft, name)
                with open(draft.temporary, "rb") as written:
                    shutil.copyfileobj(written, f)
            f.flush()
        return result

    def run(self, f: Any) -> Any:
        path = as_path(f)
        return self.to_stream(f) if path is None else self.to_path(f, path)


@contextlib.contextmanager
def _explained(text: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        with harmless("explain a failed save"):
            annotate(error, text + (f"\n  help: {_SHARDS}" * isinstance(error, MemoryError)))
        raise


def guarded(original: Callable[..., Any], obj: object, f: Any, *args: Any, **kwargs: Any) -> Any:
    if getattr(_thread, "saving", False):
        return original(obj, f, *args, **kwargs)
    return Save(original, obj, args, kwargs, guarding.target(), by_name=False).run(f)


def write(draft: Draft, obj: object) -> None:
    import torch

    Save(torch.save, obj).write(draft, printable(draft.path))


def save(
    obj: object,
    f: Any,
    *,
    target: Optional[str] = None,
    weights_only: Optional[bool] = None,
    **kwargs: Any,
) -> None:
    """`torch.save(obj, f, ...)`, atomically, and with the writer's versions recorded.

    With a `target` such as `"torch==1.4.0,python==3.6"` the file loads there, or CheckpointError
    is raised and nothing is replaced. `weights_only` is what the reader there will pass.
    """
    import torch

    if as_path(f) is None and not hasattr(f, "write"):
        raise TypeError(f"f must be a path or a file open for writing, not {type(f).__name__}")
    reader = {None: (), True: ("--weights-only",), False: ("--no-weights-only",)}[weights_only]
    Save(torch.save, obj, (), kwargs, guarding.target(target), reader=reader).run(f)
