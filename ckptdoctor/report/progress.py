"""A progress bar on stderr. It shows only on a terminal, and only once a run proves slow."""

import sys
import time
from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

QUIET_SECONDS = 0.3
REDRAW_SECONDS = 0.1
Item = TypeVar("Item")


def _bar(total: int) -> "Progress":
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    bar = progress.Progress(
        "Inspecting",
        *columns,
        console=Console(stderr=True),
        auto_refresh=False,  # its thread would keep workers from being forked
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("", total=total)
    return bar


def tracked(items: Iterable[Item], total: int, prints: bool) -> Generator[Item, None, None]:
    """`prints` says that each item is written to stdout, where the bar may be in its way."""
    if total < 2 or not (sys.stderr and sys.stderr.isatty()):
        yield from items
        return
    bar, due = None, time.monotonic() + QUIET_SECONDS
    shares_screen = prints and sys.stdout.isatty()
    try:
        for done, item in enumerate(items, 1):
            if bar and shares_screen:
                bar.stop()
            yield item
            if time.monotonic() >= due:
                bar, due = bar or _bar(total), time.monotonic() + REDRAW_SECONDS
                bar.update(bar.task_ids[0], completed=done)
                bar.refresh() if bar.live.is_started else bar.start()
    finally:
        if bar:
            bar.stop()
