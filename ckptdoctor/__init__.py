"""Says whether a checkpoint loads in a given environment, and converts it so that it does.

This file is valid from Python 3.6 on and imports nothing until a name is used, because the
guard runs inside other people's programs.
"""

import sys

__version__ = "0.1.0"

TYPE_CHECKING = False  # `typing` takes longer to import than the guard may
if TYPE_CHECKING:
    from ckptdoctor.diagnosis.result import FileReport as FileReport
    from ckptdoctor.model.errors import CkptDoctorError as CkptDoctorError
    from ckptdoctor.model.findings import Finding as Finding
    from ckptdoctor.model.findings import Severity as Severity
    from ckptdoctor.model.findings import Verdict as Verdict
    from ckptdoctor.operations.comparing import diff as diff
    from ckptdoctor.operations.converting import Outcome as Outcome
    from ckptdoctor.operations.converting import convert as convert
    from ckptdoctor.operations.converting import repair as repair
    from ckptdoctor.operations.inspection import Report as Report
    from ckptdoctor.operations.inspection import inspect as inspect
    from ckptdoctor.operations.pinning import Pins as Pins
    from ckptdoctor.operations.pinning import pin as pin
    from ckptdoctor.runtime.caching import cached as cached
    from ckptdoctor.runtime.errors import CheckpointError as CheckpointError
    from ckptdoctor.runtime.errors import CheckpointWarning as CheckpointWarning
    from ckptdoctor.runtime.guarding import guard as guard
    from ckptdoctor.runtime.loading import load as load
    from ckptdoctor.runtime.picklability import check_picklable as check_picklable
    from ckptdoctor.runtime.requiring import require as require
    from ckptdoctor.runtime.saving import save as save
    from ckptdoctor.runtime.shards import load_shards as load_shards
    from ckptdoctor.runtime.shards import save_shards as save_shards

_HOMES = {
    "inspect": "operations.inspection",
    "Report": "operations.inspection",
    "FileReport": "diagnosis.result",
    "convert": "operations.converting",
    "repair": "operations.converting",
    "Outcome": "operations.converting",
    "diff": "operations.comparing",
    "pin": "operations.pinning",
    "Pins": "operations.pinning",
    "Finding": "model.findings",
    "Severity": "model.findings",
    "Verdict": "model.findings",
    "CkptDoctorError": "model.errors",
    "guard": "runtime.guarding",
    "load": "runtime.loading",
    "require": "runtime.requiring",
    "cached": "runtime.caching",
    "save": "runtime.saving",
    "save_shards": "runtime.shards",
    "load_shards": "runtime.shards",
    "check_picklable": "runtime.picklability",
    "CheckpointError": "runtime.errors",
    "CheckpointWarning": "runtime.errors",
}
_AVAILABLE = sorted(
    name
    for name, home in _HOMES.items()
    if home.startswith("runtime.") or sys.hexversion >= 0x030A0000
)
if not TYPE_CHECKING:  # which can't read a computed list, and goes by the imports above
    __all__ = _AVAILABLE


class _Package(type(sys)):  # type: ignore[misc]
    """A module-level `__getattr__` would need Python 3.7."""

    def __getattr__(self, name: str) -> object:
        if name in _AVAILABLE:
            return getattr(__import__(f"{__name__}.{_HOMES[name]}", fromlist=[name]), name)
        if name in _HOMES:
            raise AttributeError(f"{__name__}.{name} needs Python 3.10; use the command here")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__(self) -> "list[str]":
        return sorted({*vars(self), *_AVAILABLE})


sys.modules[__name__].__class__ = _Package
