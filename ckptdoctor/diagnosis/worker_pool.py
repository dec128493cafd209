"""Runs batches of paths in worker processes or threads, in order, and retries if a worker dies."""

import itertools
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, wait

from ckptdoctor.diagnosis import tasks
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.tasks import Result
from ckptdoctor.model.errors import UsageError

LARGEST_BATCH = 32
BATCHES_AHEAD = 4  # for each worker, so that one slow file leaves the others busy
MOST_PROCESSES_ON_WINDOWS = 61  # it can wait for no more
BatchResult = list[Result] | BaseException


def _leave_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _prepare(judge: Judge) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback from each worker on Ctrl-C
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    tasks.adopt(judge)


def processes(count: int, judge: Judge) -> Executor:
    """A forked worker starts at once, but forking is safe only on Linux and without threads."""
    method = "fork" if sys.platform == "linux" and threading.active_count() == 1 else "spawn"
    count = min(count, MOST_PROCESSES_ON_WINDOWS) if os.name == "nt" else count
    return ProcessPoolExecutor(count, multiprocessing.get_context(method), _prepare, (judge,))


class WorkerPool:
    def __init__(
        self,
        task: Callable[[Sequence[str]], list[Result]],
        width: int,
        start: Callable[[], Executor],
        borrowed: Executor | None = None,
    ) -> None:
        """`start` makes an executor when none is borrowed, and whenever the last one broke."""
        self.task, self.width, self.start = task, width, start
        self.executor = start() if borrowed is None else borrowed
        self.is_own = borrowed is None

    def _submit(self, batch: Sequence[str]) -> Future[list[Result]]:
        try:
            return self.executor.submit(self.task, batch)
        except (BrokenExecutor, RuntimeError) as error:  # the latter: it was shut down
            if self.is_own:
                self.executor.shutdown()
            else:
                logging.getLogger("ckptdoctor").warning(
                    "the workers are gone, so the remaining files are read here: %s", error
                )
            self.executor, self.is_own = self.start(), True
            return self.executor.submit(self.task, batch)

    @staticmethod
    def _outcome(future: Future[list[Result]]) -> BatchResult:
        while not future.done():  # `cancel` doesn't wake those who wait
            wait([future], timeout=1)
        error = BrokenExecutor("it was cancelled") if future.cancelled() else future.exception()
        if isinstance(error, UsageError):
            raise error
        return future.result() if error is None else error

    def _alone(self, path: str) -> Result:
        """Retries one file with nothing else running. Two more failures are the file's fault."""
        outcome = self._outcome(self._submit([path]))
        if not isinstance(outcome, list):
            outcome = self._outcome(self._submit([path]))
        return outcome[0] if isinstance(outcome, list) else tasks.failed(path, outcome)

    def results(self, paths: Sequence[str]) -> Generator[Result, None, None]:
        size = max(1, min(LARGEST_BATCH, len(paths) // (2 * BATCHES_AHEAD * self.width)))
        batches = (paths[start : start + size] for start in range(0, len(paths), size))
        pending: deque[tuple[Sequence[str], Future[list[Result]]]] = deque()
        try:
            while True:
                room = BATCHES_AHEAD * self.width - len(pending)
                pending.extend((b, self._submit(b)) for b in itertools.islice(batches, room))
                if not pending:
                    return
                if isinstance(first := self._outcome(pending[0][1]), list):
                    pending.popleft()
                    yield from first
                    continue
                settled = [(batch, self._outcome(future)) for batch, future in pending]
                pending.clear()
                for batch, outcome in settled:
                    yield from outcome if isinstance(outcome, list) else map(self._alone, batch)
        finally:
            for _, future in pending:
                future.cancel()
            if self.is_own:
                self.executor.shutdown(wait=not pending)
