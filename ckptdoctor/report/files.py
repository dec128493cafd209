"""An inspection as the user reads it: each file, and the grid of releases."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ckptdoctor.diagnosis.baseline import Compared, Transition
from ckptdoctor.diagnosis.result import FileReport, MeasuredTensor, Survey
from ckptdoctor.formats import registry
from ckptdoctor.model.call import RANK_LOAD
from ckptdoctor.model.facts import Facts, Format, ZipRecord
from ckptdoctor.model.findings import NOT_CHECKED_CODE, Evidence, Finding, Severity, Verdict
from ckptdoctor.report.commands import Invocation, help_for
from ckptdoctor.report.terminal import STYLES, Terminal
from ckptdoctor.rules.checks.names import NAME_MISSING
from ckptdoctor.runtime import wording

MARKS = {Verdict.LOADS: "+", Verdict.UNKNOWN: "?", Verdict.UNUSABLE: "!", Verdict.FAILS: "."}
EVIDENCE = {
    Evidence.FILE: "from the files",
    Evidence.TABLE: "from measured releases",
    Evidence.SOURCE: "from the installed source",
    Evidence.WHEEL: "from the source on the package index",
    Evidence.REHEARSAL: "rehearsed",
    None: "from the files",
}
CHANGES = {
    Transition.NEWLY_BROKEN: " (newly broken)",
    Transition.ALREADY_BROKEN: " (broken in the baseline too)",
    Transition.FIXED: " (broken in the baseline only)",
}


def _format(facts: Facts) -> str:
    known = registry.formats().get(facts.format)
    title = (
        known.title if known else "no checkpoint" if facts.format is Format.NONE else facts.format
    )
    parts = [(facts.record and facts.record.title()) or str(title)]
    parts += [f"in {wrapper.kind}" for wrapper in reversed(facts.wrappers)]
    if isinstance(facts.record, ZipRecord) and facts.record.version:
        parts.append(f"archive version {facts.record.version}")
    if facts.pickle:
        parts.append(f"pickle protocol {facts.pickle.protocol}")
    return ", ".join((*parts, wording.size(facts.size)))


def _range(survey: Survey) -> str:
    is_open = any(verdict is Verdict.UNKNOWN for _, verdict in survey.verdicts)
    none = "no release of torch" + " for certain" * is_open
    text = f"torch {survey.loads_on}" if survey.loads_on else none
    if survey.trusted_loads_on:
        text += f"; with weights_only=False, {survey.trusted_loads_on}"
    has_any = survey.loads_on or survey.trusted_loads_on
    return text + (f" (given {wording.some(survey.given)})" if survey.given and has_any else "")


def _rows(file: FileReport, facts: Facts) -> Iterator[tuple[str, str]]:
    yield "format", _format(facts)
    if (tensors := facts.tensors).count:
        kinds = ", ".join(f"{count:,} {dtype}" for dtype, count in tensors.dtypes)
        tags = {tag: None for each in (facts, *facts.nested) for tag, _ in each.devices}
        where = f" on {wording.some(tags, 8)}" if tags else ""
        yield "tensors", f"{kinds}{where}, {wording.size(tensors.bytes)}"
    if facts.pickle and facts.pickle.names:
        names = sorted((name for name, _ in facts.pickle.names), key=lambda n: n.package == "torch")
        yield "imports", wording.some(names, len(names) if file.tensors is not None else 4)
    if facts.versions:
        yield "versions", ", ".join(f"{name} {version}" for name, version in facts.versions)
    for number, origin in enumerate(file.origins):
        yield (
            "" if number else "saved by",
            f"{origin.package} {origin.releases} ({origin.evidence})",
        )
    if file.is_torch_blameless:
        yield "torch", "its release is not the cause"
    elif file.survey:
        yield "loads on", _range(file.survey)


def _shared_cause(finding: Finding, file: FileReport) -> str | None:
    if file.loader == RANK_LOAD and finding.member:  # the files of ranks fail alike
        return re.sub(r"\d+", "", finding.message)
    if finding.code == NOT_CHECKED_CODE:
        return finding.message.partition(": ")[2]  # why there was no evidence
    is_moved = finding.code == NAME_MISSING.code and "you have" in dict(finding.details)
    return "moved" if is_moved else None


def show_findings(out: Terminal, file: FileReport, invocation: Invocation) -> None:
    """No advice is given twice, and findings with one cause are shown once."""
    given: set[str] = set()
    for finding, lines in zip(file.findings, help_for(file, invocation), strict=True):
        if cause := _shared_cause(finding, file):
            first, *others = (f for f in file.findings if _shared_cause(f, file) == cause)
            if finding is not first:
                continue
            if others:
                note = (
                    f"--json lists {wording.count(len(others), 'more finding')} with the same cause"
                )
                finding = replace(finding, notes=(*finding.notes, note))
        fresh = [line for line in lines if line.removeprefix("or ") not in given]
        given.update(line.removeprefix("or ") for line in lines)
        out.finding(finding, file.path, file.loader, fresh)


def _checked_rows(file: FileReport) -> Iterator[tuple[str, str]]:
    for number, check in enumerate(file.checked):
        where = f"{check.member}: " if check.member else ""
        yield "" if number else "checked", f"{where}{check.message} ({EVIDENCE[check.evidence]})"


def _statistics(entry: MeasuredTensor) -> Iterator[str]:
    sums = {"min": entry.min, "max": entry.max, "mean": entry.mean, "norm": entry.norm}
    for label, number in sums.items():
        if number is not None:
            yield f"{label} {number}" if isinstance(number, int) else f"{label} {number:.6g}"
    for label, count in (("NaN", entry.nan), ("infinite", entry.inf)):
        if count:
            yield f"{count:,} {label}"


def show(
    out: Terminal,
    file: FileReport,
    invocation: Invocation,
    brief: bool = False,
    healthy_parts: Sequence[str] = (),
) -> None:
    """`brief` is for one of many files: a healthy one takes a line."""
    by = f" with {file.loader}" if file.loader else ""
    link = ", on" if file.verdict is Verdict.LOADS else "; loads on"
    where = ""
    if brief and file.survey and file.survey.loads_on and not file.is_torch_blameless:
        where = f"{link} {_range(file.survey)}"
    change = CHANGES.get(file.change, "") if isinstance(file, Compared) else ""
    verdict = str(file.verdict), STYLES[file.verdict]
    out.line((file.path, "bold"), ": ", verdict, by, change, where)
    rows = list(_rows(file, file.facts)) if file.facts and not brief else []
    if own := file.by_library:
        cause = f": {own.cause}" if own.cause else ""
        rows.append(("library", f"{own.verdict} with --loader {own.loader}{cause}"))
    if not brief or file.verdict is Verdict.LOADS:
        rows += _checked_rows(file)
    if healthy_parts:
        rows.append(("intact", wording.some(healthy_parts)))
    out.rows(rows)
    for entry in file.tensors or ():
        columns = [entry.key or "(the value)", str(list(entry.shape)), entry.dtype, entry.device]
        columns += _statistics(entry) if isinstance(entry, MeasuredTensor) else []
        out.line("    " + "  ".join(columns))
    if not brief or any(finding.severity is not Severity.NOTE for finding in file.findings):
        show_findings(out, file, invocation)
        out.line()


def show_matrix(out: Terminal, files: Sequence[FileReport]) -> None:
    surveyed = [(file.path, file.survey.verdicts) for file in files if file.survey]
    if not surveyed:
        return
    releases = [release.split(".") for release, _ in surveyed[0][1]]
    majors = ((major + ".x" if minor == "0" else "").ljust(3) for major, minor in releases)
    out.line((" " + "".join(majors).rstrip(), "bold"))
    out.line(("".join(minor.rjust(2) + " " for _, minor in releases).rstrip(), "bold"))
    for path, verdicts in surveyed:
        marks = [(f" {MARKS[verdict]} ", STYLES[verdict]) for _, verdict in verdicts]
        out.line(*marks, " ", path)
    out.line(("   ".join(f"{mark} {verdict}" for verdict, mark in MARKS.items()), "dim"))
    out.line()
