"""Chooses where many files are examined: here, in processes, in threads or on an executor."""

import contextlib
import functools
import os
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING

from ckptdoctor import __version__
from ckptdoctor.diagnosis import tasks
from ckptdoctor.diagnosis.examination import Observation
from ckptdoctor.diagnosis.judge import Judge
from ckptdoctor.diagnosis.options import Depth
from ckptdoctor.diagnosis.result import FileReport
from ckptdoctor.model.errors import UsageError
from ckptdoctor.remote import urls

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from ckptdoctor.diagnosis.worker_pool import WorkerPool

# With fewer files and fewer bytes than these, starting processes costs more than it saves.
FEW_FILES, FEW_BYTES = 64, 1 << 22
REQUESTS_AT_ONCE = 16
BORROWED_WIDTH = 16  # workers that an executor is taken to have, unless `jobs` says more


def cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def _is_little(paths: Sequence[str]) -> bool:
    if len(paths) >= FEW_FILES:
        return False
    try:
        return sum(map(os.path.getsize, paths)) < FEW_BYTES
    except (OSError, ValueError):
        return True


def _pool(
    paths: Sequence[str], judge: Judge, depth: Depth, jobs: int | None, executor: "Executor | None"
) -> "WorkerPool | None":
    is_remote = 2 * sum(map(urls.is_url, paths)) > len(paths)
    if jobs is None and depth.values and sum(not os.path.isdir(path) for path in paths) < 2:
        jobs = 1  # only this process can show the progress within a file
    elif jobs is None:
        jobs = REQUESTS_AT_ONCE if is_remote else 1 if _is_little(paths) else cores()
    jobs = max(1, min(jobs, len(paths)))
    if executor is None and jobs <= 1:
        return None

    from concurrent.futures import ThreadPoolExecutor

    from ckptdoctor.diagnosis.worker_pool import WorkerPool, processes

    reading = functools.partial(tasks.observe_all, __version__, os.getcwd(), depth)
    if executor is not None:
        spare = functools.partial(processes, min(jobs, cores()), judge)
        return WorkerPool(reading, max(jobs, BORROWED_WIDTH), spare, executor)
    if is_remote:  # the time goes into waiting, and threads share their connections
        return WorkerPool(reading, jobs, functools.partial(ThreadPoolExecutor, jobs))
    examining = functools.partial(tasks.examine_all, depth)
    return WorkerPool(examining, jobs, functools.partial(processes, jobs, judge))


def reports(
    paths: Sequence[str],
    judge: Judge,
    depth: Depth,
    jobs: int | None = 1,
    executor: "Executor | None" = None,
) -> Generator[FileReport, None, None]:
    """One for each path, in their order. With `jobs` None, as many workers as pay off."""
    if jobs is not None and jobs < 1:
        raise UsageError(f"the number of jobs is {jobs}, and must be at least 1")
    pool = _pool(paths, judge, depth, jobs, executor)
    if pool is None:
        yield from (tasks.examine_one(path, judge, depth) for path in paths)
        return
    with contextlib.closing(pool.results(paths)) as results:
        for result in results:
            yield tasks.judge_one(result, judge) if isinstance(result, Observation) else result
