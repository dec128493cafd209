"""The end of an inspection: the causes, the releases that suit all files, and the tally."""

from collections.abc import Iterator, Sequence

from ckptdoctor.diagnosis.baseline import Transition
from ckptdoctor.diagnosis.summary import Cause, Releases, Summary
from ckptdoctor.model.findings import Verdict
from ckptdoctor.report.commands import Invocation
from ckptdoctor.report.terminal import STYLES, Terminal
from ckptdoctor.rules import registry
from ckptdoctor.runtime import wording

HEADINGS = {
    None: "By cause:",
    Transition.NEWLY_BROKEN: "Newly broken:",
    Transition.UNKNOWN: "Can't tell:",
    Transition.ALREADY_BROKEN: "Broken in the baseline too:",
    Transition.FIXED: "Ignored:",
    Transition.NONE: "Ignored:",
}


def _show_causes(out: Terminal, causes: Sequence[Cause]) -> None:
    counts = [wording.count(cause.files, "file") for cause in causes]
    wide, long = max(map(len, counts)), max(len(cause.code) for cause in causes)
    for cause, count in zip(causes, counts, strict=True):
        code = cause.code.ljust(long), STYLES[cause.effect]
        out.line(f"  {count:>{wide}}  ", code, f"  {registry.rule_of(cause.code).summary}")
        more = ", ..." if cause.files > len(cause.examples) else ""
        out.line((" " * (wide + 4) + ", ".join(cause.examples) + more, "dim"))


def _range(found: Releases) -> Iterator[str]:
    if found.hopeless:
        yield f"No release of torch loads {wording.count(found.hopeless, 'file')}."
    if not found.files:
        return
    if found.unsurveyed:
        yield f"No range of releases is known for {wording.count(found.unsurveyed, 'file')}."
    some = f"all {found.files:,} files"
    if found.hopeless or found.unsurveyed:
        some = f"the {wording.count(found.files, 'other file')}"
    text = f"torch {found.loads_on}" if found.loads_on else "no one release of torch"
    if found.loads_on_if_trusted != found.loads_on:
        text += f"; with weights_only=False, {found.loads_on_if_trusted}"
    given = found.given if found.loads_on_if_trusted else ()
    yield f"Loads {some}: {text}" + (f" (given {wording.some(given)})" if given else "")


def show(
    out: Terminal,
    summary: Summary,
    labels: Sequence[str],
    baseline_labels: Sequence[str],
    invocation: Invocation,
) -> None:
    causes = summary.causes
    if summary.files > 1:
        for heading in dict.fromkeys(HEADINGS.values()):
            if some := [cause for cause in causes if HEADINGS[cause.change] == heading]:
                out.line((heading, "bold"))
                _show_causes(out, some)
        for line in () if summary.has_blameless_torch else _range(summary.releases):
            out.line(line)
    for label in labels:
        out.line(("Target: ", "dim"), label)
    for label in baseline_labels:
        out.line(("Baseline: ", "dim"), label)
    tally = ", ".join(f"{n:,} {verdict}" for verdict in Verdict if (n := summary.verdicts[verdict]))
    if summary.changes:
        told = (Transition.NEWLY_BROKEN, Transition.ALREADY_BROKEN, Transition.FIXED)
        changes = (f"{summary.changes[c]:,} {c.value.replace('-', ' ')}" for c in told)
        tally += f"; {', '.join(changes)}"
    more = f" More: {invocation.line('explain', causes[0].code)}" if causes else ""
    out.line(f"{wording.count(summary.files, 'file')}: {tally}.{more}")
