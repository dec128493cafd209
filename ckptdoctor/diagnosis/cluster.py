"""A Dask cluster as an executor that breaks, and doesn't wait for ever, when its workers go."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from importlib import metadata
from typing import Any

from ckptdoctor.model.errors import UsageError
from ckptdoctor.remote import urls

CONNECT_SECONDS = 10
DESERTED_SECONDS = 120.0  # a cluster that scales with demand may start with no worker


class Cluster(Executor):
    def __init__(self, client: Any) -> None:
        self.client, self.inner = client, client.get_executor(pure=False)
        self.waiting: set[Future[Any]] = set()
        self.lost: str | None = None
        self.closing = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        if self.lost or self.client.status != "running":
            raise BrokenExecutor(self.lost or "the scheduler doesn't answer")
        future: Future[Any] = self.inner.submit(function, *arguments, **named)
        self.waiting.add(future)
        future.add_done_callback(self.waiting.discard)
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
def connected(address: str) -> Iterator[Executor]:
    try:
        import distributed
    except ImportError:
        raise UsageError("a scheduler needs an extra: pip install 'ckptdoctor[dask]'") from None
    for name in ("distributed", "distributed.client"):  # they log what they raise or recover from
        logging.getLogger(name).setLevel(logging.CRITICAL)
    where = urls.shown(address)
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except Exception as error:
        cause = urls.scrubbed(str(error), address)
        raise UsageError(f"can't reach a Dask scheduler at {where}: {cause}") from None
    try:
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
    finally:
        client.close()
