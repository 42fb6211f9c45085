"""Real Gymnasium envs stepped in a loop, in this process or shared among several."""

import multiprocessing
import signal
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rl_lightning.envs.spaces import flattener
from rl_lightning.envs.task import Task
from rl_lightning.types import UsageError

Order = tuple[int, Any]
"""An env's number, and the seed or action for it."""


class EnvGroup(gym.Env):
    """Envs by number, made on first use. A `gym.Env` only so that Gymnasium's workers host it."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, task: Task, share: int = 0, shares: int = 1) -> None:
        self.task, self.share, self.shares = task, share, shares
        self.flatten = flattener(task.observation_space)
        self.envs: dict[int, gym.Env] = {}

    def reset_some(self, orders: Sequence[Order]) -> np.ndarray:
        """Flat first observations, a row for each order."""
        rows = np.zeros((len(orders), self.task.obs_size), np.float32)
        for row, (number, seed) in enumerate(orders):
            if number % self.shares == self.share:
                result = self._env(number).reset(seed=seed)
                if not (isinstance(result, tuple) and isinstance(result[-1], dict)):
                    raise _old_api("reset must return (observation, info)")
                rows[row] = self._flat(result[0])
        return rows

    def step_some(self, orders: Sequence[Order]) -> np.ndarray:
        """The flat next observation, reward, terminated and truncated, a row for each order."""
        rows = np.zeros((len(orders), self.task.obs_size + 3), np.float32)
        for row, (number, action) in enumerate(orders):
            if number % self.shares == self.share:
                try:
                    obs, reward, terminated, truncated, _ = self.envs[number].step(action)
                except ValueError as error:
                    if "expected 5, got 4" not in str(error):
                        raise
                    raise _old_api("step returned four values, not five") from error
                rows[row, :-3] = self._flat(obs)
                rows[row, -3:-2], rows[row, -2], rows[row, -1] = reward, terminated, truncated
        return rows

    def _flat(self, obs: Any) -> np.ndarray:
        flat = self.flatten(obs)
        if len(flat) != self.task.obs_size:
            raise UsageError(
                f"{self.task.name} gave an observation of {len(flat)} numbers, "
                f"but its observation_space is {self.task.observation_space}"
            )
        return flat

    def _env(self, number: int) -> gym.Env:
        if number not in self.envs:
            self.envs[number] = self.task.make()
        return self.envs[number]

    def close(self) -> None:
        while self.envs:
            self.envs.popitem()[1].close()


class WorkerGroup:
    """An `EnvGroup` spread over subprocesses: each fills in the rows of its own envs."""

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

    def reset_some(self, orders: Sequence[Order]) -> np.ndarray:
        return np.sum(self.pool.call("reset_some", orders), axis=0)

    def step_some(self, orders: Sequence[Order]) -> np.ndarray:
        return np.sum(self.pool.call("step_some", orders), axis=0)

    def close(self) -> None:
        self.pool.close()


def _old_api(problem: str) -> UsageError:
    return UsageError(
        f"the env follows the old `gym` API: {problem}. In Gymnasium, reset(seed=...) returns "
        "(obs, info) and step returns (obs, reward, terminated, truncated, info); port the env, "
        "or wrap it with the shimmy package"
    )
