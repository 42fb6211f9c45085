"""Paying each step the reward that the agent learns from."""

from collections.abc import Callable
from typing import Self

import gymnasium as gym
import torch
from torch import Tensor

from rl_lightning.engine import RandomStream
from rl_lightning.envs.actions import Actions
from rl_lightning.envs.layout import Column, Layout
from rl_lightning.envs.spaces import unflatten
from rl_lightning.envs.task import Task
from rl_lightning.rewards import Reward
from rl_lightning.types import Transition


def in_env_units(t: Transition, space: gym.Space, actions: Actions) -> Transition:
    """Stored steps as rewards see them: raw observations, and actions as the env took them."""
    return t._replace(
        obs=unflatten(space, t.obs), action=actions(t.action), next_obs=unflatten(space, t.next_obs)
    )


def made_up_steps(task: Task, actions: Actions, count: int = 7) -> Transition:
    """Steps of the right types and shapes, on which to try a reward before any env is played.

    Stored studies know a reward by what it pays for these, so the numbers must not change.
    """
    layout = Layout.of_steps(Column((task.obs_size,)), actions.column)
    (floats,) = layout.zeros(count)
    rows = (torch.rand(floats.shape, generator=torch.Generator()),)
    return in_env_units(layout.transitions(rows), task.observation_space, actions)


def try_reward(reward: Reward, task: Task, actions: Actions) -> Reward:
    """Refuse a reward that doesn't fit the task."""
    with RandomStream(0):
        reward.check(made_up_steps(task, actions))
    return reward


class Pay:
    """A reward, paid so that its potentials leave this agent's best policy as it is.

    Args:
        gamma: Gives the agent's present discount.
        bootstraps: Does the agent count what would follow a time limit? If not, nothing there
            would offset the last potential, so that counts as 0, as it does at a termination.
    """

    def __init__(self, reward: Reward, gamma: Callable[[], float], bootstraps: bool = True) -> None:
        self.reward, self.gamma, self.bootstraps = reward, gamma, bootstraps
        self.left_out: list[bool] = []

    def without_potentials(self) -> Self:
        """They are still logged, but not learnt from."""
        self.left_out = [part.is_potential for part in self.reward.weights]
        return self

    def shares(self, t: Transition) -> Tensor:
        """What each weighted term pays: `[..., terms]`."""
        return self.reward.shares(t, self.gamma(), self.bootstraps)

    def learnt(self, shares: Tensor) -> Tensor:
        if any(self.left_out):
            terms = zip(shares.unbind(-1), self.left_out)
            shares = torch.stack([torch.zeros_like(x) if out else x for x, out in terms], -1)
        return shares.sum(-1)
