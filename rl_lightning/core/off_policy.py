"""The base of algorithms that learn from a replay buffer."""

import functools
import math
import operator
from typing import Any, Literal

import torch
from gymnasium.spaces import Box, Discrete, flatdim
from torch import Tensor

from rl_lightning.core.algorithm import Algorithm
from rl_lightning.core.construction import ConstructorCall
from rl_lightning.core.settings import Count, Fraction, Natural
from rl_lightning.data import frames
from rl_lightning.data.collector import Collector
from rl_lightning.data.datasets import ReplayDataset
from rl_lightning.data.exploration import Hold
from rl_lightning.data.hindsight import Hindsight
from rl_lightning.data.replay import PrioritizedReplay, Replay
from rl_lightning.engine import Population
from rl_lightning.engine.population import by_seed
from rl_lightning.envs.task import Task
from rl_lightning.functional import linear_schedule
from rl_lightning.rewards import Reward
from rl_lightning.training.plan import Memory
from rl_lightning.types import EnvLike, UsageError


class OffPolicy(Algorithm):
    """`loss` receives a `Batch`."""

    priority_beta: Tensor
    warming_up: Tensor
    for_large_images = Algorithm.for_large_images | {"batch_size": 32, "updates_per_block": 8}

    def __init__(
        self,
        env: EnvLike,
        *,
        batch_size: Count = 64,
        buffer_size: Count = 100_000,
        learning_starts: Literal["auto"] | Natural = 500,
        random_warm_up: bool = True,
        steps_per_block: Count | None = None,
        updates_per_block: Count | None = None,
        n_step: Literal["auto"] | Count = 1,
        hold_steps: Literal["auto"] | Count = "auto",
        hindsight: bool = False,
        prioritized: bool = False,
        priority_alpha: Fraction = 0.6,
        priority_beta_steps: Count = 100_000,
        eval_every: Literal["auto"] | Natural = "auto",
        **kwargs: Any,
    ) -> None:
        """
        Args:
            batch_size: Transitions in each update.
            buffer_size: Transitions that each seed's replay buffer holds.
            learning_starts: Env steps before the first update; "auto" is a 20th of the budget,
                from 500 to 2,500.
            random_warm_up: Until then, take Box actions uniformly at random.
            steps_per_block: Env steps between bouts of updates, over all num_envs; about 32.
            updates_per_block: Updates in each bout; one for each step by default.
            n_step: Steps of real reward in each target; "auto" is 3, or 1 for Discrete
                observations.
            hold_steps: The longest that exploration keeps one random draw; 1 never keeps any.
                "auto" is 100, or 1 for a Box of more than three actions.
            hindsight: Replay most steps as if a goal that their episode went on to achieve had
                been the one desired.
            prioritized: Replay transitions with large errors more often.
            priority_alpha: How much more: 0 is uniform, 1 is in proportion to the error.
            priority_beta_steps: Env steps over which the correction for that grows from 0.4 to 1.
            eval_every: Env steps between greedy evaluations; 0 for never. "auto" is four time
                limits, or two with a tensor env, and at least 1,000.
        """
        super().__init__(env, **kwargs)
        usual = max((2 if self.task.physics else 4) * self.task.time_limit, 1_000)
        self.eval_every = usual if eval_every == "auto" else eval_every
        if n_step == "auto":
            # Later steps were played by an older policy, or at random, and so bias the target.
            # Among states that share nothing, no other data makes up for that.
            n_step = 1 if isinstance(self.task.observation_space, Discrete) else 3
        self.batch_size, self.buffer_size, self.n_step = batch_size, buffer_size, n_step
        if learning_starts == "auto":
            learning_starts = min(max(self.budget // 20, 500), 2_500)
        if hold_steps == "auto":
            # Many joints that are held at once topple a body, which then learns to move lying down.
            space = self.task.action_space
            hold_steps = 1 if isinstance(space, Box) and flatdim(space) > 3 else 100
        self.learning_starts, self.hold_steps = learning_starts, hold_steps
        self.random_warm_up, self.hindsight = random_warm_up, hindsight
        self.steps_per_block = steps_per_block or math.ceil(32 / self.num_envs) * self.num_envs
        self.updates_per_block = updates_per_block or self.steps_per_block
        self.prioritized, self.priority_alpha = prioritized, priority_alpha
        if prioritized:
            self.add_schedule("priority_beta", linear_schedule(0.4, 1.0, priority_beta_steps))
        elif (priority_alpha, priority_beta_steps) != (0.6, 100_000):
            raise UsageError("priority_alpha and priority_beta_steps need prioritized to be true")
        if self.steps_per_block % self.num_envs:
            raise UsageError(
                f"steps_per_block ({steps_per_block}) must be a multiple of "
                f"num_envs ({self.num_envs})"
            )
        if buffer_size < (least := self.steps_per_block + (n_step - 1) * self.num_envs):
            raise UsageError(
                f"buffer_size must hold a block and its n_step overlap: {least} or more"
            )
        self.updates_per_step = self.updates_per_block / self.steps_per_block
        self.update_size = batch_size

    @classmethod
    def suited_defaults(cls, task: Task, is_large: bool, given: dict[str, Any]) -> dict[str, Any]:
        """In hindsight, later steps were aimed at another goal, and any goal is near."""
        gamma = round(min(max(1 - 2 / task.time_limit, 0.9), 0.99), 3)
        own = {"n_step": 1, "gamma": gamma} if given.get("hindsight") else {}
        return super().suited_defaults(task, is_large, given) | own

    def fixed_settings(self) -> set[str]:
        fixed = super().fixed_settings()
        return fixed and fixed | {"gamma"}  # potentials were paid with it

    def _constructed(self, call: ConstructorCall) -> None:
        is_new = "_given" not in vars(self)
        super()._constructed(call)
        if self.hindsight and is_new and isinstance(self.reward, Reward):
            Hindsight(self.task, self.actions, self.build_pay(self.reward), self.seeds, self.device)
        if self.actions.continuous and self.random_warm_up:
            self.add_schedule("warming_up", functools.partial(operator.gt, self.learning_starts))

    def equip(self) -> dict[str, tuple[str, ...]]:
        column = self.actions.column
        form = (self.hold_steps, (self.num_envs, *column.shape), column.dtype)
        self.held, self._held_warm_up = Hold(*form, self.obs_size), Hold(*form)
        return super().equip() | dict.fromkeys(
            ("held", "_held_warm_up"), ("hold_steps", "num_envs")
        )

    def behave(self, obs: Tensor) -> Tensor:
        """Continuous actions are uniformly random until learning starts and a reward has come."""
        with self.held.playing(obs):
            action = super().behave(obs)
        if "warming_up" in self.schedules:
            random = self._held_warm_up.draw(2 * torch.rand_like(action) - 1)
            return torch.where(self.warming_up >= self.reward_scaling.heard, random, action)
        return action

    def memory_needed(self) -> Memory:
        sampled = 3 * self.updates_per_block * self.batch_size
        what = f"buffer_size {self.buffer_size:,} and {self.updates_per_block:,} batches a block"
        return Memory(self.buffer_size, sampled, what, frames.step_bytes(self._frame_parts()))

    def _frame_parts(self) -> list[frames.Part]:
        return [] if self.images is False else frames.parts_of(self.task)

    def build_dataset(self, collector: Collector, members: Population) -> ReplayDataset:
        player = (self.task, self.actions, collector.pay, self.seeds, self.device)
        ring = (collector.layout, collector.envs.shape, self.buffer_size, self.n_step, self.device)
        common = (*ring, self._frame_parts(), Hindsight(*player) if self.hindsight else None)
        replay = (
            PrioritizedReplay(*common, alpha=by_seed(self.priority_alpha), beta=self.priority_beta)
            if self.prioritized
            else Replay(*common)
        )
        block = (self.steps_per_block, self.updates_per_block, self.batch_size)
        return ReplayDataset(collector, self.units, replay, *block, self.learning_starts)
