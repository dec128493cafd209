from dataclasses import replace
from typing import Annotated

import typer

from ckptdoctor.cli import exits, signals
from ckptdoctor.cli.flags import Run, judging
from ckptdoctor.model.errors import UsageError
from ckptdoctor.report.terminal import Terminal

VERBS = ("restore", "purge")


def _restore_or_purge(run: Run, verb: str, folders: list[str], idle: float, dry_run: bool) -> None:
    from ckptdoctor.operations import cache_health, cache_upkeep
    from ckptdoctor.report import cache_listing

    actions: list[cache_upkeep.Action] = []
    for cache in cache_health.caches(folders, must_exist=False):
        if verb == "restore":
            actions += cache_upkeep.restore(cache, idle, dry_run)
        else:
            actions += cache_upkeep.purge(cache, dry_run)
    if run.as_json:
        cache_listing.emit((), actions, dry_run, (), run.invocation)
    else:
        cache_listing.show_actions(out := Terminal(), actions, dry_run)
        cache_listing.show_total(out, actions, dry_run)
    is_undone = any(action.verb == cache_upkeep.LEFT for action in actions)
    raise typer.Exit(exits.PROBLEM if is_undone else exits.FINE)


@judging
def command(
    run: Run,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[restore|purge] [FOLDER]...",
            help="Default: the caches of Hugging Face, torch hub and joblib on this machine.",
            show_default=False,
        ),
    ] = None,
    fix: Annotated[
        bool, typer.Option("--fix", help="Convert what can be, and set damage aside.")
    ] = False,
    deep: Annotated[bool, typer.Option("--deep", help="Read everything; check hashes.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what would be done.")
    ] = False,
    idle: Annotated[
        float,
        typer.Option(
            metavar="MINUTES",
            min=0,
            help="Where writers can't be seen, a file that changed this lately counts as in use.",
        ),
    ] = 60,
) -> None:
    """Show the size and health of caches, entry by entry.

    --fix deletes nothing: `cache restore` undoes it, and `cache purge` empties the quarantine.
    """
    signals.exit_cleanly()
    folders = list(words or ())
    if folders and folders[0] in VERBS:
        if fix or deep:
            raise UsageError(f"cache {folders[0]} takes neither --fix nor --deep")
        _restore_or_purge(run, folders[0], folders[1:], idle * 60, dry_run)

    from ckptdoctor.diagnosis.judge import Judge
    from ckptdoctor.operations import cache_health, cache_upkeep
    from ckptdoctor.report import cache_listing

    chosen = cache_health.caches(folders)
    judge = Judge(replace(run.options, prefers_library=True))
    examiner, found, actions = cache_health.Examiner(judge, deep), [], []
    for cache in chosen:
        if fix:
            done, health = cache_upkeep.Fixer(examiner, cache, idle * 60, dry_run).run()
            actions += done
        else:
            health = examiner.cache(cache)
        shown = (replace(e, files=tuple(map(run.shown, e.files))) for e in health.entries)
        found.append(replace(health, entries=tuple(shown)))
    if run.as_json:
        cache_listing.emit(found, actions, dry_run, judge.labels, run.invocation)
    else:
        cache_listing.show_actions(out := Terminal(), actions, dry_run)
        cache_listing.show(out, found)
        flags = None if fix and not dry_run else ["--deep"] * deep
        cache_listing.show_summary(out, found, judge.labels, run.invocation, folders, flags)
    raise run.exit(file for cache in found for entry in cache.entries for file in entry.files)
