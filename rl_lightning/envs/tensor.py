"""Envs whose physics are tensor operations, so that acting and stepping compile as one."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_lightning.engine import Engine
from rl_lightning.envs.actions import Actions
from rl_lightning.envs.batched import Envs, Policy
from rl_lightning.envs.classic import Physics
from rl_lightning.envs.layout import Rows
from rl_lightning.envs.task import Task
from rl_lightning.types import Transition

CHUNK = 32  # steps between looks at whether every episode has ended


@functools.lru_cache(maxsize=4096)
def start_state(physics: Physics, seed: int) -> np.ndarray:
    """The state in which Gymnasium's `reset(seed=seed)` starts."""
    return np.random.default_rng(seed).uniform(physics.start_low, physics.start_high)


class TensorEnvs(Envs):
    def __init__(
        self,
        task: Task,
        shape: tuple[int, int],
        policy: Policy,
        actions: Actions,
        engine: Engine,
        name: str,
    ) -> None:
        physics = task.physics
        assert physics
        self.physics, self.time_limit, self.shape = physics, task.time_limit, shape
        self.layout = task.layout(actions)
        self.policy, self.actions = policy, actions
        self.low = torch.tensor(physics.start_low, device=engine.device)
        self.span = torch.tensor(physics.start_high, device=engine.device) - self.low
        self.state = self.low.repeat(*shape, 1)
        self.elapsed = torch.zeros(shape, device=engine.device, dtype=torch.long)
        self.state.copy_(self._random_starts())
        self.step = engine.accelerate(self._step, name)

    def _random_starts(self) -> Tensor:
        return self.low + self.span * torch.rand(self.state.shape, device=self.state.device)

    def _step(self) -> Rows:
        obs = self.physics.observe(self.state)
        action = self.policy(obs)
        state, reward, terminated = self.physics.step(self.state, self.actions(action))
        elapsed = self.elapsed + 1
        truncated = elapsed >= self.time_limit
        next_obs = self.physics.observe(state)
        step = Transition(obs, action, reward, next_obs, terminated, truncated)
        row = self.layout.pack(**step._asdict())
        done = terminated | truncated
        self.state.copy_(torch.where(done.unsqueeze(-1), self._random_starts(), state))
        self.elapsed.copy_(elapsed.masked_fill(done, 0))
        return row

    def rollout(self, steps: int) -> Rows:
        step = self.step.bind()
        return tuple(map(torch.stack, zip(*[step() for _ in range(steps)])))

    def episodes(
        self, starts: list[int] | None = None, members: np.ndarray | None = None
    ) -> Iterator[tuple[Rows, Tensor]]:
        if starts is None:
            self.state.copy_(self._random_starts())
        else:
            states = np.array([start_state(self.physics, seed) for seed in starts])
            self.state.copy_(torch.from_numpy(states))
        self.elapsed.zero_()
        endings = torch.zeros_like(self.elapsed)
        # Looking makes a GPU's host wait, which training, the caller with no `starts`, never does.
        may_look = self.state.is_cpu or starts is not None
        for played in range(0, self.time_limit, CHUNK):
            rows = self.rollout(min(CHUNK, self.time_limit - played))
            done = self.layout.ended(rows)
            so_far = endings + done.cumsum(0)
            yield rows, so_far == done
            endings = so_far[-1]
            if may_look and endings.all():
                return

    def state_dict(self) -> dict[str, Any]:
        return {"state": self.state, "elapsed": self.elapsed}

    def load_state_dict(self, state: dict[str, Any]) -> Tensor:
        self.state.copy_(state["state"])
        self.elapsed.copy_(state["elapsed"])
        return torch.zeros_like(self.elapsed, dtype=torch.bool)
