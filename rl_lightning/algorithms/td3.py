"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018)."""

from typing import Any

import torch
from torch import Tensor, nn

from rl_lightning.algorithms.twin_critic import TwinCritic
from rl_lightning.core.settings import Count, NonNegative, Rate
from rl_lightning.networks import polyak, target_copy
from rl_lightning.training.learner import Objective
from rl_lightning.types import Batch, EnvLike, Loss


class TD3(TwinCritic):
    """A deterministic actor that climbs its critic, updated less often than the critic is."""

    def __init__(
        self,
        env: EnvLike,
        *,
        exploration_noise: NonNegative = 0.2,
        target_noise: NonNegative = 0.2,
        target_noise_clip: NonNegative = 0.5,
        policy_delay: Count = 2,
        tau: Rate = 0.02,
        n_step: Count = 3,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            exploration_noise: The deviation of the noise on training actions, which span [-1, 1].
            target_noise: The deviation of the noise that smooths the target's action.
            target_noise_clip: The most that this noise may be.
            policy_delay: Critic updates for each update of the actor and the target networks.
        """
        super().__init__(env, tau=tau, n_step=n_step, **kwargs)
        self.exploration_noise, self.policy_delay = exploration_noise, policy_delay
        self.target_noise, self.target_noise_clip = target_noise, target_noise_clip

    def build_networks(self) -> None:
        super().build_networks()
        self.actor = nn.Sequential(self.mlp(self.obs_size, self.actions.size), nn.Tanh())
        self.actor_target = target_copy(self.actor)

    def act(self, obs: Tensor, explore: bool) -> Tensor:
        action = self.actor(obs)
        if explore:
            return (action + self.exploration_noise * torch.randn_like(action)).clamp(-1, 1)
        return action

    def next_value(self, batch: Batch) -> Tensor:
        noise = self.target_noise * torch.randn_like(batch.action)
        noise = noise.clamp(-self.target_noise_clip, self.target_noise_clip)
        action = (self.actor_target(batch.next_obs) + noise).clamp(-1, 1)
        return self.q_target(batch.next_obs, action).amin(0)

    def actor_loss(self, batch: Batch) -> Loss:
        return -self.q(batch.obs, self.actor(batch.obs))[0].mean()

    def objectives(self) -> list[Objective]:
        actor = Objective(self.actor_loss, [self.actor], every=self.policy_delay)
        return [Objective(self.loss, [self.q]), actor]

    def after_update(self) -> None:
        super().after_update()
        polyak(self.actor_target, self.actor, self.tau)
