"""Damage, and what was put around a checkpoint."""

from collections.abc import Iterator

from ckptdoctor.model import bugs
from ckptdoctor.model.call import OWN_LOADER, TORCH_HUB
from ckptdoctor.model.facts import Damage, DamageKind, Format, Wrapper
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.model.fixes import Repack
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.rule import Rule, Stage, check
from ckptdoctor.runtime import wording

NO_DIRECTORY = "PytorchStreamReader failed reading zip archive: failed finding central directory"
TRUNCATED = Rule(
    "truncated",
    Stage.FILE,
    Verdict.FAILS,
    "the file is cut short",
    "A download, copy or save stopped early, or a job is still writing the file. The tensors "
    "before the cut are whole, and a zip that lost only its directory has lost nothing.",
    "Get the file again if you can. `repair` rebuilds a lost directory, and `repair --salvage` "
    "keeps the whole tensors.",
    (
        r"failed finding central directory",
        r"unexpected EOF|pickle data was truncated|EOFError",
        r"MetadataIncompleteBuffer|file not fully covered|[iI]nvalid ?[hH]eader ?[lL]ength",
        r"\[Errno 22\] Invalid argument",
    ),
)
SAVE_DIED = Rule(
    "save-died",
    Stage.FILE,
    Verdict.FAILS,
    "the save died before it wrote the value",
    "`torch.save` empties the file first. If pickling then fails, on a MemoryError or on "
    "something that can't be pickled, it leaves a header or a valid zip without `data.pkl`. "
    "Nothing is recoverable, and the file that was there before is gone.",
    "Use an earlier checkpoint. `ckptdoctor.save` keeps the old file when a save fails.",
    (r"failed locating file data\.pkl", r"EOFError"),
)
MEMBER_MISSING = Rule(
    "member-missing",
    Stage.FILE,
    Verdict.FAILS,
    "the archive lacks a member",
    "The pickle refers to a storage or to code that is not in the archive, as after unpacking "
    "and zipping only a part of it.",
    "Get the file again. `repair --salvage` keeps the whole tensors.",
    (r"failed locating file data/", r"file not found: .*/data/"),
)
CORRUPT = Rule(
    "corrupt",
    Stage.FILE,
    Verdict.FAILS,
    "the bytes contradict the format",
    "A part of the file was changed, or was written wrongly. A faulty disk or transfer can do "
    "that, and so can a tool that edits the file, or two ranks that save to one path at once.",
    "Use another copy or an earlier checkpoint.",
    (
        r"storage has wrong (byte )?size",
        r"invalid header or archive is corrupted",
        "invalid load key",
    ),
)
CHECKSUM = Rule(
    "checksum-mismatch",
    Stage.FILE,
    Verdict.UNUSABLE,
    "the content differs from its checksum",
    "Bytes changed after the save. torch doesn't compare the CRCs of a zip, so it loads the "
    "changed values without a word. Only `--deep` and `--sha256` look for this.",
    "Get the file again.",
    (r"CRC-32 check failed|Bad CRC-32|invalid hash value",),
)
LINE_ENDS = Rule(
    "line-ends",
    Stage.FILE,
    Verdict.FAILS,
    "a transfer changed the line ends",
    "git's `autocrlf`, FTP in text mode or an editor put a carriage return before every line "
    "feed. That can be undone where the result is a whole file again.",
    "Run `repair`, or get the file again in binary mode. Mark it `binary` in `.gitattributes`.",
    (r"STRING opcode argument must be quoted", r"No module named .*\\r", "insecure string pickle"),
)
LIMIT = Rule(
    "limit-exceeded",
    Stage.FILE,
    Verdict.UNKNOWN,
    "the file is past one of this tool's limits",
    "The limits bound the time and memory that a hostile file can take. Real checkpoints lie far "
    "below them.",
    "Don't load the file unless you know where it comes from.",
)
OPAQUE = Rule(
    "opaque-pickle",
    Stage.PICKLE,
    Verdict.UNKNOWN,
    "only running the pickle would show what it imports",
    "It computes a name, or imports by a `copyreg` extension code. No ordinary save does that.",
    "Don't load the file unless you know where it comes from.",
    (r"unregistered extension code",),
)
WRAPPED = Rule(
    "wrapped",
    Stage.FILE,
    Verdict.FAILS,
    "the checkpoint is inside a wrapper",
    "It was compressed or put in an archive, and the loader doesn't look inside. An archive that "
    "holds other files too may be a library's own format, such as `.nemo`; unless its name or "
    "`--loader` says who reads it, the verdict is `unknown`.",
    "Run `repair`, or unpack it.",
    (
        r"invalid load key, '(\\x1f|\\xfd)'|Unsupported operand (31|66|253)\b",
        r"filename 'storages' not found|file in archive is not in a subdirectory",
    ),
)
UNPACKED = Rule(
    "unpacked",
    Stage.FILE,
    Verdict.FAILS,
    "the archive was unpacked into a folder",
    "A checkpoint is a zip, so browsers and file managers unpack it. torch wants it whole.",
    "Load the original download, or run `repair` on the folder.",
    (r"IsADirectoryError", r"persistent id instruction was encountered"),
)
UNREADABLE = Rule(
    "unreadable",
    Stage.FILE,
    Verdict.UNKNOWN,
    "the path could not be read",
    "It doesn't exist, is no regular file, or may not be read. That says nothing of its content.",
    "Check the path and the permissions.",
    (r"FileNotFoundError|PermissionError",),
)
# No check yields this or the one before: `diagnosis` does, after an exception.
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
TRAILING_BYTES = Rule(
    "trailing-bytes",
    Stage.FILE,
    Verdict.LOADS,
    "bytes follow the end of the value",
    "One load reads one value. What follows may be further values or leftovers.",
    "Nothing, unless you expect more than one value.",
    is_note=True,
)
PARTLY_READ = Rule(
    "partly-read",
    Stage.FILE,
    Verdict.LOADS,
    "only the ends of a remote file were read",
    "In a local file the header of every storage is checked, which shows a hole in its middle. "
    "For a large remote one that would take a request each.",
    "Pass `--deep` for a zip, or `--sha256`; both download the file.",
    is_note=True,
)

