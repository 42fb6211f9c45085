"""Advantage actor-critic (Mnih et al. 2016), with generalised advantage estimation."""

from typing import Any, Literal, NamedTuple

from gymnasium.spaces import Box, Discrete, flatdim
from torch import Tensor

from rl_lightning.core.on_policy import OnPolicy
from rl_lightning.core.settings import Count, Fraction, NonNegative, Positive
from rl_lightning.encoders import share_encoder
from rl_lightning.functional import gae
from rl_lightning.networks import Activation, Init, RunningScale
from rl_lightning.types import EnvLike, Loss, Rollout


class Samples(NamedTuple):
    obs: Tensor
    action: Tensor
    log_prob: Tensor  # under the policy that played
    advantage: Tensor
    returns: Tensor


class A2C(OnPolicy):
    """Follow the policy gradient, with advantages from a learnt state value."""

    def __init__(
        self,
        env: EnvLike,
        *,
        gae_lambda: Literal["auto"] | Fraction = 0.95,
        value_weight: NonNegative = 0.5,
        entropy_weight: Literal["auto"] | NonNegative = "auto",
        initial_std: Literal["auto"] | Positive = "auto",
        normalize_value: bool = True,
        num_envs: Count = 16,
        rollout_steps: Count = 8,
        activation: Activation = "tanh",
        init: Init = "orthogonal",
        max_grad_norm: Positive | None = 0.5,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            gae_lambda: 0 trusts the critic after one step; 1 uses the whole rollout's rewards.
                "auto" is 0.97, or for Discrete observations 0.7, and 0.9 under a mask.
            value_weight: The weight of the critic's squared error.
            entropy_weight: The bonus for keeping the policy random; "auto" is 0.01 for a choice
                (0.05 for a masked one among Discrete observations) and 0 for Box actions.
            initial_std: The deviation of Box actions at first, where the bounds are -1 and 1;
                "auto" makes the noise 1 long over all dimensions.
            normalize_value: Have the critic work in units of the recent returns' deviation.
        """
        super().__init__(
            env,
            num_envs=num_envs,
            rollout_steps=rollout_steps,
            activation=activation,
            init=init,
            max_grad_norm=max_grad_norm,
            **kwargs,
        )
        is_table = isinstance(self.task.observation_space, Discrete)
        is_masked_table = is_table and self.task.mask_size > 0
        if gae_lambda == "auto":
            gae_lambda = 0.9 if is_masked_table else 0.7 if is_table else 0.97
        if entropy_weight == "auto":
            is_box = isinstance(self.task.action_space, Box)
            entropy_weight = 0.05 if is_masked_table else 0.0 if is_box else 0.01
        if initial_std == "auto":
            initial_std = flatdim(self.task.action_space) ** -0.5
        self.gae_lambda, self.normalize_value = gae_lambda, normalize_value
        self.value_weight, self.entropy_weight = value_weight, entropy_weight
        self.initial_std = initial_std

    def build_networks(self) -> None:
        super().build_networks()
        self.critic = self.mlp(self.obs_size, 1)
        share_encoder(self.actor, self.critic)
        self.value_scale = RunningScale()

    def value(self, obs: Tensor) -> Tensor:
        return self.value_scale(self.critic(obs).squeeze(-1))

    def prepare(self, rollout: Rollout) -> Samples:
        obs, action, reward, next_obs, terminated, truncated, _ = rollout
        value, next_value = self.value(obs), self.value(next_obs)
        advantage = gae(
            reward, value, next_value, terminated, truncated, self.gamma, self.gae_lambda
        )
        if self.normalize_value:
            self.value_scale.update(value + advantage)
        return Samples(obs, action, self.actor(obs).log_prob(action), advantage, value + advantage)

    def policy_loss(self, log_prob: Tensor, batch: Samples) -> tuple[Tensor, dict[str, Tensor]]:
        return -(log_prob * batch.advantage).mean(), {}

    def loss(self, batch: Samples) -> Loss:
        policy = self.actor(batch.obs)
        policy_loss, metrics = self.policy_loss(policy.log_prob(batch.action), batch)
        value_loss = (
            ((self.value(batch.obs) - batch.returns) / self.value_scale.deviation).square().mean()
        )
        entropy = policy.entropy().mean()
        loss = policy_loss + self.value_weight * value_loss - self.entropy_weight * entropy
        return loss, {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            **metrics,
        }
