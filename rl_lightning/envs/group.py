"""Real Gymnasium envs stepped in a loop, in this process or shared among several."""

import logging
import multiprocessing
import signal
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rl_lightning.envs.task import Task
from rl_lightning.types import UsageError

log = logging.getLogger(__name__)

Order = tuple[int, Any]
"""An env's number, and the seed or action for it."""


Stepped = tuple[np.ndarray, Any, Any, Any]
"""The flat next observation, the reward, terminated and truncated."""


def group_of(task: Task, workers: int) -> "EnvGroup | WorkerGroup":
    if workers and multiprocessing.current_process().daemon:  # as Dask's workers are
        log.warning("This process may start no others, so it steps the env_workers' envs itself.")
        workers = 0
    return WorkerGroup(task, workers) if workers else EnvGroup(task)


class EnvGroup(gym.Env):
    """Envs by number, made on first use. A `gym.Env` only so that Gymnasium's workers host it.

    Its results are for its own share of the orders, in their order.
    """

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, task: Task, share: int = 0, shares: int = 1) -> None:
        self.task, self.share, self.shares, self.flat = task, share, shares, task.flattener()
        self.envs: dict[int, gym.Env] = {}

    def reset_some(self, orders: Sequence[Order]) -> list[np.ndarray]:
        results = []
        for number, seed in orders:
            if number % self.shares == self.share:
                result = self._env(number).reset(seed=seed)
                if not (isinstance(result, tuple) and isinstance(result[-1], dict)):
                    raise _old_api("reset must return (observation, info)")
                results.append(self.flat(result[0]))
        return results

    def step_some(self, orders: Sequence[Order]) -> list[Stepped]:
        results = []
        for number, action in orders:
            if number % self.shares == self.share:
                try:
                    obs, reward, terminated, truncated, _ = self.envs[number].step(action)
                except ValueError as error:
                    if "expected 5, got 4" not in str(error):
                        raise
                    raise _old_api("step returned four values, not five") from error
                results.append((self.flat(obs), reward, terminated, truncated))
        return results

    def _env(self, number: int) -> gym.Env:
        if number not in self.envs:
            self.envs[number] = self.task.make()
        return self.envs[number]

    def close(self) -> None:
        while self.envs:
            self.envs.popitem()[1].close()


class WorkerGroup:
    """An `EnvGroup` spread over subprocesses."""

    def __init__(self, task: Task, workers: int) -> None:
        def host(share: int) -> Callable[[], gym.Env]:
            def make() -> gym.Env:
                if multiprocessing.current_process().name.startswith("Worker<"):
                    # The parent finishes its block before it stops, and needs us for that.
                    signal.signal(signal.SIGINT, signal.SIG_IGN)
                return EnvGroup(task, share, workers)

            return make

        self.pool = gym.vector.AsyncVectorEnv(
            [host(i) for i in range(workers)], shared_memory=False
        )

    def reset_some(self, orders: Sequence[Order]) -> list[np.ndarray]:
        return self._call("reset_some", orders)

    def step_some(self, orders: Sequence[Order]) -> list[Stepped]:
        return self._call("step_some", orders)

    def _call(self, name: str, orders: Sequence[Order]) -> list[Any]:
        shares = list(map(iter, self.pool.call(name, orders)))
        return [next(shares[number % len(shares)]) for number, _ in orders]

    def close(self) -> None:
        self.pool.close()


def _old_api(problem: str) -> UsageError:
    return UsageError(
        f"the env follows the old `gym` API: {problem}. In Gymnasium, reset(seed=...) returns "
        "(obs, info) and step returns (obs, reward, terminated, truncated, info); port the env, "
        "or wrap it with the shimmy package"
    )
