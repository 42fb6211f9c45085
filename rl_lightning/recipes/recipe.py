"""A recipe, and how it gives way to the settings that a user puts on top of it."""

import math
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from rl_lightning.algorithms import Algorithm, OffPolicy, OnPolicy
from rl_lightning.core.settings import default_of
from rl_lightning.envs.task import DEFAULT_TIME_LIMIT

BUDGETS = {"total_steps", "total_episodes"}


@dataclass(frozen=True)
class Recipe:
    algorithm: type[Algorithm]
    env: str
    settings: dict[str, Any]  # for the algorithm's constructor
    run: dict[str, Any] = field(default_factory=dict)  # flags of the run around it
    with_other_rewards: dict[str, Any] = field(default_factory=dict)  # on top of `settings`

    def agent(self, **changes: Any) -> Any:
        return self.algorithm(self.env, **self.beneath(changes) | changes)

    def beneath(self, changes: dict[str, Any]) -> dict[str, Any]:
        """Its settings, with those that were tuned to suit one of `changes` moved along with it."""
        settings = dict(self.settings)
        if changes.get("reward", settings.get("reward")) != settings.get("reward"):
            settings |= self.with_other_rewards
        counts = {
            k: int(x)
            for k, x in changes.items()
            if isinstance(x, int | float) and 1 <= x < math.inf
        }
        if BUDGETS & counts.keys():
            settings = {k: x for k, x in settings.items() if k not in BUDGETS}
            settings |= self._for_budget(counts, settings.get("learning_starts", 0))
        if issubclass(self.algorithm, OffPolicy):
            settings |= self._for_replay_blocks(counts)
        elif issubclass(self.algorithm, OnPolicy):
            settings |= self._for_rollouts(counts)
        return settings

    def _for_budget(self, counts: dict[str, int], starts: int) -> dict[str, int]:
        """Learning starts within the budget."""
        spec = gym.registry.get(self.env)
        limit = counts.get("max_episode_steps") or spec and spec.max_episode_steps
        by_episodes = counts.get("total_episodes", 0) * (limit or DEFAULT_TIME_LIMIT)
        steps = min(filter(None, [counts.get("total_steps"), by_episodes]))
        return {"learning_starts": steps // 2} if starts > steps // 2 else {}

    def _for_replay_blocks(self, counts: dict[str, int]) -> dict[str, int]:
        """A block is a whole number of steps of every env, and keeps its updates a step."""
        own = self.settings
        if not own.get("steps_per_block"):
            return {}
        envs = counts.get("num_envs", 1)
        steps = counts.get("steps_per_block", math.ceil(own["steps_per_block"] / envs) * envs)
        moved = {"steps_per_block": steps}
        if updates := own.get("updates_per_block"):
            moved["updates_per_block"] = math.ceil(updates * steps / own["steps_per_block"])
        return moved

    def _for_rollouts(self, counts: dict[str, int]) -> dict[str, int]:
        """Minibatches keep their size, as nearly as divides a rollout."""
        names = ("num_envs", "rollout_steps")
        if not counts.keys() & names:
            return {}
        before = math.prod(map(self._own, names))
        after = math.prod(counts.get(name, self._own(name)) for name in names)
        wanted = max(1, self._own("minibatches") * after // before)
        return {"minibatches": next(n for n in range(min(wanted, 2**16), 0, -1) if after % n == 0)}

    def _own(self, name: str) -> int:
        """A setting of the recipe's, or else the algorithm's default."""
        return self.settings.get(name) or default_of(self.algorithm, name)
