"""Where arms run: in processes on this machine, or on a Dask cluster."""

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection, wait
from typing import Any

import torch

from rl_lightning.core.settings import Count
from rl_lightning.types import UsageError

CONNECT_SECONDS = 10


class LocalProcesses(Executor):
    """A pool of processes in which one that dies fails only the task that it was running.

    A `ProcessPoolExecutor` would fail all of them, so each process here has a pool to itself.

    Args:
        workers: How many processes; by default, one for each core that torch would use.
    """

    def __init__(self, workers: Count | None = None) -> None:
        cores = torch.get_num_threads()
        self.workers = workers or cores
        self._context = multiprocessing.get_context("spawn")
        self._lifeline, self._held_end = self._context.Pipe(duplex=False)
        self._start_with = (self._lifeline, max(1, cores // self.workers))
        self._threads, self._own = ThreadPoolExecutor(self.workers), threading.local()
        self._pools: list[ProcessPoolExecutor] = []

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._threads.submit(self._run, fn, *args, **kwargs)

    def _run(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(self._own, "pool"):
            self._own.pool = ProcessPoolExecutor(1, self._context, _start, self._start_with)
            self._pools.append(self._own.pool)
        try:
            return self._own.pool.submit(fn, *args, **kwargs).result()
        except BrokenProcessPool:
            del self._own.pool
            raise ChildProcessError(
                "the worker process died: it crashed, was killed or ran out of memory, or your "
                'script calls compare outside `if __name__ == "__main__":`'
            ) from None

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """With `cancel_futures`, tasks that are running end too."""
        self._threads.shutdown(wait=False, cancel_futures=cancel_futures)
        if cancel_futures:
            self._held_end.close()
        if wait:
            self._threads.shutdown()
            for pool in self._pools:
                pool.shutdown()
            self._held_end.close()
            self._lifeline.close()

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        self.shutdown(cancel_futures=kind is not None)


def _start(lifeline: Connection, threads: int) -> None:
    def exit_with_parent() -> None:
        wait([lifeline])  # returns once the parent has closed its end, or has been killed
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    torch.set_num_threads(threads)


@contextlib.contextmanager
def dask_cluster(address: str) -> Iterator[Executor]:
    """The workers of a running scheduler. It gives a lost worker's arm to another."""
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("a scheduler needs Dask: pip install distributed") from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"can't reach a Dask scheduler at {address}: {error}") from None
    with contextlib.closing(client):
        yield client.get_executor(pure=False)
