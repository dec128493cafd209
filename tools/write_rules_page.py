"""Writes docs/rules.md from the rule table. A test fails while the page is out of date."""

import textwrap
from pathlib import Path

from ckptdoctor.operations.explaining import all_rules

PAGE = Path(__file__).resolve().parent.parent / "docs" / "rules.md"
HEAD = """# Rules

Each finding has one of these codes, and `ckptdoctor explain CODE` prints its entry. The verdict
is the best that a file with the finding can have. `tools/write_rules_page.py` writes this page.

| Code | Severity | Verdict | Meaning |
|---|---|---|---|
"""


def page():
    rows, entries = [], []
    for rule in all_rules():
        link = f"[`{rule.code}`](#{rule.code})"
        rows.append(f"| {link} | {rule.severity} | {rule.effect} | {rule.summary} |\n")
        paragraphs = rule.explanation, f"**What to do.** {rule.cure}"
        wrapped = (textwrap.fill(text, 100, break_on_hyphens=False) for text in paragraphs)
        entries.append("\n\n".join((f"\n## {rule.code}", *wrapped)) + "\n")
    return HEAD + "".join(rows) + "".join(entries)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
