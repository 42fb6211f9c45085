"""Paying each step the reward that the agent learns from."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import gymnasium as gym
import torch
from torch import Tensor

from rl_lightning.engine import population
from rl_lightning.envs.actions import Actions
from rl_lightning.envs.spaces import unflatten
from rl_lightning.rewards import Reward
from rl_lightning.types import Transition, map_tensors


def in_env_units(t: Transition, space: gym.Space, actions: Actions) -> Transition:
    """Stored steps as rewards see them: raw observations, and actions as the env took them."""
    obs, next_obs = (unflatten(space, x) for x in (t.obs, t.next_obs))
    return t._replace(obs=obs, action=actions(t.action), next_obs=next_obs)


def as_rewards_see(t: Transition, space: gym.Space, actions: Actions) -> Transition:
    """The same of steps `[T, S, E]`, as one batch."""
    return in_env_units(map_tensors(lambda x: x.flatten(0, 2), t), space, actions)


class Measures(NamedTuple):
    """What episodes are judged and described by, and never paid."""

    true_reward: Reward
    logged: Sequence[Reward]  # a key of `info` each


class Pay:
    """A reward, paid so that its potentials leave this agent's best policy as it is.

    Args:
        gamma: Gives the agent's present discount.
        bootstraps: Does the agent count what would follow a time limit? If not, nothing there
            would offset the last potential, so that counts as 0, as it does at a termination.
    """

    def __init__(self, reward: Reward, gamma: Callable[[], float], bootstraps: bool = True) -> None:
        self.reward, self._gamma, self.bootstraps = reward, gamma, bootstraps
        self.left_out: list[bool] = []
        self.by_seed: Tensor | None = None  # [S, 1, terms], if the seeds' weights differ

    def to(self, device: torch.device) -> Self:
        if seeds := self.reward.seeds:
            weights = [[list(self.reward.member(i).weights.values())] for i in range(seeds)]
            self.by_seed = torch.tensor(weights, device=device)
        return self

    def without_potentials(self) -> Self:
        """They are still logged, but not learnt from."""
        self.left_out = [part.is_potential for part in self.reward.weights]
        return self

    def gamma(self) -> float | Tensor:
        """`[S, 1]`, if the seeds' differ."""
        return population.by_seed(self._gamma())

    def shares(self, t: Transition, shape: Sequence[int]) -> Tensor:
        """What each weighted term pays, `[N, terms]`, for a batch that was `[T, S, E]`."""
        if isinstance(gamma := self.gamma(), Tensor):
            gamma = gamma.expand(shape).flatten()
        if self.by_seed is None:
            return self.reward.shares(t, gamma, self.bootstraps)
        terms = [part(t, gamma, self.bootstraps) for part in self.reward.weights]
        return (torch.stack(terms, -1).unflatten(0, shape) * self.by_seed).flatten(0, 2)

    def learnt(self, shares: Tensor) -> Tensor:
        if any(self.left_out):
            terms = zip(shares.unbind(-1), self.left_out)
            shares = torch.stack([torch.zeros_like(x) if out else x for x, out in terms], -1)
        return shares.sum(-1)
