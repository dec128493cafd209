"""A guarded load: torch's own call, and the tool only where something is or may be wrong."""

import itertools
import os
import subprocess
import sys
import threading
from typing import Any, Callable, Dict, List, Optional, Tuple

from ckptdoctor.runtime import calls, doctor, fixing, guarding, state_dicts
from ckptdoctor.runtime.calls import JIT_LOAD, TORCH_LOAD
from ckptdoctor.runtime.errors import CheckpointError, annotate, harmless, printable, warn
from ckptdoctor.runtime.origins import Origin

# The parameters after `f` that can be passed by position.
_POSITIONAL = {
    TORCH_LOAD: ("map_location", "pickle_module"),
    JIT_LOAD: ("map_location", "_extra_files", "_restore_shapes"),
}
# Any other argument goes to the unpickler, and changes what the file's bytes mean.
_UNDERSTOOD = {"weights_only", "mmap", *_POSITIONAL[TORCH_LOAD], *_POSITIONAL[JIT_LOAD]}
_MOST_SECTIONS = 64  # entries of a checkpoint that are searched for a whole model
_MOST_ANSWERS = 256
_TRIAL = """\
import sys, torch
try:
    torch.jit.load(sys.argv[1], map_location="cpu")
except Exception:
    pass
"""

_thread = threading.local()
_answers: Dict[Tuple[str, ...], doctor.Answer] = {}
_NOTHING = object()


def holds_model(value: object, depth: int = 2) -> bool:
    if isinstance(value, sys.modules["torch"].nn.Module):
        return True
    if not depth or not isinstance(value, (dict, list, tuple)):
        return False
    entries = dict.values(value) if isinstance(value, dict) else value
    return any(holds_model(e, depth - 1) for e in itertools.islice(entries, _MOST_SECTIONS))


