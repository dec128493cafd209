"""Lines for a terminal. Everything passes through `printable`, and nothing is read as markup."""

import sys
from collections.abc import Iterable
from typing import TextIO

from ckptdoctor.model.findings import Finding, Severity, Verdict
from ckptdoctor.runtime.wording import printable

LONGEST_PART = 2_000
STYLES = {
    Severity.ERROR: "bold red",
    Severity.WARNING: "bold yellow",
    Severity.NOTE: "bold cyan",
    Verdict.LOADS: "bold green",
    Verdict.UNKNOWN: "bold yellow",
    Verdict.UNUSABLE: "bold red",
    Verdict.FAILS: "bold red",
}
StyledText = str | tuple[str, str]  # text, or text and its style


class Terminal:
    def __init__(self, stream: TextIO | None = None) -> None:
        from rich.console import Console  # slow to import, and not needed for JSON

        # Lines are never wrapped, so that a command can be copied whole.
        self.console = Console(file=stream or sys.stdout, soft_wrap=True, highlight=False)

    def line(self, *parts: StyledText) -> None:
        styled = [(part, "") if isinstance(part, str) else part for part in parts]
        if self.console.color_system is None:  # much faster, for long listings
            print(*(printable(text) for text, _ in styled), sep="", file=self.console.file)
        else:
            from rich.text import Text

            self.console.print(Text.assemble(*((printable(t), style) for t, style in styled)))

    def rows(self, rows: Iterable[tuple[str, str]], indent: int = 2) -> None:
        rows = list(rows)
        width = max((len(label) for label, _ in rows), default=0)
        for label, text in rows:
            self.line(" " * indent, (label.ljust(width), "dim"), "  ", _shortened(text))

    def finding(
        self, finding: Finding, where: str, loader: str | None, helps: Iterable[str]
    ) -> None:
        headline = f"{finding.severity}[{finding.code}]"
        self.line(
            (headline, STYLES[finding.severity]), (f": {_shortened(finding.message)}", "bold")
        )
        place = [where, finding.member and f"member {finding.member}"]
        place.append(finding.key_path and f"at {_shortened(finding.key_path)}")
        if finding.severity is not Severity.NOTE or any(place[1:]):
            self.line(("  --> ", "blue"), ", ".join(filter(None, place)))
        self.rows(finding.details, indent=4)
        notes = list(finding.notes)
        if finding.error_text:
            call = finding.raised_by or loader or "the load"
            notes.insert(0, f'{call} would say "{finding.error_text}"')
        if finding.depends_on:
            notes.append(f"this depends on the {finding.depends_on}, which the target leaves open")
        for note in notes:
            self.line(("  note: ", "bold"), _shortened(note))
        for line in helps:
            self.line(("  help: ", "bold"), line)


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_PART else text[:LONGEST_PART] + "..."
