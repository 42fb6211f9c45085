"""Greedy episodes, scored on the true reward."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rl_lightning import rewards
from rl_lightning.data.pay import as_rewards_see
from rl_lightning.engine import Engine, RandomStream, native_kernels
from rl_lightning.envs import generators
from rl_lightning.envs.actions import Actions
from rl_lightning.envs.adapter import GymnasiumEnvs
from rl_lightning.envs.batched import Envs, Policy
from rl_lightning.envs.task import Task
from rl_lightning.envs.tensor import TensorEnvs
from rl_lightning.envs.turns import TakingTurns
from rl_lightning.types import SUCCESS, Transition

SELECTION_STARTS = 1_000_000
"""Evaluation during training resets with seeds from here up. Final scores use seeds from 0."""

FRESH_STARTS = 2_000_000
"""Confirming that a task is solved uses each seed from here up once."""

SUCCESS_RATE = 0.9  # what counts as solved, if success is the true reward
MAX_OPEN_ENVS = 256  # real envs can be large, so many episodes are played in rounds
MAX_OPEN_POOLS = 10  # each of these may have a process or threads of its own
MAX_TENSOR_ENVS = 2**17


Chunks = Iterator[tuple[Transition, Tensor]]
"""A round of whole episodes, so many steps `[T, S, E]` at a time, and which of those are real."""


class Scores(NamedTuple):
    """Each `[S, episodes]`. With an env that has no flag for it, nothing succeeds."""

    returns: np.ndarray
    successes: np.ndarray


class Goal(NamedTuple):
    threshold: float | None  # the mean true return that counts as solved
    why_none: str  # if the env has one that doesn't apply


def goal_of(task: Task, true_reward: object) -> Goal:
    if true_reward == rewards.env:
        return Goal(task.threshold, task.why_no_threshold)
    if true_reward == rewards.success:
        return Goal(SUCCESS_RATE, "")
    why = f"{task.name}'s threshold doesn't apply to the true reward {true_reward}"
    return Goal(None, "" if task.threshold is None else why)


class Evaluator:
    """Every seed of a population plays the same starts, at every evaluation."""

    def __init__(
        self,
        task: Task,
        seeds: int,
        policy: Policy,
        actions: Actions,
        engine: Engine,
        true_reward: rewards.Reward,
        tensor: bool,
    ) -> None:
        self.task, self.seeds, self.policy, self.actions = task, seeds, policy, actions
        self.engine, self.physics = engine, task.physics if tensor else None
        self.true_reward = true_reward
        self.envs: dict[tuple[int, bool], Envs] = {}

    def scores(self, episodes: int, first_start: int, members: np.ndarray | None = None) -> Scores:
        """They mean nothing for seeds that `members` leaves out."""
        rounds = self.rounds(self._sums, episodes, first_start, members)
        return Scores(*torch.cat(rounds, -1).numpy(force=True))

    @torch.no_grad()
    def rounds[R](
        self,
        summary: Callable[[Chunks], R],
        episodes: int,
        first_start: int,
        members: np.ndarray | None = None,
    ) -> list[R]:
        """The `summary` of each round, in which as many starts are played as fit at once."""
        starts, width = list(range(first_start, first_start + episodes)), self._width()
        is_feed = self.task.habits.ignores_seed
        goes_on = is_feed and first_start >= FRESH_STARTS  # or else a feed begins again
        if is_feed and (1, False) in self.envs:
            self.envs.pop((1, False)).close()
        device = self.engine.device
        with (
            RandomStream(first_start, device=device),
            generators.seeded(first_start),
            native_kernels.only(device),
        ):
            groups = (starts[i : i + width] for i in range(0, episodes, width))
            return [summary(self._play(self._envs(len(x), goes_on), x, members)) for x in groups]

    def _width(self) -> int:
        if self.physics:
            return max(1, MAX_TENSOR_ENVS // self.seeds)
        if self.task.sole or self.task.habits.ignores_seed:
            return 1
        most = MAX_OPEN_POOLS if self.task.is_vector else min(MAX_OPEN_ENVS, 50 * self.seeds)
        return max(1, most // self.seeds)

    def _play(self, envs: Envs, starts: list[int], members: np.ndarray | None) -> Chunks:
        for rows, valid in envs.episodes(starts, members):
            yield envs.layout.transitions(rows), valid
        envs.check()

    def _sums(self, chunks: Chunks) -> Tensor:
        sums = torch.zeros((), dtype=torch.float64, device=self.engine.device)
        for t, valid in chunks:
            both = torch.stack([self._true(t), t.info[SUCCESS]])
            sums = sums + torch.where(valid, both, 0).double().sum(1)
        return sums

    def _true(self, t: Transition) -> Tensor:
        if self.true_reward == rewards.env:
            return t.reward
        steps = as_rewards_see(t, self.task.observation_space, self.actions)
        return self.true_reward(steps).view_as(t.reward)

    def _envs(self, width: int, goes_on: bool) -> Envs:
        if (width, goes_on) not in self.envs:
            kind = TensorEnvs if self.physics else TakingTurns if self.task.sole else GymnasiumEnvs
            player = (self.policy, self.actions, self.engine, "evaluation")
            self.envs[width, goes_on] = kind(self.task, (self.seeds, width), *player)
        return self.envs[width, goes_on]

    def close(self) -> None:
        while self.envs:
            self.envs.popitem()[1].close()
