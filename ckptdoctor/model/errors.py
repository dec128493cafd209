"""The errors that reach a caller. Damage in a file is not one of them: it is a finding."""


class CkptDoctorError(Exception):
    """A request that can't be carried out. The message names the cause."""


class UsageError(CkptDoctorError, ValueError):
    """An option, target or interpreter that makes no sense."""


class Unreadable(CkptDoctorError):
    """The bytes could not be read or written, which says nothing about their content."""


class Refusal(CkptDoctorError):
    """A conversion that would lose or change something."""


class LimitExceeded(CkptDoctorError):
    """The input is past one of the limits in `limits.py`."""


class LeftToParent(Exception):
    """A worker process leaves the file to its parent, which rehearses and asks the index."""
