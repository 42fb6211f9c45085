"""Playing the envs, and turning their rows into steps to learn from."""

import contextlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_lightning import rewards
from rl_lightning.data import carried
from rl_lightning.data.episodes import EpisodeLog
from rl_lightning.data.pay import Measures, Pay, as_rewards_see
from rl_lightning.engine import Engine, RandomStream
from rl_lightning.envs import generators, masks
from rl_lightning.envs.actions import Actions
from rl_lightning.envs.batched import Envs
from rl_lightning.envs.layout import Rows
from rl_lightning.envs.task import Task
from rl_lightning.rewards.builtin import is_blind, is_built_in
from rl_lightning.types import SUCCESS, Transition, UsageError, map_tensors

PATIENT_STEPS, PATIENT_EPISODES = 2_000, 20  # once both have passed, a key of `info` is missing


class Collector:
    """Holds what lasts from block to block, as Lightning restarts a dataset's iterator at will."""

    def __init__(
        self,
        task: Task,
        envs: Envs,
        actions: Actions,
        pay: Pay,
        measures: Measures,
        engine: Engine,
        random: RandomStream,
        first_seed: int,
        check_finite: bool,
    ) -> None:
        self.task, self.envs, self.layout, self.actions = task, envs, envs.layout, actions
        self.pay, self.engine, self.random = pay.to(engine.device), engine, random
        self.first_seed = first_seed
        self.true_reward, self.logged = measures
        self.is_true_env = self.true_reward == rewards.env
        self.is_built_in = is_built_in(pay.reward) and is_built_in(self.true_reward)
        terms = [*pay.reward.weights, *self.true_reward.weights]
        self.reads_obs = bool(task.known.measures) or not all(map(is_blind, terms))
        self.may_draw = task.has_users_code
        self.measures = dict(task.known.measures)
        names = [name.removeprefix("info.") for reward in self.logged for name in reward.names]
        extras = [*self.measures, *(f"reward/{name}" for name in pay.reward.names)]
        extras += [f"{kind}/{name}" for kind in ("info", "info_last") for name in names]
        log = (envs.shape, first_seed, extras, check_finite, engine.device)
        self.episodes = EpisodeLog(*log, has_success=lambda: task.has_success)
        self.steps = np.zeros(envs.shape[0], np.int64)  # for each seed

    def _seeded(self) -> contextlib.AbstractContextManager[None]:
        """For an env that draws from a global generator too seldom to have been noticed."""
        key = self.first_seed, int(self.steps.sum())
        return generators.seeded(*key) if self.may_draw else contextlib.nullcontext()

    def play(self, steps: int) -> Rows:
        """The next `steps` steps of every env: `[T, S, E]`."""
        self.steps += steps * self.envs.shape[1]
        with self._seeded():
            return self.envs.rollout(steps)

    def play_episodes(self) -> tuple[Rows, Tensor]:
        """One whole episode of every env, and which of its rows are real steps."""
        with self._seeded():
            rows, valid = self.envs.whole_episodes()
        self.steps += valid.sum((0, 2)).numpy(force=True)
        return rows, valid

    def make_way(self) -> None:
        with self.random, self._seeded():
            self.envs.make_way()

    def check(self, is_last: bool) -> None:
        """Raise what playing couldn't."""
        self.envs.check()
        self.episodes.drain()
        task = self.task
        is_obeyed = task.mask_size or task.ignores_masks or not masks.choices(task.action_space)
        if masks.KEY in task.info_keys and not is_obeyed:
            raise UsageError(
                f"{task.name} gives an action_mask as it steps, but none as it is reset, where "
                "the first action needs one; add it to that info too, or set action_mask=False"
            )
        has_waited = self.steps.sum() >= PATIENT_STEPS and self.episodes.size >= PATIENT_EPISODES
        if has_waited or is_last and self.episodes.size:
            carried.require_reported(self.task)

    def with_pay(self, rows: Rows) -> tuple[Tensor, ...]:
        """What `score` takes: the rows and, if a reward is a user's, what each term pays.

        That is never compiled: it runs once a block, and a curriculum may change it in each.
        """
        if self.is_built_in:
            return rows
        steps, shape = self._as_rewards_see(self.layout.transitions(rows)), rows[0].shape[:3]
        return *rows, *(x.unflatten(0, shape) for x in self._paid(steps, shape))

    def _paid(self, steps: Transition, shape: torch.Size) -> tuple[Tensor, Tensor]:
        """Each term's share, and the true reward."""
        true = steps.reward if self.is_true_env else self.true_reward(steps)
        return self.pay.shares(steps, shape), true

    def _as_rewards_see(self, t: Transition) -> Transition:
        if self.reads_obs:
            return as_rewards_see(t, self.task.observation_space, self.actions)
        unseen = t._replace(obs=t.reward, next_obs=t.reward)  # images would be slow to convert
        return map_tensors(lambda x: x.flatten(0, 2), unseen)

    def score(
        self, with_pay: tuple[Tensor, ...], valid: Tensor | None = None
    ) -> tuple[Rows, Tensor, Tensor]:
        """The rows, the reward to learn from `[T, S, E]`, and statistics for the episode log."""
        rows = with_pay if self.is_built_in else with_pay[:-2]
        t = self.layout.transitions(rows)
        raw = self._as_rewards_see(t)
        shares, true = (
            self._paid(raw, t.reward.shape)
            if self.is_built_in
            else (x.flatten(0, 2) for x in with_pay[-2:])
        )
        some = slice(None if t.obs.is_floating_point() else 1)
        observed = (t.obs[..., some] - t.next_obs[..., some]).sum(-1).flatten().float()  # or a NaN
        done = (raw.terminated | raw.truncated).float()
        measures = [measure(raw) for measure in self.measures.values()]
        logged = [reward(raw) for reward in self.logged]
        first = [done, observed, torch.ones_like(done), true, shares.sum(-1), *measures]
        last = [*logged, *(done * x for x in logged), raw.info[SUCCESS]]
        columns = [torch.stack(first, -1), shares, torch.stack(last, -1)]
        statistics = torch.cat(columns, -1).unflatten(0, t.reward.shape)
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
        with self._seeded():
            lost = self.envs.load_state_dict(state["envs"])
        self.episodes.abandon(lost)
        return lost
