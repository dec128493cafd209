"""What stands where a checkpoint should be."""

from collections.abc import Iterator

from ckptdoctor.formats import registry
from ckptdoctor.formats.not_checkpoints import NotCheckpointRecord
from ckptdoctor.model.call import OWN_LOADER
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.rule import Rule, Stage, check_record
from ckptdoctor.runtime import wording

TOO_LARGE_HEADER = r"HeaderTooLarge|header too large"
LFS_POINTER = Rule(
    "lfs-pointer",
    Stage.FILE,
    Verdict.FAILS,
    "the file is a Git LFS pointer",
    "A clone without Git LFS, or a download of a repository's zip, holds about 130 bytes of text "
    "in place of each large file. Turning `weights_only` off, as torch suggests, doesn't help.",
    "Run `git lfs install` and `git lfs pull` in the clone, or download the file itself.",
    (r"invalid load key, 'v'", r"Unsupported operand 118\b", TOO_LARGE_HEADER),
)
ANNEX_POINTER = Rule(
    "annex-pointer",
    Stage.FILE,
    Verdict.FAILS,
    "the file is a git-annex pointer",
    "git-annex and DataLad keep the content elsewhere until it is asked for.",
    "Run `git annex get` or `datalad get` on the file.",
    (r"invalid load key, '/'", r"Unsupported operand 47\b"),
)
DVC_POINTER = Rule(
    "dvc-pointer",
    Stage.FILE,
    Verdict.FAILS,
    "the file is a DVC pointer",
    "A `.dvc` file names the content by its hash; the content is in a DVC remote.",
    "Run `dvc pull`, and load the file that the pointer names.",
    (r"Unsupported operand 111\b", r"could not find MARK"),
)
WEB_PAGE = Rule(
    "web-page",
    Stage.FILE,
    Verdict.FAILS,
    "the file is a web page or a server's error",
    "The download saved what the server answered: a login page, a quota notice, or the page "
    "about the file in place of the file.",
    "Download it again from a direct link, with the credentials that it needs.",
    (r"invalid load key, '[<{]'", r"Unsupported operand (60|123)\b", TOO_LARGE_HEADER),
)
EMPTY_FILE = Rule(
    "empty-file",
    Stage.FILE,
    Verdict.FAILS,
    "the file is empty",
    "Opening a file for writing empties it. A job that dies before its first write, or a "
    "download that never starts, leaves it so.",
    "Use an earlier checkpoint. A cache can be deleted and rebuilt.",
    (r"EOFError", r"HeaderTooSmall|header too small"),
)
ZERO_FILLED = Rule(
    "zero-filled",
    Stage.FILE,
    Verdict.FAILS,
    "the file starts with zeros",
    "Its space was reserved and never written, as after a power cut, a crashed network file "
    "system or an unfinished parallel download.",
    "Download or copy it again, or use an earlier checkpoint.",
    (r"invalid load key, '\\x00'", r"Unsupported operand 0\b", r"filename 'storages' not found"),
)
NOT_A_CHECKPOINT = Rule(
    "not-a-checkpoint",
    Stage.FILE,
    Verdict.FAILS,
    "the file is no checkpoint",
    "Its first bytes fit no format that is read here, or it is an archive of several files. It "
    "`fails` where its name or `--loader` says which loader gets it, and is otherwise `unknown`.",
    "Check the path. Unpack an archive, and inspect what is in it.",
    (r"invalid load key", r"Unsupported operand \d+", r"file in archive is not in a subdirectory"),
)

_FORMS = {
    "lfs": (LFS_POINTER, "this is a Git LFS pointer, not the file itself", "hash"),
    "annex": (ANNEX_POINTER, "this is a git-annex pointer, not the file itself", ""),
    "dvc": (DVC_POINTER, "this is a DVC pointer, not the file itself", "points to"),
    "html": (WEB_PAGE, "this is a web page, not a checkpoint", "title"),
    "api": (WEB_PAGE, "this is a server's error message, not a checkpoint", "it says"),
    "empty": (EMPTY_FILE, "the file is empty", ""),
    "zeros": (ZERO_FILLED, "the file starts with zeros where its header should be", ""),
    "bundle": (NOT_A_CHECKPOINT, "this is an archive, not one checkpoint", "it is"),
    "text": (NOT_A_CHECKPOINT, "this is text, not a checkpoint", "it starts"),
    "unknown": (NOT_A_CHECKPOINT, "this is no checkpoint of a known format", "first bytes"),
}
_FIRST_BYTES = {"lfs": "v", "html": "<"}


@check_record(NotCheckpointRecord)
def impostor(case: Case, record: NotCheckpointRecord) -> Iterator[Finding]:
    rule, message, label = _FORMS[record.kind]
    details = [(label, record.detail)] if record.detail else []
    if (size := record.expected_size) is not None:
        details.append(("should be", f"{wording.size(size)} ({size:,} bytes)"))
    error = "EOFError: Ran out of input" if record.kind == "empty" else None
    if byte := _FIRST_BYTES.get(record.kind):
        refusal = f"Unsupported operand {ord(byte)}"
        error = refusal if case.is_restricted else f"invalid load key, '{byte}'."
    if registry.format_named_by(case.call.suffix):  # its loader is no unpickler
        error = None
    if case.facts.damage:
        return
    if case.call.loader == OWN_LOADER:
        yield NOT_A_CHECKPOINT.doubt(
            "the format of this file is not recognised",
            details=tuple(details),
            advice=("if it is meant for a loader such as torch.load, name that with --loader",),
        )
    else:
        yield rule.finding(message, details=tuple(details), error_text=error, advice=(rule.cure,))
