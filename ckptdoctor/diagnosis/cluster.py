"""A Dask cluster as an executor. Without workers it raises BrokenExecutor, and doesn't hang."""

import contextlib
import functools
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, InvalidStateError
from importlib import metadata
from typing import Any

from ckptdoctor.model import installation
from ckptdoctor.model.errors import UsageError
from ckptdoctor.remote import urls

CONNECT_SECONDS = 10
DESERTED_SECONDS = 120.0  # a cluster that scales with demand may start with no worker


def _deliver(future: Future[Any], task: Any) -> None:
    with contextlib.suppress(InvalidStateError):  # it was cancelled meanwhile
        try:
            future.set_result(task.result())
        except BaseException as error:
            future.set_exception(error)


def _start_delivery(future: Future[Any], task: Any) -> None:
    """A fetch never ends if the client closes meanwhile, and Dask's thread would block the exit."""
    threading.Thread(target=_deliver, args=(future, task), daemon=True).start()


class Cluster(Executor):
    """Dask's own executor leaves a future pending when the fetching of its result fails."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.threads: int = sum(client.nthreads().values())
        self.waiting: dict[Future[Any], object] = {}
        self.lost: str | None = None
        self.closing = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        if self.lost or self.client.status != "running":
            raise BrokenExecutor(self.lost or "the scheduler doesn't answer")
        task, future = self.client.submit(function, *arguments, pure=False, **named), Future[Any]()
        self.waiting[future] = task  # a task lives as long as something refers to it
        future.add_done_callback(self.waiting.pop)
        task.add_done_callback(functools.partial(_start_delivery, future))
        return future

    def _watch(self) -> None:
        staffed = time.monotonic()
        while not self.closing.wait(min(5, DESERTED_SECONDS / 4)):
            try:
                if self.client.nthreads():
                    staffed = time.monotonic()
                elif time.monotonic() - staffed > DESERTED_SECONDS:
                    self.lost = f"the cluster has had no worker for {DESERTED_SECONDS:g} seconds"
            except Exception:  # Dask has no one class for a connection that is gone
                self.lost = "the scheduler doesn't answer"
            for future in list(self.waiting) if self.lost else ():
                future.cancel()


@contextlib.contextmanager
def connected(address: str) -> Iterator[Cluster]:
    try:
        import distributed
    except ImportError:
        raise UsageError(f"a scheduler needs {installation.missing_extra('dask')}") from None
    for name in ("distributed", "distributed.client"):  # they log what they raise or recover from
        logging.getLogger(name).setLevel(logging.CRITICAL)
    where = urls.shown(address)
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except Exception as error:
        cause = urls.scrubbed(str(error), address)
        raise UsageError(f"can't reach a Dask scheduler at {where}: {cause}") from None
    with contextlib.closing(client):
        try:
            client.run_on_scheduler(metadata.version, "ckptdoctor")
            client.run(metadata.version, "ckptdoctor", on_error="raise")
        except metadata.PackageNotFoundError:
            raise UsageError(f"the scheduler at {where} and its workers need ckptdoctor") from None
        except OSError:  # a worker has just died, which the run will survive
            pass
        cluster = Cluster(client)
        try:
            yield cluster
        finally:
            cluster.closing.set()
