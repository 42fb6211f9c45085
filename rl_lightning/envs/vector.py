"""Training on a vector env, with no step that spans or stands for a reset."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from rl_lightning.envs import masks
from rl_lightning.envs.adapter import GymnasiumEnvs
from rl_lightning.envs.backlog import Backlog
from rl_lightning.envs.layout import Rows
from rl_lightning.envs.pools import Pool, info_of
from rl_lightning.envs.reading import at_step
from rl_lightning.types import UsageError


class VectorEnvs(GymnasiumEnvs):
    """An env that ends is reset at once, if the pool can do that or does it by itself.

    If not, its next step is only a reset, and the others' steps wait in a backlog until it has
    caught up. Each seed then has a pool of its own, so that none waits for another. Whole episodes
    are played on single envs, so that none steps on after its end.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        count = len(self.everyone)
        self.pools: list[tuple[Pool, np.ndarray]] = []  # each with its envs' numbers
        self.reader, self.backlog = self.task.reader(), Backlog(self.layout, count)
        self.elapsed = np.zeros(count, np.int64)
        self.is_resetting, self.is_skipping = np.zeros((2, count), bool)
        self.row, self.columns = self._blank(1)
        space = self.task.observation_space
        self.is_plain = isinstance(space, gym.spaces.Box) and not self.task.mask_size

    def _open(self) -> None:
        sizes = self.shape if self.task.has_native_batching else (1, len(self.everyone))
        for numbers in np.reshape(self.everyone, sizes):
            self.pools.append((pool := Pool(self.task.make_vector(len(numbers))), numbers))
            obs, info = pool.reset(self._next_seeds(numbers, numbers))
            self._observe(pool, numbers, obs, info, range(len(numbers)))

    def _next_seeds(self, numbers: np.ndarray, beginning: np.ndarray) -> list[int]:
        for number in beginning:
            self.seeds[number] = (self.seeds[number] + 1) % 2**31
        return [self.seeds[number] for number in numbers]

    def rollout(self, steps: int) -> Rows:
        if not self.pools:
            self._open()
        act, counts = self._bound_act(), self.backlog.counts
        while behind := [(pool, ns) for pool, ns in self.pools if counts[ns].min() < steps]:
            env_actions = self._choose(act, self.columns, 0)
            for pool, numbers in behind:
                self._step_pool(pool, numbers, env_actions[numbers], steps)
        return tuple(map(self._by_seed, self.backlog.take(steps)))

    def _step_pool(self, pool: Pool, numbers: np.ndarray, actions: np.ndarray, steps: int) -> None:
        obs, reward, terminated, truncated, info = pool.envs.step(self.convert_all(actions))
        if np.shape(reward) != numbers.shape:
            raise UsageError(f"{self.task.name} must give one number as each env's reward")
        is_real = ~self.is_resetting[numbers]
        self.elapsed[numbers] += is_real
        by_itself = np.logical_or(terminated, truncated) & is_real
        cut = is_real & ~by_itself & (self.elapsed[numbers] >= self.task.time_limit)
        ended, columns = by_itself | cut, {k: x[0] for k, x in self.columns.items()}
        is_reset = by_itself & (pool.mode is AutoresetMode.SAME_STEP)
        self._observe(pool, numbers, obs, info, range(len(numbers)), ended & ~is_reset)
        columns["next_obs"][numbers], columns["reward"][numbers] = self.obs[numbers], reward
        columns["terminated"][numbers], columns["info"][numbers] = terminated, 0
        columns["truncated"][numbers] = np.logical_or(truncated, cut)
        for place in np.flatnonzero(is_real if self.reader.keys else ended).tolist():
            own, number = info_of(info, place), numbers[place]
            try:
                if is_reset[place]:
                    final, own = own["final_obs"], own.get("final_info", {})
                    flat = self.reader.observation(final, own.get(masks.KEY), True)
                    columns["next_obs"][number] = flat
                columns["info"][number] = self.reader.values(own, ended[place])
            except UsageError as problem:
                raise at_step(self.task.name, self.elapsed[number], problem) from None
        kept = numbers[is_real & ~self.is_skipping[numbers]]
        self.backlog.add([x.numpy()[0] for x in self.row], kept)
        self.is_resetting[numbers] = False
        if ended.any():
            self._begin_again(pool, numbers, ended, ended & ~is_reset, cut, steps)

    def _begin_again(
        self, pool: Pool, numbers: np.ndarray, ended: Any, waiting: Any, cut: Any, steps: int
    ) -> None:
        # An env that is a whole episode ahead leaves one out, or its steps would grow ever staler.
        done = numbers[ended]
        self.is_skipping[done] = self.backlog.counts[done] > 2 * steps + self.elapsed[done]
        self.elapsed[done] = 0
        if pool.resets_in_part and waiting.any():
            seeds = self._next_seeds(numbers, numbers[waiting])
            self._observe(pool, numbers[waiting], *pool.reset_some(waiting, seeds))
        elif cut.any():
            raise UsageError(
                f"an episode of {self.task.name} went past {self.task.time_limit:,} steps, and "
                "this vector env can't reset one env alone; give it a time limit of its own, and "
                "set max_episode_steps to that"
            )
        else:
            self.is_resetting[numbers] = waiting

    def _observe(
        self, pool: Pool, numbers: Any, obs: Any, info: Any, places: Any, ended: Any = None
    ) -> None:
        """Take in these envs' observations, which lie at `places` in a pool's results."""
        shape = self.task.observation_space.shape
        if self.is_plain and np.shape(obs)[1:] == shape and obs.dtype == self.obs.dtype:
            self.obs[numbers] = obs.reshape(len(obs), -1)[places]
            return
        found = info.get(masks.KEY)
        by_method = pool.call(masks.METHOD) if self.reader.mask == masks.METHOD else None
        for i, (number, place) in enumerate(zip(numbers, places)):
            has_ended = ended is not None and ended[i]
            given = found if by_method is None else by_method
            mask = None if given is None else given[place]
            try:
                self.obs[number] = self.reader.observation(pool.one(obs, place), mask, has_ended)
            except UsageError as problem:
                raise at_step(self.task.name, self.elapsed[number], problem) from None

    def convert_all(self, actions: np.ndarray) -> np.ndarray:
        space = self.task.action_space
        return actions.astype(space.dtype) if not space.shape else self.convert(actions)

    def load_state_dict(self, state: dict[str, Any]) -> Tensor:
        """One env of a vector can't be replayed alone, so each begins a new episode."""
        self.seeds = list(state["seeds"])
        return torch.ones(self.shape, dtype=torch.bool, device=self.device)

    def close(self) -> None:
        super().close()
        for pool, _ in self.pools:
            pool.envs.close()
