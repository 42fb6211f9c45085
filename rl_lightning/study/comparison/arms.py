"""The design of a study: its arms, each one checked before any of them trains."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from rl_lightning.algorithms import DQN
from rl_lightning.core.settings import (
    Count,
    Natural,
    Number,
    Seeds,
    checking,
    global_seed,
)
from rl_lightning.rewards import RewardLike
from rl_lightning.study.comparison import naming
from rl_lightning.study.conditions import NEVER_VARIED, Conditions
from rl_lightning.training import plan
from rl_lightning.types import EnvLike, UsageError

MAX_ARMS = 64
EVALUATIONS = 25

Rewards = Sequence[RewardLike] | Mapping[str, RewardLike]


class Design(Conditions):
    """`compare` says what the arguments mean."""

    def __init__(self, env: EnvLike, rewards: Rewards, **settings: Any) -> None:
        if "reward" in settings:
            raise UsageError("each arm has its own reward; list them in rewards")
        self.lay_out(env, naming.named(rewards), **settings)

    @checking
    def lay_out(
        self,
        env: EnvLike,
        rewards: Any,
        /,
        *,
        algorithm: Any = None,
        grid: dict[str, Any] | None = None,
        seeds: Seeds = 8,
        seed: Natural | None = None,
        total_steps: Count = 30_000,
        eval_every: Count | None = None,
        final_episodes: Count = 100,
        threshold: Number | None = None,
        accelerator: plan.Accelerator = "auto",
        env_kwargs: dict[str, Any] | None = None,
        max_episode_steps: Count | None = None,
        init_from: Any = None,
        **settings: Any,
    ) -> None:
        """
        Args:
            algorithm: A built-in one, such as ppo, or file.py:Class; dqn by default.
            grid: Settings to cross with the rewards: gamma=0.95,0.99 algorithm=dqn,ppo, or a
                term's weight, as weight.near_pad=0,0.1,0.5.
            seeds: Independent agents in each arm.
            total_steps: The budget in env steps a seed. Every arm spends all of it.
            eval_every: Env steps between a curve's points; a 25th of the budget by default.
            final_episodes: Episodes in real Gymnasium for each seed's final return.
            threshold: The true return that counts as solved; the env's own by default.
            accelerator: cpu or gpu; "auto" takes the faster one for the job.
            init_from: A checkpoint or run folder that every arm fine-tunes.
        """
        seed = global_seed() if seed is None else seed
        base = settings | ({} if algorithm in (None, DQN) else {"algorithm": algorithm})
        points = _points(grid or {}, base, len(rewards))
        self.has_one_reward = len(rewards) == 1
        self.eval_every = eval_every or math.ceil(total_steps / EVALUATIONS)
        base |= {"seeds": seeds, "total_steps": total_steps, "eval_every": self.eval_every}
        base |= {"env_kwargs": env_kwargs, "max_episode_steps": max_episode_steps}
        super().__init__(
            env,
            base | {"init_from": init_from},
            final_episodes=final_episodes,
            threshold=threshold,
            accelerator=accelerator,
        )
        self.arms = [
            self.arm(k + 1, title, reward, point, {"seed": seed + k * seeds})
            for k, ((title, reward), point) in enumerate(itertools.product(rewards, points))
        ]

    def _labelled(self, texts: Sequence[str]) -> list[str]:
        named = zip(self.arms, texts)
        return [
            naming.label(arm.name, text, arm.variant, self.has_one_reward) for arm, text in named
        ]

    @property
    def labels(self) -> list[str]:
        """A name for each arm, numbered where two would share one."""
        return naming.numbered(self._labelled([arm.text for arm in self.arms]))

    @property
    def captions(self) -> list[str]:
        """The same for a legend: terms go by their names, without their files' paths."""
        return self._labelled(naming.briefly([arm.reward for arm in self.arms]))


def _points(grid: Mapping[str, Any], base: Mapping[str, Any], rewards: int) -> list[dict[str, Any]]:
    for name, values in grid.items():
        if name in ("reward", "rewards"):
            raise UsageError("the grid is crossed with the rewards; list them in rewards")
        if name in NEVER_VARIED:
            raise UsageError(f"{name} can't be in the grid: it must be the same for every arm")
        if name in base:
            raise UsageError(f"{name} is both set and in the grid; drop one")
        if not isinstance(name, str) or not isinstance(values, list | tuple) or not values:
            raise UsageError(f"the grid's {name} must be a list of values, not {values!r}")
    count = rewards * math.prod(map(len, grid.values()))
    if not 2 <= count <= MAX_ARMS:
        raise UsageError(
            f"a study needs from 2 to {MAX_ARMS} arms, and these rewards and grid make {count:,}"
        )
    return [dict(zip(grid, values)) for values in itertools.product(*grid.values())]
