"""Whole episodes in real Gymnasium, kept as rewards see them."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_lightning.envs.actions import Actions
from rl_lightning.envs.group import EnvGroup
from rl_lightning.envs.spaces import unflatten
from rl_lightning.envs.task import Task
from rl_lightning.rewards import Reward
from rl_lightning.types import NonFiniteError, Transition, map_tensors

Player = Callable[[np.ndarray, int], np.ndarray]
"""From flat observations `[n, D]` and the step's number to actions in the env's own units."""

HOLDS = (1, 4, 1, 16, 1, 10**9)  # for how many steps a random episode holds each action
MAX_RANDOM_EPISODES = 240
MAX_RANDOM_LENGTH = 1_000
MAX_RANDOM_NUMBERS = 20_000_000  # in all observations together


def play(
    group: EnvGroup, actions: Actions, player: Player, seeds: Sequence[int], limit: int
) -> list[Transition]:
    """An episode `[T, ...]` for each reset seed, played side by side for at most `limit` steps."""
    convert = actions.converter()
    obs = group.reset_some(list(enumerate(seeds)))
    playing = np.arange(len(seeds))
    record = []
    for step in range(limit):
        chosen = player(obs, step)
        results = group.step_some([(n, convert(a)) for n, a in zip(playing.tolist(), chosen)])
        if not (np.isfinite(results).all() and np.isfinite(obs).all()):
            raise NonFiniteError(
                f"{group.task.name} gave an observation or a reward that isn't finite, "
                f"at step {step + 1} of an episode"
            )
        record.append((playing, obs, chosen, results))
        going = ~results[:, -2:].any(1)
        playing, obs = playing[going], results[going, :-3]
        if not len(playing):
            break
    owner, before, action, after = (torch.from_numpy(np.concatenate(x)) for x in zip(*record))
    space = group.task.observation_space
    steps = Transition(
        unflatten(space, before),
        action,
        after[:, -3].clone(),
        unflatten(space, after[:, :-3]),
        after[:, -2].bool(),
        after[:, -1].bool(),
    )
    return [select(steps, owner == n) for n in range(len(seeds))]


def random_episodes(task: Task, actions: Actions, steps: int) -> list[Transition]:
    """About `steps` random steps. Held actions reach places, and stand still, as jitter can't."""
    generator = torch.Generator().manual_seed(0)
    steps = min(steps, max(1, MAX_RANDOM_NUMBERS // task.obs_size))
    limit = min(task.time_limit, MAX_RANDOM_LENGTH, steps)
    episodes: list[Transition] = []
    with contextlib.closing(EnvGroup(task)) as group:
        while steps > 0 and (seed := len(episodes)) < MAX_RANDOM_EPISODES:
            draws = torch.rand(limit, actions.size, generator=generator)
            draws = draws[torch.arange(limit) // HOLDS[seed % len(HOLDS)]]
            draws = 2 * draws - 1 if actions.continuous else draws * torch.tensor(actions.choices)
            script = actions(actions.from_floats(draws)).numpy()
            episodes += play(group, actions, _following(script), [seed], limit)
            steps -= len(episodes[-1].reward)
    return episodes


def _following(script: np.ndarray) -> Player:
    return lambda _, step: script[step : step + 1]


def select(steps: Transition, which: Any) -> Transition:
    return map_tensors(lambda x: x[which], steps)


def true_returns(episodes: Sequence[Transition]) -> np.ndarray:
    return np.array([float(episode.reward.double().sum()) for episode in episodes])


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