_HARMS = {
    DamageKind.TRUNCATED: (TRUNCATED, "the file is cut short"),
    DamageKind.SAVE_DIED: (SAVE_DIED, "the save died, and nothing is recoverable"),
    DamageKind.MEMBER_MISSING: (MEMBER_MISSING, "a member is missing"),
    DamageKind.CORRUPT: (CORRUPT, "the file is corrupt"),
    DamageKind.CHECKSUM: (CHECKSUM, "the content has changed"),
    DamageKind.LINE_ENDS: (LINE_ENDS, "the line ends were changed beyond repair"),
    DamageKind.LIMIT: (LIMIT, "the file is past a limit"),
    DamageKind.OPAQUE: (OPAQUE, "the pickle can't be read without running it"),
}
_ERRORS: dict[tuple[DamageKind, str], str] = {
    (DamageKind.TRUNCATED, Format.ZIP): NO_DIRECTORY,
    (DamageKind.TRUNCATED, Format.TORCHSCRIPT): NO_DIRECTORY,
    (DamageKind.SAVE_DIED, Format.ZIP): "PytorchStreamReader failed locating file data.pkl",
    (DamageKind.SAVE_DIED, Format.LEGACY): "EOFError: Ran out of input",
}
# torch looks for the end of a zip in its last 64 KiB. Source: miniz, which torch bundles.
FARTHEST_ZIP_END = 0xFFFF
# What the reader of the legacy format says when the storages don't belong to the value.
_SIGNS_OF_TWO_SAVES = ("the list of storages differs", "elements is announced as")