class Load:
    """One call of `function`, which is the loader that `loader` names."""

    def __init__(
        self,
        loader: str,
        function: Callable[..., Any],
        f: Any,
        args: Tuple[Any, ...],
        kwargs: Dict[str, Any],
    ) -> None:
        self.loader, self.function, self.args, self.kwargs = loader, function, args, kwargs
        self.arguments = dict(zip(_POSITIONAL[loader], args), **kwargs)
        self.origin = Origin(f)
        self.not_fixed = ""

    def call(self, f: Any) -> Any:
        # torch calls its loaders from inside a load, once for each tensor in a plain pickle.
        outer, _thread.loading = getattr(_thread, "loading", False), True
        try:
            return self.function(f, *self.args, **self.kwargs)
        finally:
            _thread.loading = outer

    def flags(self) -> List[str]:
        return calls.flags(self.loader, self.arguments)

    def examine(self) -> doctor.Answer:
        with self.origin.on_disk() as path:
            return doctor.ask("inspect", self.flags(), path)

    def suspect(self) -> Optional[doctor.Answer]:
        """The answer, if it is bad, on a file that hasn't failed. A file is asked about once."""
        with harmless(f"check {self.origin.name}"):
            if not self.origin.can_be_examined():
                return None
            path = self.origin.path
            key = (fixing.state_of(path), path, *self.flags()) if path else ()
            answer = _answers.get(key) or self.examine()
            if key and len(_answers) < _MOST_ANSWERS:
                _answers[key] = answer
            return answer if answer.is_bad else None
        return None

    def findings(self, answer: doctor.Answer) -> str:
        if self.origin.path is not None:
            return answer.describe() + self.not_fixed
        advice = "\n  help: write these bytes to a file, and `ckptdoctor inspect` gives the command"
        return answer.describe(commands=False) + advice + self.not_fixed

    def explain(self, error: Exception) -> None:
        name = self.origin.name
        try:
            answer = self.examine()
        except doctor.NoAnswer as reason:
            annotate(error, f"{self.loader} failed on {name}, which was not examined: {reason}")
            return
        if answer.verdict == "loads":
            text = "No fault shows in the file, so look at the call and the code that it runs."
            annotate(error, f"{self.loader} failed on {name}. {text}{answer.describe()}")
        else:
            annotate(error, f"{self.loader} failed on {name}{self.findings(answer)}")

    def crashes(self) -> bool:
        """Tries the load in a process of its own, so that no misjudged file is ever refused."""
        with harmless(f"try {self.origin.name}"), self.origin.on_disk() as path:
            code = subprocess.call(
                [sys.executable, "-c", _TRIAL, path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=doctor.environment(doctor.own_pythonpath()),
                timeout=doctor.INSPECT_SECONDS,
            )
            return code not in (0, 1, -9)  # 1 is an exception; SIGKILL comes from outside
        return False

    def from_copy(self) -> Any:
        """The value of a converted copy, or _NOTHING with the reason in `not_fixed`."""
        origin = self.origin
        try:
            unknown = sorted(set(self.arguments) - _UNDERSTOOD)
            if unknown:
                raise CheckpointError(f"a conversion can't take `{unknown[0]}` into account")
            with origin.on_disk() as path:
                if origin.is_stream and (origin.start or self.examine().has_more):
                    raise CheckpointError("the open file holds more than this one value")
                copy = fixing.converted_copy(path, self.flags(), temporary=origin.path is None)
            if copy is None:
                return _NOTHING
            value = self.call(copy)
        except Exception as reason:
            self.not_fixed = f"\n  note: fix=True did not help: {reason}"
            return _NOTHING
        if origin.is_stream:
            origin.f.seek(0, os.SEEK_END)
        warn(f"loaded {origin.name} from a converted copy, {printable(copy)}")
        return value

    def run(self, fix: bool) -> Any:
        if getattr(_thread, "loading", False):
            return self.call(self.origin.f)
        value = self.checked(fix)
        with harmless("note the keys of a checkpoint"):
            if self.origin.path is not None:
                state_dicts.remember(value, self.origin.path, self.flags)
        return value

    def checked(self, fix: bool) -> Any:
        is_script, answer = self.loader == JIT_LOAD, None
        with harmless("look for TorchScript"):
            is_script = is_script or self.origin.looks_like_torchscript()
        if is_script:
            answer = self.suspect()
        if answer is not None:
            value = self.from_copy() if fix else _NOTHING
            if value is not _NOTHING:
                return value
            fix = False
            if self.crashes():
                text = f"{self.loader} would crash the process on {self.origin.name}"
                raise CheckpointError(text + self.findings(answer))
        try:
            value = self.call(self.origin.f)
        except Exception as error:
            with harmless("explain a failed load"):
                if not isinstance(error, Warning) and self.origin.can_be_examined():
                    worth_fixing = fix and not isinstance(error, MemoryError)
                    value = self.from_copy() if worth_fixing else _NOTHING
                    if value is not _NOTHING:
                        return value
                    self.explain(error)
            raise
        with harmless("look for a whole model"):
            if not is_script and holds_model(value):
                answer = self.suspect()
        if answer is not None and answer.is_unusable:
            fixed = self.from_copy() if fix else _NOTHING
            if fixed is not _NOTHING:
                return fixed
            warn(f"{self.origin.name} loaded, but won't work as saved{self.findings(answer)}")
        return value


def load(
    f: Any, *args: Any, fix: Optional[bool] = None, loader: str = TORCH_LOAD, **kwargs: Any
) -> Any:
    """`torch.load(f, ...)` as the guard would run it, with torch itself left as it is.

    `loader="torch.jit.load"` calls that instead. `fix` is as for `guard`.
    """
    if loader not in _POSITIONAL:
        raise ValueError(f"loader must be {TORCH_LOAD!r} or {JIT_LOAD!r}, not {loader!r}")
    import torch

    function = torch.load if loader == TORCH_LOAD else torch.jit.load
    return Load(loader, function, f, args, calls.portable(torch, kwargs)).run(guarding.fixes(fix))
