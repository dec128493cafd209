"""Entries of a declared target that install something without saying what."""

from collections.abc import Iterator

from ckptdoctor.model.findings import Finding, Verdict
from ckptdoctor.rules.case import Case
from ckptdoctor.rules.rule import Rule, Stage, check
from ckptdoctor.runtime import wording

MOST_LISTED = 4

PIN_UNREAD = Rule(
    "pin-unread",
    Stage.USE,
    Verdict.LOADS,
    "a target doesn't say which version it installs",
    "An entry such as `torch @ file:///build/work`, `-e .` or a Git URL installs one version "
    "without naming it. For torch and numpy every release is then tried, and the verdict is "
    "`unknown` if they disagree. Another library counts as declared without a pin. What a folder "
    "or URL requires in turn is not looked up.",
    "In that environment, run `ckptdoctor env --json` or `pip list --format=freeze`, and use the "
    "output as the target.",
    is_note=True,
)
PIN_RANGE = Rule(
    "pin-range",
    Stage.USE,
    Verdict.LOADS,
    "a target allows several releases of a library",
    "The source of the newest and of the oldest was read from the package index, and both give the "
    "same verdict. Those between them were not read. Where the two disagree, the verdict is "
    "`unknown`.",
    "Pin the library with `==`.",
    is_note=True,
)


@check
def unread_pins(case: Case) -> Iterator[Finding]:
    pins = case.environment.unread_pins
    if not pins:
        return
    names = wording.some(dict.fromkeys(pin.name for pin in pins), MOST_LISTED)
    yield PIN_UNREAD.finding(
        f"the target gives no version for {names}",
        details=tuple((pin.name, pin.where) for pin in pins[:MOST_LISTED]),
        advice=("for the versions, use the output of `pip list --format=freeze` there",),
    )