def _advice(damage: Damage, kind: str) -> str:
    """The part of a rule's cure that fits this damage. It leaves the commands to the report."""
    if damage.harm is DamageKind.CORRUPT and kind is Format.SAFETENSORS:
        return (
            "Get the file again. If the original has the same fault, the program that wrote or "
            "edited its header is the cause; save the tensors again with the safetensors library."
        )
    if damage.harm is DamageKind.CORRUPT and any(
        sign in damage.what for sign in _SIGNS_OF_TWO_SAVES
    ):
        return (
            f"{CORRUPT.cure} This looks like a mix of two saves: if several ranks write to this "
            "path, save from one rank only."
        )
    if damage.harm is DamageKind.LINE_ENDS:
        return "Get the file again in binary mode. In git, mark it `binary` in `.gitattributes`."
    if damage.harm is DamageKind.CHECKSUM and damage.member is None:  # the user gave the hash
        return "Check that the hash is that of this file and version. If so, get the file again."
    if damage.harm is DamageKind.MEMBER_MISSING and kind is Format.FOLDER:
        return (
            "Copy the whole folder again, with its hidden files. If the save itself stopped "
            "early, use an earlier checkpoint."
        )
    rule, _ = _HARMS[damage.harm]
    return rule.cure.partition(" `repair")[0]


def _finding(case: Case, damage: Damage) -> Finding:
    rule, headline = _HARMS[damage.harm]
    details = []
    if damage.missing_bytes:
        details.append(("missing", f"at least {wording.count(damage.missing_bytes, 'byte')}"))
    for label, keys in (("whole", damage.whole), ("lost", damage.lost)):
        if keys:
            details.append((label, f"{wording.count(len(keys), 'tensor')}: {wording.some(keys)}"))
    can_salvage = damage.whole and case.facts.format is not Format.TORCHSCRIPT
    return rule.finding(
        f"{headline}: {damage.what}",
        details=tuple(details),
        member=damage.member,
        error_text=None if case.facts.wrappers else _ERRORS.get((damage.harm, case.facts.format)),
        fixes=(Repack(),) if damage.repairable else (),
        flags=("--salvage",) if can_salvage else (),
        advice=() if damage.repairable else (_advice(damage, case.facts.format),),
    )


@check
def damaged(case: Case) -> Iterator[Finding]:
    facts = case.facts
    if case.call.loader == OWN_LOADER and facts.format is Format.PICKLE and facts.damage:
        yield CORRUPT.doubt("it starts like a pickle and is none, so it may be of another format")
        return
    yield from (_finding(case, damage) for damage in facts.damage)
    if facts.is_sampled and not facts.damage:
        yield PARTLY_READ.finding("damage between its first and last bytes would go unseen")
    if facts.trailing_bytes and not facts.damage:
        extra = f"{wording.count(facts.trailing_bytes, 'byte')} follow"
        if facts.format in (Format.ZIP, Format.TORCHSCRIPT):
            if facts.trailing_bytes > FARTHEST_ZIP_END:
                yield CORRUPT.finding(
                    f"{extra} the zip", error_text=NO_DIRECTORY, fixes=(Repack(),)
                )
        else:
            yield TRAILING_BYTES.finding(f"{extra} the value; one load doesn't read them")


def _bundled(wrapper: Wrapper) -> Finding:
    return WRAPPED.doubt(
        f"this {wrapper.kind} file holds a checkpoint among other files, as some libraries save it",
        member=wrapper.member,
        advice=("for the checkpoint alone, run `repair` with -o and a name that ends in .pt",),
    )


def _is_unzipped_by_hub(case: Case, wrapper: Wrapper) -> bool:
    is_outermost = wrapper is case.facts.wrappers[0]
    is_by_hub = case.call.made_by == TORCH_HUB
    return is_by_hub and is_outermost and wrapper.kind == "zip" and wrapper.is_alone


@check
def wrapped(case: Case) -> Iterator[Finding]:
    fixes = (Repack(),) if case.facts.format is not Format.NONE else ()
    for wrapper in case.facts.wrappers:
        if wrapper.kind == "folder":
            yield UNPACKED.finding("this folder is a checkpoint that was unpacked", fixes=fixes)
        elif wrapper.kind == "crlf":
            yield LINE_ENDS.finding("a transfer in text mode changed the line ends", fixes=fixes)
        elif case.call.loader == OWN_LOADER:
            if wrapper.has_others:
                yield _bundled(wrapper)
        elif not case.call.unpacks(wrapper.kind) and not _is_unzipped_by_hub(case, wrapper):
            message = f"the checkpoint is inside a {wrapper.kind} file"
            yield WRAPPED.finding(message, member=wrapper.member, fixes=fixes)
