"""Saves that leave the previous file whole, and files that load in a target."""

import contextlib
import os
import shutil
import tempfile
import threading
import traceback
from typing import Any, Callable, Dict, Iterator, List, Optional, Set, Tuple

from ckptdoctor.runtime import disk_space, doctor, file_identity, stamp, target_in_effect
from ckptdoctor.runtime.costs import CostEstimate
from ckptdoctor.runtime.errors import CheckpointError
from ckptdoctor.runtime.load_source import as_path, path_behind
from ckptdoctor.runtime.messages import annotate, harmless, warn
from ckptdoctor.runtime.program_state import ProgramState
from ckptdoctor.runtime.staged_save import StagedSave
from ckptdoctor.runtime.system_memory import free_memory
from ckptdoctor.runtime.torch_writer import takes_as, writes_zip
from ckptdoctor.runtime.wording import printable, size

_WORTH_A_LOOK = 1 << 24  # bytes that a save must need before the free memory is looked up
_NO_ROOM = "the disk has no room for both the previous file and the new one"
_SHARDS = "ckptdoctor.save_shards(items, folder) writes a long list in pieces that fit"

_thread = threading.local()


def _check_memory(obj: object, name: str, kwargs: Dict[str, Any]) -> Set[str]:
    """Warns if the save won't fit. Returns the packages whose objects it saw."""
    estimate = CostEstimate(quick=True)
    with harmless("estimate the memory of a save"):
        estimate.add(obj)
        free = free_memory() if estimate.saving() > _WORTH_A_LOOK else None
        needed = 0 if free is None else estimate.saving(writes_zip(kwargs))
        if free is not None and needed > free:
            warn(
                f"saving {name} takes about {size(needed)} more memory, for about "
                f"{estimate.memoized:,.0f} objects, and {size(free)} is free"
                f"\n  help: {_SHARDS}"
            )
    return estimate.packages()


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

    def convert(self, draft: StagedSave, name: str, target: str) -> None:
        flags: List[str] = [*doctor.own_code(ProgramState()), *self.reader]
        flags += ["--loader", "torch.load", "--offline"]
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

    def write(self, draft: StagedSave, name: str) -> Any:
        packages = _check_memory(self.obj, name, self.kwargs)
        result = self.call(draft.for_torch())
        draft.stream.flush()
        if self.target:
            self.convert(draft, name, self.target)
        if self.by_name:
            stamp.add(draft, stamp.versions(packages))
        return result

    def file_size(self) -> float:
        """The bytes of the file, found by a save that keeps none. It is infinite if that fails."""
        counter = disk_space.ByteCounter()
        try:
            self.call(counter)
        except Exception:
            return float("inf")
        return counter.size

    def through_scratch(
        self, open_output: Callable[[], Any], name: str, near: Optional[str]
    ) -> Any:
        """Finishes the file elsewhere, and only then opens the output and copies it there."""
        with contextlib.ExitStack() as stack:
            draft = None
            if near is not None:
                with contextlib.suppress(OSError):
                    draft = stack.enter_context(StagedSave(near))
            if draft is None:
                draft = stack.enter_context(
                    StagedSave(os.path.join(tempfile.gettempdir(), "archive"))
                )
            result = self.write(draft, name)
            with open(draft.temporary, "rb") as written:
                shutil.copyfileobj(written, open_output())
        return result

    def in_place(self, f: Any, path: str, reason: Optional[str] = None) -> Any:
        """The save as the program asked for it. A `reason` says why that risks a previous file."""
        name = printable(path)
        if reason and os.path.exists(path):
            warn(f"{name} is overwritten in place, because {reason}")
        if not self.target:
            return self.call(f)
        with contextlib.ExitStack() as stack:
            return self.through_scratch(lambda: stack.enter_context(open(path, "wb")), name, None)

    def atomically(self, draft: StagedSave, name: str) -> Any:
        outcome = "the previous file is unchanged" if draft.durable else "no file was left"
        with _explained(f"{name} was not saved, and {outcome}"):
            result = self.write(draft, name)
            draft.sync()
        draft.publish()
        return result

    def is_known_to_fit_only_in_place(self, path: str) -> bool:
        """Some releases abort the process on a full disk, so a tight one is not left to chance."""
        previous, free = disk_space.taken(path), disk_space.free(path)
        return 0 < free < previous and free < self.file_size() <= free + previous

    def has_filled_the_disk_but_fits(self, draft: StagedSave, error: Exception) -> bool:
        if not (disk_space.says_full(error) or disk_space.cannot_grow(draft.temporary)):
            return False
        # What was written is the measure, because the disk's free space knows of no quota.
        room = disk_space.taken(draft.path) + disk_space.taken(draft.temporary)
        room += disk_space.taken(draft.folder)
        with contextlib.suppress(OSError):
            os.truncate(draft.temporary, 0)  # torch's writer may still have it open
        return self.file_size() <= room

    def guarded_to_path(self, f: Any, path: str) -> Any:
        """Atomic where it can be, and else the plain save. A save that can't fit is not risked."""
        if not self.target and self.is_known_to_fit_only_in_place(path):
            return self.in_place(f, path, _NO_ROOM)
        with contextlib.ExitStack() as stack:
            try:
                draft = stack.enter_context(StagedSave(path, unnoticed=True))
            except OSError as error:
                previous = disk_space.taken(path)
                if previous and disk_space.says_full(error):
                    if self.file_size() > previous + disk_space.free(path):
                        raise _with_path(path, error) from None
                reason = f"no file can be made beside it: {error.strerror}"
            else:
                try:
                    return self.atomically(draft, printable(path))
                except (OSError, RuntimeError) as error:
                    if self.target or not self.has_filled_the_disk_but_fits(draft, error):
                        raise
                reason = _NO_ROOM
        return self.in_place(f, path, reason)

    def to_path(self, f: Any, path: str) -> Any:
        if not file_identity.is_replaceable(path):
            return self.in_place(f, path)  # a device or a pipe; or torch refuses, as it should
        if not self.by_name:
            return self.guarded_to_path(f, path)
        with contextlib.ExitStack() as stack:
            try:
                draft = stack.enter_context(StagedSave(path))
            except OSError as error:
                raise _with_path(path, error) from None
            return self.atomically(draft, printable(path))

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
                _check_memory(self.obj, name, self.kwargs)
                return self.call(f)
            result = self.through_scratch(lambda: f, name, path)
            f.flush()
        return result

    def run(self, f: Any) -> Any:
        path = as_path(f)
        if path is None:
            return self.to_stream(f)
        if self.by_name or self.target or takes_as(f, path):
            return self.to_path(f, path)
        return self.call(f)


def _with_path(path: str, error: OSError) -> OSError:
    """The same error, naming the program's path in place of a hidden one."""
    return type(error)(error.errno, error.strerror, path)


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
    return Save(original, obj, args, kwargs, target_in_effect(), by_name=False).run(f)


def write(draft: StagedSave, obj: object) -> None:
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
    Save(torch.save, obj, (), kwargs, target_in_effect(target), reader=reader).run(f)
