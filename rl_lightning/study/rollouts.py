"""Whole episodes in real Gymnasium, kept as rewards see them."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_lightning.data.pay import in_env_units
from rl_lightning.engine import Engine, RandomStream
from rl_lightning.engine.randomness import CPU
from rl_lightning.envs import generators
from rl_lightning.envs.actions import Actions
from rl_lightning.envs.adapter import GymnasiumEnvs
from rl_lightning.envs.batched import Policy
from rl_lightning.envs.task import Task
from rl_lightning.rewards import Reward
from rl_lightning.types import NonFiniteError, Transition, map_tensors

Player = Callable[[Tensor, int, int], Tensor]
"""From flat observations `[n, D]`, the step's number and the first seed, to a policy's actions."""

HOLDS = (1, 4, 1, 16, 1, 10**9)  # for how many steps a random episode holds each action
MAX_RANDOM_EPISODES = 240
MAX_RANDOM_LENGTH = 1_000
MAX_RANDOM_NUMBERS = 20_000_000  # in all observations together


def from_step_0(
    actions: Actions, player: Player, first: int = 0, at_random: bool = False
) -> Policy:
    """The player as envs call it. It counts steps, so it lasts for one round of episodes."""
    steps = itertools.count()

    def policy(obs: Tensor) -> Tensor:
        action = player(obs[0], next(steps), first)[None]
        return actions.made_legal(action, obs, at_random) if actions.mask_size else action

    return policy


def play(
    task: Task,
    actions: Actions,
    player: Player,
    seeds: range,
    together: int = 1,
    at_random: bool = False,
) -> Iterator[Transition]:
    """An episode `[T, ...]` for each reset seed, so many of them played side by side.

    A masked action gives way to the first that is allowed, or to one drawn `at_random`.
    """
    envs = GymnasiumEnvs(
        task, (1, together), lambda obs: policy(obs), actions, Engine(CPU), "playing"
    )
    with contextlib.closing(envs):
        for first in seeds[::together]:
            policy = from_step_0(actions, player, first, at_random)
            with RandomStream(first), generators.seeded(first):
                rows, valid = envs.whole_episodes(list(range(first, first + together)))
            for env in range(together):
                real = slice(int(valid[:, 0, env].sum()))
                t = select(envs.layout.transitions(rows), (real, 0, env))
                if (bad := ~(t.reward + (t.obs - t.next_obs).sum(-1)).isfinite()).any():
                    raise NonFiniteError(
                        f"{task.name} gave an observation or a reward that isn't finite, "
                        f"at step {int(bad.nonzero()[0]) + 1} of an episode"
                    )
                yield in_env_units(t, task.observation_space, actions)


def random_episodes(task: Task, actions: Actions, steps: int) -> list[Transition]:
    """About `steps` random steps. Held actions reach places, and stand still, as jitter can't."""
    generator = torch.Generator().manual_seed(0)
    steps = min(steps, max(1, MAX_RANDOM_NUMBERS // task.obs_size))
    task = replace(task, time_limit=min(task.time_limit, MAX_RANDOM_LENGTH, steps))

    @functools.lru_cache(1)
    def script(seed: int) -> Tensor:
        draws = torch.rand(task.time_limit, actions.size, generator=generator)
        return actions.at(draws[torch.arange(task.time_limit) // HOLDS[seed % len(HOLDS)], None])

    episodes = []
    seeds = range(MAX_RANDOM_EPISODES)
    for episode in play(task, actions, lambda _, t, n: script(n)[t], seeds, at_random=True):
        episodes.append(episode)
        if (steps := steps - len(episode.reward)) <= 0:
            break
    return episodes


def select(steps: Transition, which: Any) -> Transition:
    return map_tensors(lambda x: x[which], steps)


def true_returns(episodes: Sequence[Transition], true: Reward) -> np.ndarray:
    return np.array([float(true(episode).double().sum()) for episode in episodes])


def without_potentials(reward: Reward) -> Reward:
    """The terms that decide which policy is best: potentials shift all actions' values alike."""
    return Reward((w, part) for part, w in reward.weights.items() if not part.is_potential)


def shares(reward: Reward, steps: Transition, gamma: float) -> np.ndarray:
    """What each term pays for each step, `[n, terms]`, or an error that says where it can't."""
    if not reward.weights:
        return np.zeros((len(steps.reward), 0))
    paid = reward.shares(steps, gamma).double().numpy(force=True)
    if not np.isfinite(paid).all():
        step, term = np.argwhere(~np.isfinite(paid))[0]
        at = map_tensors(_rounded, select(steps, int(step)))
        raise NonFiniteError(
            f"the reward term {reward.names[term]!r} is {paid[step, term]} for the step from "
            f"{at.obs} to {at.next_obs}; it must be finite wherever the env can go"
        )
    return paid


def _rounded(x: Tensor) -> Any:
    return np.array2string(x.numpy(), precision=4, threshold=12, separator=", ")
