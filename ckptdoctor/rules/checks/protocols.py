"""Whether this Python reads the pickle's opcodes and strings."""

from collections.abc import Iterator

from ckptdoctor.knowledge.profile import Profile
from ckptdoctor.model.call import TORCH_LOAD
from ckptdoctor.model.facts import PickleFacts
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.model.fixes import DecodeStrings, LowerProtocol
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.rule import Rule, Stage, check_pickle

PICKLE_PROTOCOL = Rule(
    "pickle-protocol",
    Stage.PICKLE,
    Verdict.FAILS,
    "this Python can't read the pickle's protocol",
    "Protocol 3 needs Python 3.0, protocol 4 needs 3.4, and protocol 5 needs 3.8.",
    "Run `convert`, or use a newer Python.",
    (r"unsupported pickle protocol",),
)
PYTHON2_STRINGS = Rule(
    "python2-strings",
    Stage.PICKLE,
    Verdict.FAILS,
    "the file has Python 2 strings that Python 3 can't decode",
    "A Python 2 `str` may be text or bytes. `pickle.load` and torch up to 1.3 decode it as ASCII, "
    "later releases as UTF-8, and neither fits the bytes of a numpy array or a date.",
    'Run `convert`, which tells text from bytes. `encoding="latin1"` also loads the file, but '
    "garbles text that is not ASCII.",
    (r"UnicodeDecodeError: '(ascii|utf-8)' codec can't decode",),
)

# The first Python that reads each protocol. Source: the documentation of the pickle module.
FIRST_READER = {3: (3, 0), 4: (3, 4), 5: (3, 8)}


def highest_protocol(python: Profile) -> int:
    return max(
        (number for number, first in FIRST_READER.items() if python.minor >= first), default=2
    )


@check_pickle
def protocol(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    python = case.environment.python
    if pickle.protocol > (highest := highest_protocol(python)):
        yield PICKLE_PROTOCOL.finding(
            f"{python} can't read pickle protocol {pickle.protocol}",
            details=(("you have", f"{python}, which reads up to protocol {highest}"),),
            error_text=f"ValueError: unsupported pickle protocol: {pickle.protocol}",
            advice=("use Python {}.{} or newer".format(*FIRST_READER[pickle.protocol]),),
            fixes=(LowerProtocol(highest),),
        )


@check_pickle
def strings(case: Case, pickle: PickleFacts) -> Iterator[Finding]:
    if case.environment.python.minor < (3,):
        return
    by_torch = case.torch if case.call.loader == TORCH_LOAD else None
    reads_utf8 = by_torch is not None and by_torch.loading("containers", "python 2 text") == "ok"
    use = case.forms.get("python 2 bytes") or (
        None if reads_utf8 else case.forms.get("python 2 text")
    )
    if use:
        codec = "utf-8" if reads_utf8 else "ascii"
        yield PYTHON2_STRINGS.finding(
            f"a Python 2 string in the file can't be decoded as {codec}",
            offset=use.offset,
            error_text=f"UnicodeDecodeError: '{codec}' codec can't decode byte ...",
            fixes=(DecodeStrings(),),
        )
