"""Rules as the user reads them."""

import textwrap
from collections.abc import Sequence
from typing import Any

from ckptdoctor.report.commands import Invocation
from ckptdoctor.report.terminal import STYLES, Terminal
from ckptdoctor.rules.rule import Rule

WIDTH = 96


def as_json(rule: Rule) -> dict[str, Any]:
    return {
        "code": rule.code,
        "severity": rule.severity.value,
        "summary": rule.summary,
        "explanation": rule.explanation,
        "cure": rule.cure,
        "blames_file": rule.blames_file,
    }


def show_list(out: Terminal, rules: Sequence[Rule]) -> None:
    out.rows(((rule.code, rule.summary) for rule in rules), indent=0)


def show(out: Terminal, rules: Sequence[Rule], invocation: Invocation, from_error: bool) -> None:
    if from_error:
        out.line("Possible causes, the closest match first:" if rules[1:] else "The likely cause:")
        out.line()
    for rule in rules:
        out.line(
            (f"{rule.severity}[{rule.code}]", STYLES[rule.severity]), (f": {rule.summary}", "bold")
        )
        blameless = "" if rule.blames_file else " No file is at fault: clearing a cache won't help."
        for paragraph in (rule.explanation + blameless, f"help: {rule.cure}"):
            for line in textwrap.wrap(paragraph, WIDTH, break_on_hyphens=False):
                out.line("  ", line)
        out.line()
    if from_error and any(rule.blames_file for rule in rules):
        verb = "tell them apart" if rules[1:] else "be sure"
        out.line(
            f"To {verb}, run this in the environment that fails; it prints the code that holds:"
        )
        out.line("  ", invocation.line("inspect", "FILE"))
