"""The finding for a bug of our own. No check yields it: `diagnosis` does, after an exception."""

from ckptdoctor.model import bugs
from ckptdoctor.model.findings import Verdict
from ckptdoctor.rules.rule import Rule, Stage

INTERNAL_ERROR = Rule(
    bugs.INTERNAL_ERROR,
    Stage.FILE,
    Verdict.UNKNOWN,
    "a bug in ckptdoctor stopped the work",
    "ckptdoctor met an error that it has no answer for, so the file was not judged. The other "
    "files of an inspection still are, and the exit code is 2.",
    bugs.HOW_TO_REPORT,
    blames_file=False,
)
