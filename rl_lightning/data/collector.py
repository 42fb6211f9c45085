"""Playing the envs, and turning their rows into steps to learn from."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_lightning.data.episodes import EpisodeLog
from rl_lightning.data.pay import Pay, in_env_units
from rl_lightning.engine import Engine, RandomStream
from rl_lightning.envs.actions import Actions
from rl_lightning.envs.batched import Envs, unpack
from rl_lightning.envs.task import Task
from rl_lightning.rewards.builtin import MEASURES, is_built_in
from rl_lightning.types import Transition, map_tensors


class Collector:
    """Holds what lasts from block to block, as Lightning restarts a dataset's iterator at will."""

    def __init__(
        self,
        task: Task,
        envs: Envs,
        actions: Actions,
        scale: Callable[[Tensor], Tensor],
        pay: Pay,
        engine: Engine,
        random: RandomStream,
        first_seed: int,
        check_finite: bool,
    ) -> None:
        self.task, self.envs, self.actions, self.scale = task, envs, actions, scale
        self.pay, self.engine, self.random = pay, engine, random
        self.is_built_in = is_built_in(pay.reward)
        self.measures = MEASURES.get(task.name, {})
        extras = [*self.measures, *(f"reward/{name}" for name in pay.reward.names)]
        self.episodes = EpisodeLog(envs.shape, first_seed, extras, check_finite, engine.device)
        self.steps = np.zeros(envs.shape[0], np.int64)  # for each seed

    def play(self, steps: int) -> Tensor:
        """Rows `[T, S, E, W]` for the next `steps` steps of every env."""
        self.steps += steps * self.envs.shape[1]
        return self.envs.rollout(steps)

    def play_episodes(self) -> tuple[Tensor, Tensor]:
        """Rows for one whole episode of every env, and which of them are real steps."""
        rows, valid = map(torch.cat, zip(*self.envs.episodes()))
        self.steps += valid.sum((0, 2)).numpy(force=True)
        return rows, valid

    def users_pay(self, rows: Tensor) -> tuple[Tensor, ...]:
        """What a user's reward pays for these rows, to be handed to `score`; else nothing.

        It is never compiled: it runs once a block, and a curriculum may change it in each.
        """
        if self.is_built_in:
            return ()
        steps = self._as_rewards_see(unpack(rows.flatten(0, 2), self.actions))
        return (self.pay.shares(steps).unflatten(0, rows.shape[:3]),)

    def _as_rewards_see(self, t: Transition) -> Transition:
        return in_env_units(t, self.task.observation_space, self.actions)

    def score(
        self, rows: Tensor, *paid: Tensor, valid: Tensor | None = None
    ) -> tuple[Transition, Tensor]:
        """The steps as hooks see them, scaled and shaped, and statistics for the episode log."""
        t = unpack(rows, self.actions)
        flat = map_tensors(lambda x: x.flatten(0, 2), t)
        raw = self._as_rewards_see(flat)
        shares = paid[0].flatten(0, 2) if paid else self.pay.shares(raw)
        shaped = shares.sum(-1)
        observed = (flat.obs - flat.next_obs).sum(-1)  # finite only if both are
        done = (flat.terminated | flat.truncated).to(shaped.dtype)
        measures = [measure(raw) for measure in self.measures.values()]
        columns = [done, observed, torch.ones_like(done), flat.reward, shaped, *measures]
        statistics = torch.cat([torch.stack(columns, -1), shares], -1).unflatten(0, t.reward.shape)
        shaped = self.pay.learnt(shares).view(t.reward.shape)
        if valid is not None:
            statistics = torch.where(valid.unsqueeze(-1), statistics, 0.0)
            shaped = torch.where(valid, shaped, 0.0)
        t = t._replace(obs=self.scale(t.obs), reward=shaped, next_obs=self.scale(t.next_obs))
        return t, statistics

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self.steps.tolist(),
            "episodes": self.episodes.state_dict(),
            "envs": self.envs.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> Tensor:
        """Returns a mask `[S, E]` of the envs that had to begin a new episode."""
        self.steps = np.array(state["steps"])
        self.episodes.load_state_dict(state["episodes"])
        lost = self.envs.load_state_dict(state["envs"])
        self.episodes.abandon(lost)
        return lost
