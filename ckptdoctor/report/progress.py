"""A progress bar on stderr. It shows only on a terminal, and only once a run proves slow."""

import contextlib
import functools
import sys
import time
from collections.abc import Generator, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from ckptdoctor.model.progress import watched_by

if TYPE_CHECKING:
    from rich.progress import Progress

QUIET_SECONDS = 0.3
REDRAW_SECONDS = 0.1
Item = TypeVar("Item")


def _rich_bar(label: str, total: int, counts_files: bool) -> "Progress":
    from rich import progress
    from rich.console import Console

    amount = progress.MofNCompleteColumn() if counts_files else progress.TaskProgressColumn()
    bar = progress.Progress(
        label,
        progress.BarColumn(),
        amount,
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        auto_refresh=False,  # its thread would keep workers from being forked
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("", total=total)
    return bar


class _Bar:
    def __init__(self, label: str, total: int, counts_files: bool) -> None:
        self.make = functools.partial(_rich_bar, label, total, counts_files)
        self.drawn: Progress | None = None
        self.due = time.monotonic() + QUIET_SECONDS

    def show(self, done: float) -> None:
        if time.monotonic() >= self.due:
            bar = self.drawn = self.drawn or self.make()
            self.due = time.monotonic() + REDRAW_SECONDS
            bar.update(bar.task_ids[0], completed=done)
            bar.refresh() if bar.live.is_started else bar.start()

    def hide(self) -> None:
        if self.drawn:
            self.drawn.stop()


def _is_terminal() -> bool:
    return bool(sys.stderr and sys.stderr.isatty())


@contextlib.contextmanager
def watching_reads(label: str) -> Iterator[_Bar]:
    """A bar that follows the reading of values."""
    bar = _Bar(label, 1, counts_files=False)
    try:
        with watched_by(bar.show) if _is_terminal() else contextlib.nullcontext():
            yield bar
    finally:
        bar.hide()


def tracked(
    items: Iterable[Item], total: int, prints: bool, by_reads: bool = False
) -> Generator[Item, None, None]:
    """`prints` says that each item is written to stdout, where the bar may be in its way."""
    if (total < 2 and not by_reads) or not _is_terminal():
        yield from items
        return
    shares_screen = prints and sys.stdout.isatty()
    with contextlib.ExitStack() as stack:
        if by_reads:
            bar = stack.enter_context(watching_reads("Reading values"))
        else:
            bar = _Bar("Inspecting", total, counts_files=True)
            stack.callback(bar.hide)
        for done, item in enumerate(items, 1):
            if shares_screen:
                bar.hide()
            yield item
            if not by_reads:
                bar.show(done)
