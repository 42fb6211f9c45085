"""Greedy episodes, scored on the environment's own reward and played on envs of their own."""

import functools

import numpy as np
import torch
from torch import Tensor

from rl_lightning.engine import Engine, RandomStream, native_kernels
from rl_lightning.envs.actions import Actions
from rl_lightning.envs.adapter import GymnasiumEnvs
from rl_lightning.envs.batched import Envs, Policy
from rl_lightning.envs.task import Task
from rl_lightning.envs.tensor import TensorEnvs

SELECTION_STARTS = 1_000_000
"""Evaluation during training resets with seeds from here up. Final scores use seeds from 0."""

FRESH_STARTS = 2_000_000
"""Confirming that a task is solved uses each seed from here up once."""

MAX_OPEN_ENVS = 256  # real envs can be large, so many episodes are played in rounds
MAX_TENSOR_ENVS = 2**17


class Evaluator:
    """Every seed of a population plays the same starts, at every evaluation."""

    def __init__(
        self, task: Task, seeds: int, policy: Policy, actions: Actions, engine: Engine, tensor: bool
    ) -> None:
        self.task, self.seeds, self.policy, self.actions = task, seeds, policy, actions
        self.engine, self.physics = engine, task.physics if tensor else None
        self.envs: dict[int, Envs] = {}

    @torch.no_grad()
    def returns(self, episodes: int, first_start: int, members: np.ndarray | None = None) -> Tensor:
        """True returns `[S, episodes]`; they mean nothing for seeds that `members` leaves out."""
        starts = list(range(first_start, first_start + episodes))
        fitting = MAX_TENSOR_ENVS if self.physics else min(MAX_OPEN_ENVS, 50 * self.seeds)
        width = max(1, fitting // self.seeds)
        device = self.engine.device
        with RandomStream(first_start, device=device), native_kernels.only(device):
            rounds = [self._play(starts[i : i + width], members) for i in range(0, episodes, width)]
        return torch.cat(rounds, 1).cpu()

    def _play(self, starts: list[int], members: np.ndarray | None) -> Tensor:
        envs = self._envs(len(starts))
        paid = (
            torch.where(valid, envs.layout.read(rows, "reward"), 0.0).double().sum(0)
            for rows, valid in envs.episodes(starts, members)
        )
        return functools.reduce(torch.add, paid)

    def _envs(self, width: int) -> Envs:
        if width not in self.envs:
            kind = TensorEnvs if self.physics else GymnasiumEnvs
            player = (self.policy, self.actions, self.engine, "evaluation")
            self.envs[width] = kind(self.task, (self.seeds, width), *player)
        return self.envs[width]

    def close(self) -> None:
        while self.envs:
            self.envs.popitem()[1].close()
