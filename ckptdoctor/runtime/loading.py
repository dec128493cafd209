"""A guarded load: torch's own call, and an examination only where something is or may be wrong."""

import itertools
import sys
import threading
from typing import TYPE_CHECKING, Any, Callable, Dict, Iterable, Optional, Tuple

from ckptdoctor.runtime import failed_load, fix_in_effect, state_dict_sources
from ckptdoctor.runtime.errors import CheckpointError
from ckptdoctor.runtime.load_source import LoadSource
from ckptdoctor.runtime.messages import harmless, warn
from ckptdoctor.runtime.torch_loaders import JIT_LOAD, TORCH_LOAD, portable

if TYPE_CHECKING:
    from ckptdoctor.runtime.doctor import ToolReport
    from ckptdoctor.runtime.examining import Examination

# The parameters after `f` that can be passed by position.
_POSITIONAL = {
    TORCH_LOAD: ("map_location", "pickle_module"),
    JIT_LOAD: ("map_location", "_extra_files", "_restore_shapes"),
}


class _Thread(threading.local):
    load: "Optional[Load]" = None  # the one that is under way


_thread = _Thread()


def holds_model(value: object, depth: int = 2) -> bool:
    module = sys.modules["torch"].nn.Module
    if not depth or not isinstance(value, (dict, list, tuple)) or isinstance(value, module):
        return isinstance(value, module)
    # A subclass's own methods are left alone, as they could load or count something.
    entries: Iterable[object]
    if isinstance(value, dict):
        entries = dict.values(value)
    else:
        entries = list.__iter__(value) if isinstance(value, list) else tuple.__iter__(value)
    kinds = (module, dict, list, tuple)
    for entry in itertools.islice(entries, state_dict_sources.MOST_SECTIONS):
        if isinstance(entry, kinds) and holds_model(entry, depth - 1):
            return True
    return False


class Load:
    """One call of `function`, which is the loader that `loader` names."""

    _examination: "Optional[Examination]" = None
    _is_script: Optional[bool] = None  # until that has been checked
    _suspicion: "Optional[ToolReport]" = None  # the answer on TorchScript, if it is bad
    _is_refused = False

    def __init__(
        self,
        loader: str,
        function: Callable[..., Any],
        f: Any,
        args: Tuple[Any, ...],
        kwargs: Dict[str, Any],
    ) -> None:
        self.loader, self.function, self.args, self.kwargs = loader, function, args, kwargs
        self.arguments = dict(zip(_POSITIONAL[loader], args), **kwargs) if args else kwargs
        self.origin = LoadSource(f)

    @property
    def examination(self) -> "Examination":
        """Imported late: a healthy load of weights needs none of it."""
        from ckptdoctor.runtime.examining import Examination

        if self._examination is None:
            self._examination = Examination(self.loader, self.origin, self.arguments)
        return self._examination

    def call(self, f: Any) -> Any:
        # torch calls its loaders from inside a load, once for each tensor in a plain pickle.
        outer, _thread.load = _thread.load, self
        try:
            return self.function(f, *self.args, **self.kwargs)
        finally:
            _thread.load = outer

    def flaws(self, value: object, known: "Optional[ToolReport]" = None) -> "Optional[ToolReport]":
        """Why a whole model that has loaded won't work, if there is a reason."""
        with harmless("check a loaded value"):
            if known is not None or holds_model(value):
                answer = known or self.examination.suspicion()
                answer = answer and answer.after_loading()
                return answer if answer and answer.is_bad else None
        return None

    def explain(self, error: Exception) -> None:
        """Makes the error give the cause and the cure when it is read."""
        not_fixed = self._examination.not_fixed if self._examination else ""
        failed_load.explain_when_read(self.loader, self.origin, self.arguments, error, not_fixed)

    def check_script(self) -> None:
        """TorchScript is examined before it is loaded, because it can crash the process."""
        self._is_script = False
        with harmless(f"check {self.origin.name}"):
            self._is_script = self.loader == JIT_LOAD or self.origin.looks_like_torchscript()
            self._suspicion = self.examination.suspicion() if self._is_script else None

    def refuse_crash(self) -> None:
        if self._suspicion is not None and self.examination.crashes():
            text = f"{self.loader} would crash the process on {self.origin.name}"
            self._is_refused = True
            raise CheckpointError(text + self.examination.findings(self._suspicion))

    def run(self, fix: bool, is_hooked: bool) -> Any:
        outer = _thread.load
        if outer is not None:
            if self.loader == JIT_LOAD and outer._is_script is None:
                outer.check_script()
                outer.refuse_crash()
            return self.function(self.origin.f, *self.args, **self.kwargs)
        # `torch.load` hands TorchScript to `torch.jit.load`. Where that is hooked, the check waits
        # for that call, and other files are spared it.
        if fix or not is_hooked or self.loader == JIT_LOAD:
            self.check_script()
        value = self.checked(fix)
        if isinstance(value, dict):
            with harmless("note the keys of a checkpoint"):
                state_dict_sources.remember(value, self.origin, self.arguments)
        return value

    def checked(self, fix: bool) -> Any:
        if self._suspicion is not None:
            for value in self.examination.from_copy(self.call) if fix else ():
                return value
            fix = False
            self.refuse_crash()
        try:
            value = self.call(self.origin.f)
        except Exception as error:
            with harmless("explain a failed load"):
                is_explained = self._is_refused or isinstance(error, Warning)
                if not is_explained and self.origin.can_be_examined():
                    if fix and not isinstance(error, MemoryError):
                        for value in self.examination.from_copy(self.call, error):
                            return value
                    self.explain(error)
            raise
        is_sound_script = self._is_script and self._suspicion is None
        answer = None if is_sound_script else self.flaws(value, self._suspicion)
        if answer is not None:
            for fixed in self.examination.from_copy(self.call) if fix else ():
                return fixed
            findings = self.examination.findings(answer)
            warn(f"{self.origin.name} loaded, but won't work as saved{findings}")
        return value


def guarded(loader: str, original: Callable[..., Any], f: Any, *args: Any, **kwargs: Any) -> Any:
    return Load(loader, original, f, args, kwargs).run(fix_in_effect(), is_hooked=True)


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
    call = Load(loader, function, f, args, portable(kwargs))
    return call.run(fix_in_effect(fix), is_hooked=False)
