"""Caches as the user reads them, and as JSON."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ckptdoctor.model.findings import Severity, Verdict
from ckptdoctor.operations.cache_health import CacheHealth, Health
from ckptdoctor.operations.cache_upkeep import DELETED, LEFT, RESTORED, Action
from ckptdoctor.report import as_json, passed_over
from ckptdoctor.report.commands import Invocation, as_argument
from ckptdoctor.report.terminal import STYLES, Terminal
from ckptdoctor.rules import registry
from ckptdoctor.runtime import wording

# These speak of the environment, so one mention serves all entries.
SAID_ONCE = ("reader-unknown", "extra-missing", "torch-missing")
PLANNED = {"converted": "convert", RESTORED: "restore", DELETED: "delete", LEFT: "leave"}


def _row(out: Terminal, health: Health, top: str) -> None:
    verdict, name = health.verdict, os.path.relpath(health.entry.path, top)
    state = (str(verdict or health.entry.kind.label).ljust(11), STYLES[verdict] if verdict else "")
    codes = dict.fromkeys(f.code for f in health.findings if f.severity is not Severity.NOTE)
    said = f"  {', '.join(codes)}" if codes and verdict else ""
    out.line(wording.size(health.size).rjust(11), "  ", state, " ", name, (said, "dim"))


def show(out: Terminal, found: Sequence[CacheHealth]) -> None:
    said = set()
    for cache in found:
        aside = f", and {wording.size(cache.quarantined)} set aside" if cache.quarantined else ""
        size = f" ({cache.cache.label}): {wording.size(cache.size)}{aside}"
        out.line((cache.cache.path, "bold"), size)
        for health in sorted(cache.entries, key=lambda health: -health.size):
            _row(out, health, cache.cache.path)
        passed_over.show(out, cache.passed_over)
        out.line()
        for file in (file for health in cache.entries for file in health.files):
            for finding in file.findings:
                matters = registry.rule_of(finding.code).matters_in_a_cache
                is_minor = finding.severity is Severity.NOTE and not matters
                if not is_minor and finding.message not in said:
                    said |= {finding.message} if finding.code in SAID_ONCE else set()
                    out.finding(finding, file.path, file.loader, finding.advice)
                    out.line()


def show_actions(out: Terminal, actions: Sequence[Action], dry_run: bool) -> None:
    for verb, path, reason, size in actions:
        said = f"would {PLANNED.get(verb, verb)}" if dry_run else verb
        amount = f" ({wording.size(size)})" if size else ""
        out.line((said, "bold"), " ", path, amount, f": {reason}" if reason else "")
    if actions:
        out.line()


def show_total(out: Terminal, actions: Sequence[Action], dry_run: bool) -> None:
    done = [action for action in actions if action.verb != LEFT]
    if done:
        amount = f"{wording.count(len(done), 'item')}, {wording.size(sum(a.size for a in done))}"
        out.line(f"{amount}: {'would be ' * dry_run}{done[0].verb}.")
    elif not actions:
        out.line("The quarantine holds nothing for that.")


def show_summary(
    out: Terminal,
    found: Sequence[CacheHealth],
    labels: Sequence[str],
    invocation: Invocation,
    folders: Sequence[str],
    fix_flags: Sequence[str] | None,
) -> None:
    """`fix_flags` are those that a `--fix` needs; None if one has just run."""
    entries = [health for cache in found for health in cache.entries]
    verdicts = Counter(health.verdict for health in entries)
    tally = ", ".join(f"{verdicts[v]:,} {v}" for v in Verdict if verdicts[v])
    for label in labels if entries else ():
        out.line(("Target: ", "dim"), label)
    count = f"{len(entries):,} {'entry' if len(entries) == 1 else 'entries'}"
    total = wording.size(sum(cache.size for cache in found))
    out.line(f"{wording.count(len(found), 'cache')}, {count}, {total}{': ' * bool(tally)}{tally}.")
    paths = list(map(as_argument, folders))
    findings = [finding for health in entries for finding in health.findings]
    if fix_flags is not None and any(
        finding.severity is Severity.ERROR or finding.code == "leftover" for finding in findings
    ):
        line = invocation.line("cache", *paths, *invocation.flags(), *fix_flags, "--fix")
        out.line(("help: ", "bold"), line)
    if any(cache.quarantined for cache in found):
        for word, does in (("restore", "to undo"), ("purge", "to free the space")):
            out.line((f"{does}: ", "bold"), invocation.line("cache", word, *paths))


def _cache_fields(cache: CacheHealth) -> dict[str, Any]:
    entries = [
        {
            "path": health.entry.path,
            "kind": health.entry.kind.label,
            "size": health.size,
            "verdict": health.verdict and health.verdict.value,
            "files": [file.path for file in health.files],
        }
        for health in cache.entries
    ]
    sizes = {"size": cache.size, "quarantined": cache.quarantined}
    return {"path": cache.cache.path, "kind": cache.cache.label, **sizes, "entries": entries}


def emit(
    found: Sequence[CacheHealth],
    actions: Sequence[Action],
    dry_run: bool,
    labels: Sequence[str],
    invocation: Invocation,
) -> None:
    files = (file for cache in found for health in cache.entries for file in health.files)
    as_json.emit(
        targets=labels,
        files=[as_json.file_fields(file, invocation) for file in files],
        passed_over=passed_over.json_of([each for cache in found for each in cache.passed_over]),
        caches=[_cache_fields(cache) for cache in found],
        actions=[
            {"action": a.verb, "path": a.path, "reason": a.reason, "size": a.size} for a in actions
        ],
        dry_run=dry_run,
    )
