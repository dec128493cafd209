"""The faults that the files and folders of all libraries can have."""

import os
from collections.abc import Iterator

from ckptdoctor.model import installation
from ckptdoctor.model.call import loaders
from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.model.library_records import Flaw, FlawKind, LibraryRecord
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.checks.containers import WRONG_LOADER
from ckptdoctor.rules.checks.damage import CORRUPT, LIMIT, TRUNCATED
from ckptdoctor.rules.checks.not_checkpoints import LFS_POINTER
from ckptdoctor.rules.rule import Rule, Stage, check_record

PART_MISSING = Rule(
    "part-missing",
    Stage.FILE,
    Verdict.FAILS,
    "the folder lacks a file that belongs to it",
    "An index, a `state.json` or a configuration names a file that is not there, as after a "
    "download, copy or save that stopped early.",
    "Get the missing file, or save the folder again. In the hub cache, a load with a connection "
    "fetches it.",
    (
        r"\[E053\] Could not read meta",
        r"No such file.*(-of-\d{5}\.|state\.json|dataset_info\.json)",
        r"no file named \w*config\.json",
    ),
)
LINK_BROKEN = Rule(
    "link-broken",
    Stage.FILE,
    Verdict.FAILS,
    "a link leads to a file that is gone",
    "A snapshot in the hub cache holds only links into `blobs/`. Deleting a blob, or copying a "
    "snapshot without following its links, breaks them.",
    "`cache --fix` sets the link aside, and a load with a connection fetches the file again.",
    (r"LocalEntryNotFoundError", r"does not appear to have a file named"),
)
LEFTOVER = Rule(
    "leftover",
    Stage.FILE,
    Verdict.LOADS,
    "a job has not finished this file",
    "Downloads, `map` and joblib write under a temporary name, and rename when they are done. A "
    "job that is killed leaves the file behind, where it only takes room.",
    "`cache --fix` sets it aside, unless a job is still writing it.",
)
EXTRA_MISSING = Rule(
    "extra-missing",
    Stage.FILE,
    Verdict.UNKNOWN,
    "this tool needs another package to read the file",
    "Arrow files are read with pyarrow, and spaCy's with msgpack. They are extras, "
    "and belong where this tool runs, not in the target.",
    "Add the extra `arrow` or `spacy`, with the command that the finding gives. It fits the way "
    "that ckptdoctor was installed.",
)
READER_UNKNOWN = Rule(
    "reader-unknown",
    Stage.CONTAINER,
    Verdict.UNKNOWN,
    "the release that will read the folder is not known",
    "The interpreter lacks the library, the target gives it no single version, or nothing is "
    "known about how that release treats the folder. Damage is found all the same.",
    "Name the interpreter with `--python`, or the release with `--target datasets==3.6.0`.",
)

_FAULTS = {
    FlawKind.CUT: (TRUNCATED, "is cut short"),
    FlawKind.CUT_SILENTLY: (TRUNCATED, "is cut short, and reads without an error"),
    FlawKind.CORRUPT: (CORRUPT, "is corrupt"),
    FlawKind.POINTER: (LFS_POINTER, "was not fetched"),
    FlawKind.MISSING: (PART_MISSING, "is missing"),
    FlawKind.LINK: (LINK_BROKEN, "is a broken link"),
    FlawKind.LEFTOVER: (LEFTOVER, "is unfinished"),
    FlawKind.LIMIT: (LIMIT, "is past a limit"),
}
_AGAIN = "Get or save it again. In a cache, `cache --fix` sets it aside, to be made afresh."


def no_release(case: Case, library: str) -> Finding:
    where = "the interpreter has no" if case.environment.installation else "the target pins no"
    return READER_UNKNOWN.finding(
        f"{where} {library}, so only damage was looked for",
        advice=(f"name the reader with --python, or with --target {library}==VERSION",),
    )


def _advice(flaw: Flaw, rule: Rule) -> str:
    if rule in (TRUNCATED, CORRUPT):
        return _AGAIN
    if rule is LINK_BROKEN and "/blobs/" not in flaw.what.replace(os.sep, "/"):  # no hub's link
        return "Put back the file that it leads to, or replace the link with a copy of that file."
    return rule.cure


def report_flaw(flaw: Flaw) -> Finding:
    if flaw.fault is FlawKind.EXTRA:
        extra = flaw.what.rpartition("[")[2].removesuffix("]")
        advice = installation.install_command(extra)
        return EXTRA_MISSING.finding(f"reading this takes {flaw.what}", advice=(advice,))
    rule, state = _FAULTS[flaw.fault]
    is_quiet = flaw.fault is FlawKind.CUT_SILENTLY or not flaw.is_needed
    is_later = not flaw.is_needed and rule.effect is Verdict.FAILS
    subject = flaw.member.rpartition("/")[2] or "a file"
    return rule.finding(
        f"{subject if flaw.member or rule is PART_MISSING else 'the file'} {state}: {flaw.what}",
        effect=Verdict.UNUSABLE if is_quiet and rule.effect is Verdict.FAILS else rule.effect,
        member=flaw.member or None,
        notes=("the load doesn't read it, but the `map` that wrote it will reuse it",) * is_later,
        advice=(_advice(flaw, rule),),
    )


@check_record(LibraryRecord)
def flawed(case: Case, record: LibraryRecord) -> Iterator[Finding]:
    yield from map(report_flaw, record.flaws)
    loader = loaders().get(case.call.loader)
    # With a model's folder, a loader of files speaks of the weight files in it.
    is_of_weights = record.loaded_weight_files() and not (loader and loader.reads_folders)
    if not record.is_read_by(case.call.loader) and not is_of_weights:
        message = f"{case.call.loader} doesn't read this: {record.label}"
        yield WRONG_LOADER.finding(message, advice=(f"use {record.loader}",))
