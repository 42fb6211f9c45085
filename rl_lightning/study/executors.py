"""Where a study trains: in processes on this machine, or on a Dask cluster."""

import contextlib
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import (
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    as_completed,
)
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

import cloudpickle
import torch

from rl_lightning import quiet
from rl_lightning.core.settings import Count, checking
from rl_lightning.envs.habits import WHY_ONE
from rl_lightning.study.conditions import Conditions
from rl_lightning.training import plan
from rl_lightning.types import UsageError

CONNECT_SECONDS = 10

# Jobs in threads of one process would only take turns, and each would count the other's time.
_one_at_a_time = threading.Lock()


class Failure(NamedTuple):
    """Text, as the user's own exception might not survive the way back from a worker."""

    error: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        summary = " ".join("".join(traceback.format_exception_only(error)).split())
        return cls(summary, "".join(traceback.format_exception(error)))


@checking
def choose_executor(
    design: Conditions,
    most_jobs: int,
    *,
    executor: Executor | None = None,
    scheduler: str | None = None,
    workers: Count | None = None,
) -> contextlib.AbstractContextManager[Executor | None]:
    """Local processes, unless there is another choice. None stands for this process."""
    if sum(choice is not None for choice in (executor, scheduler, workers)) > 1:
        raise UsageError("workers, scheduler and executor each say where arms run; give only one")
    if design.stays_here:
        if executor is not None or scheduler is not None or (workers or 1) > 1:
            why = WHY_ONE[design.task.habits.why_one]
            raise UsageError(f"arms can't be sent to workers with {design.task.name}, as {why}")
        return contextlib.nullcontext(None)
    if executor is not None:
        return contextlib.nullcontext(executor)
    if scheduler is not None:
        return dask_cluster(str(scheduler))
    plan.require_device(design.accelerator)
    return LocalProcesses(min(workers or torch.get_num_threads(), most_jobs))


def as_they_finish[T](
    jobs: Sequence[Callable[[], T]], executor: Executor | None
) -> Generator[tuple[int, T | Failure], None, None]:
    """Each job's place in the list, and its result."""
    if executor is None:
        yield from enumerate(map(_do, jobs))
        return
    futures = {executor.submit(_do, cloudpickle.dumps(job)): i for i, job in enumerate(jobs)}
    try:
        for future in as_completed(futures):
            lost = ConnectionError("the executor dropped this job")
            error = lost if future.cancelled() else future.exception()
            # The executor's own frames would say nothing about why a worker was lost.
            failure = error and Failure.of(error.with_traceback(None))
            yield futures[future], failure or future.result()
    finally:
        for future in futures:
            future.cancel()


def _do(job: Callable[[], Any] | bytes) -> Any:
    """To a worker it comes as bytes, as an executor's own pickle may not carry the user's code."""
    with _one_at_a_time, quiet.libraries():
        try:
            return (cloudpickle.loads(job) if isinstance(job, bytes) else job)()
        except Exception as error:
            return Failure.of(error)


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
                'script begins a study outside `if __name__ == "__main__":`'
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
