"""Says whether a checkpoint loads in a given environment, and converts it so that it does.

This file is valid from Python 3.6 on and imports nothing until a name is used, because the
guard runs inside other people's programs.
"""

import sys

__version__ = "0.1.0"

_HOMES = {
    "inspect": "operations.inspection",
    "Report": "operations.inspection",
    "FileReport": "diagnosis.result",
    "convert": "operations.converting",
    "repair": "operations.converting",
    "Outcome": "operations.converting",
    "diff": "operations.comparing",
    "Finding": "model.findings",
    "Severity": "model.findings",
    "Verdict": "model.findings",
    "CkptDoctorError": "model.errors",
}
__all__ = sorted(_HOMES)


class _Package(type(sys)):  # type: ignore[misc]
    """A module-level `__getattr__` would need Python 3.7."""

    def __getattr__(self, name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(__import__(f"{__name__}.{_HOMES[name]}", fromlist=[name]), name)


sys.modules[__name__].__class__ = _Package
