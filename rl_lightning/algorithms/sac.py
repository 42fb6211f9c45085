"""Soft actor-critic with a learnt temperature (Haarnoja et al. 2018, arXiv:1812.05905)."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from rl_lightning.algorithms.twin_critic import TwinCritic
from rl_lightning.core.settings import Number, Positive
from rl_lightning.distributions import Gaussian
from rl_lightning.training.learner import Objective
from rl_lightning.types import Batch, EnvLike, Loss


class SAC(TwinCritic):
    """Maximise return plus `alpha` times entropy, with `alpha` set to hold the entropy steady."""

    def __init__(
        self,
        env: EnvLike,
        *,
        initial_alpha: Positive = 0.1,
        target_entropy: Number | None = None,
        lr: Positive = 2e-3,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            initial_alpha: The temperature at first.
            target_entropy: The entropy to hold; by default -0.5 for each action dimension.
        """
        super().__init__(env, lr=lr, **kwargs)
        self.initial_alpha, self.target_entropy = initial_alpha, target_entropy

    def build_networks(self) -> None:
        super().build_networks()
        self.actor = self.mlp(self.obs_size, 2 * self.actions.size)
        self.log_alpha = nn.Parameter(torch.tensor(math.log(self.initial_alpha)))

    def policy(self, obs: Tensor) -> Gaussian:
        """The distribution of actions before `tanh` squashes them."""
        mean, log_std = self.actor(obs).chunk(2, -1)
        return Gaussian(mean, log_std.clamp(-20, 2))

    def act(self, obs: Tensor, explore: bool) -> Tensor:
        policy = self.policy(obs)
        return (policy.sample() if explore else policy.mode()).tanh()

    def next_value(self, batch: Batch) -> Tensor:
        action, log_prob = self.policy(batch.next_obs).squashed_sample()
        return self.q_target(batch.next_obs, action).amin(0) - self.log_alpha.exp() * log_prob

    def actor_loss(self, batch: Batch) -> Loss:
        """The actor's loss plus the temperature's; each is cut off from the other's weights."""
        action, log_prob = self.policy(batch.obs).squashed_sample()
        alpha, entropy = self.log_alpha.exp().detach(), -log_prob.mean()
        policy_loss = -alpha * entropy - self.q(batch.obs, action).amin(0).mean()
        wanted = -self.actions.size / 2 if self.target_entropy is None else self.target_entropy
        alpha_loss = self.log_alpha * (entropy.detach() - wanted)
        return policy_loss + alpha_loss, {
            "policy_loss": policy_loss,
            "alpha": alpha,
            "entropy": entropy,
        }

    def objectives(self) -> list[Objective]:
        return [
            Objective(self.loss, [self.q]),
            Objective(self.actor_loss, [self.actor, self.log_alpha]),
        ]
