"""Real Gymnasium envs stepped in a loop, in this process or shared among several."""

import logging
import multiprocessing
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rl_lightning.envs import generators
from rl_lightning.envs.reading import Reading, Stepped
from rl_lightning.envs.task import Task

log = logging.getLogger(__name__)

Order = tuple[int, Any]
"""An env's number, and the seed or action for it."""


def may_start_workers() -> bool:
    return not multiprocessing.current_process().daemon  # as Dask's workers are


def group_of(task: Task, workers: int, seed: int) -> "EnvGroup | WorkerGroup":
    if workers and not may_start_workers():
        log.warning("This process may start no others, so it steps the env_workers' envs itself.")
        workers = 0
    return WorkerGroup(task, workers, seed) if workers else EnvGroup(task)


class EnvGroup(gym.Env):
    """Envs by number, made on first use. A `gym.Env` only so that Gymnasium's workers host it.

    Its results are for its own share of the orders, in their order.
    """

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, task: Task, share: int = 0, shares: int = 1) -> None:
        self.task, self.share, self.shares = task, share, shares
        self.envs: dict[int, Reading] = {}

    def reset_some(self, orders: Sequence[Order]) -> list[np.ndarray]:
        own = (order for order in orders if order[0] % self.shares == self.share)
        return [self._env(number).reset(seed=seed)[0] for number, seed in own]

    def step_some(self, orders: Sequence[Order]) -> list[Stepped]:
        envs, share, shares = self.envs, self.share, self.shares
        return [envs[number].step(action) for number, action in orders if number % shares == share]

    def info_keys(self) -> set[Any]:
        return self.task.info_keys

    def _env(self, number: int) -> Reading:
        if number not in self.envs:
            self.envs[number] = self.task.make_reading()
        return self.envs[number]

    def close(self) -> None:
        while self.envs:
            self.envs.popitem()[1].close()


class WorkerGroup:
    """An `EnvGroup` spread over subprocesses."""

    def __init__(self, task: Task, workers: int, seed: int) -> None:
        def host(share: int) -> Callable[[], gym.Env]:
            def make() -> gym.Env:
                if multiprocessing.current_process().name.startswith("Worker<"):
                    # The parent finishes its block before it stops, and needs us for that.
                    signal.signal(signal.SIGINT, signal.SIG_IGN)
                    generators.seed_all(hash((seed, share)))
                return EnvGroup(task.with_copies(), share, workers)

            return make

        # Any other start would run the user's script again, and lose the ids that it registered.
        start = "fork" if sys.platform == "linux" else None
        hosts = [host(i) for i in range(workers)]
        self.pool = gym.vector.AsyncVectorEnv(hosts, shared_memory=False, context=start)

    def reset_some(self, orders: Sequence[Order]) -> list[np.ndarray]:
        return self._call("reset_some", orders)

    def step_some(self, orders: Sequence[Order]) -> list[Stepped]:
        return self._call("step_some", orders)

    def info_keys(self) -> set[Any]:
        return set() if self.pool.closed else set().union(*self.pool.call("info_keys"))

    def _call(self, name: str, orders: Sequence[Order]) -> list[Any]:
        shares = list(map(iter, self.pool.call(name, orders)))
        return [next(shares[number % len(shares)]) for number, _ in orders]

    def close(self) -> None:
        self.pool.close()
