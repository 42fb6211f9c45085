"""Playing the envs, and turning their rows into steps to learn from."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_lightning.data.episodes import EpisodeLog
from rl_lightning.data.pay import Pay, in_env_units
from rl_lightning.engine import Engine, RandomStream
from rl_lightning.envs.actions import Actions
from rl_lightning.envs.batched import Envs
from rl_lightning.envs.layout import Rows
from rl_lightning.envs.task import Task
from rl_lightning.rewards.builtin import is_built_in
from rl_lightning.types import Transition, map_tensors


class Collector:
    """Holds what lasts from block to block, as Lightning restarts a dataset's iterator at will."""

    def __init__(
        self,
        task: Task,
        envs: Envs,
        actions: Actions,
        pay: Pay,
        engine: Engine,
        random: RandomStream,
        first_seed: int,
        check_finite: bool,
    ) -> None:
        self.task, self.envs, self.layout, self.actions = task, envs, envs.layout, actions
        self.pay, self.engine, self.random = pay, engine, random
        self.is_built_in = is_built_in(pay.reward)
        self.measures = dict(task.known.measures)
        extras = [*self.measures, *(f"reward/{name}" for name in pay.reward.names)]
        self.episodes = EpisodeLog(envs.shape, first_seed, extras, check_finite, engine.device)
        self.steps = np.zeros(envs.shape[0], np.int64)  # for each seed

    def play(self, steps: int) -> Rows:
        """The next `steps` steps of every env: `[T, S, E]`."""
        self.steps += steps * self.envs.shape[1]
        return self.envs.rollout(steps)

    def play_episodes(self) -> tuple[Rows, Tensor]:
        """One whole episode of every env, and which of its rows are real steps."""
        rows, valid = self.envs.whole_episodes()
        self.steps += valid.sum((0, 2)).numpy(force=True)
        return rows, valid

    def with_pay(self, rows: Rows) -> tuple[Tensor, ...]:
        """What `score` takes: the rows and, if the reward is a user's, what each term pays.

        That is never compiled: it runs once a block, and a curriculum may change it in each.
        """
        if self.is_built_in:
            return rows
        steps = self._as_rewards_see(self.layout.transitions(rows))
        return *rows, self.pay.shares(steps).unflatten(0, rows[0].shape[:3])

    def _as_rewards_see(self, t: Transition) -> Transition:
        flat = map_tensors(lambda x: x.flatten(0, 2), t)
        return in_env_units(flat, self.task.observation_space, self.actions)

    def score(
        self, with_pay: tuple[Tensor, ...], valid: Tensor | None = None
    ) -> tuple[Rows, Tensor, Tensor]:
        """The rows, the reward to learn from `[T, S, E]`, and statistics for the episode log."""
        rows = with_pay if self.is_built_in else with_pay[:-1]
        t = self.layout.transitions(rows)
        raw = self._as_rewards_see(t)
        shares = self.pay.shares(raw) if self.is_built_in else with_pay[-1].flatten(0, 2)
        observed = (t.obs - t.next_obs).sum(-1).flatten().float()  # finite only if both are
        done = (raw.terminated | raw.truncated).float()
        measures = [measure(raw) for measure in self.measures.values()]
        columns = [done, observed, torch.ones_like(done), raw.reward, shares.sum(-1), *measures]
        statistics = torch.cat([torch.stack(columns, -1), shares], -1).unflatten(0, t.reward.shape)
        paid = self.pay.learnt(shares).view(t.reward.shape)
        if valid is None:
            return rows, paid, statistics
        return rows, torch.where(valid, paid, 0.0), torch.where(valid[..., None], statistics, 0.0)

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
