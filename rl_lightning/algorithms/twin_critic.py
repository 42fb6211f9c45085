"""What SAC and TD3 share: clipped double Q-learning (Fujimoto et al. 2018, section 4.2)."""

from collections.abc import Sequence
from typing import Any, Literal

import gymnasium as gym
from torch import Tensor

from rl_lightning.core.off_policy import OffPolicy
from rl_lightning.core.settings import Count, Natural, Rate
from rl_lightning.envs import actions
from rl_lightning.functional import td_target
from rl_lightning.networks import Activation, TwinCritics, polyak, target_copy
from rl_lightning.types import Batch, EnvLike, Loss


class TwinCritic(OffPolicy):
    """Regress two critics `Q(s, a)` on one target. Actions lie in `[-1, 1]`."""

    def __init__(
        self,
        env: EnvLike,
        *,
        tau: Rate = 0.01,
        batch_size: Count = 128,
        n_step: Count = 2,
        learning_starts: Literal["auto"] | Natural = "auto",
        hidden_sizes: Sequence[Count] = (128, 128),
        activation: Activation = "silu",
        layer_norm: bool = True,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            tau: How far the target networks move towards the online ones after an update.
        """
        super().__init__(
            env,
            batch_size=batch_size,
            n_step=n_step,
            learning_starts=learning_starts,
            hidden_sizes=hidden_sizes,
            activation=activation,
            layer_norm=layer_norm,
            **kwargs,
        )
        self.tau = tau

    def build_actions(self, space: gym.Space) -> actions.Actions:
        return actions.bounded(space)

    def build_networks(self) -> None:
        self.q = TwinCritics(self.mlp, self.obs_size, self.actions.size)
        self.q_target = target_copy(self.q)

    def next_value(self, batch: Batch) -> Tensor:
        """The value to bootstrap from: `[B]`."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> Loss:
        with self.as_target():
            target = td_target(
                batch.reward, batch.discount, batch.terminated, self.next_value(batch)
            )
        q = self.q(batch.obs, batch.action)  # [2, B]
        td_error = q - target
        loss = (batch.weight * td_error.square()).mean()
        return loss, {"q": q.mean(), "priority": td_error[0]}

    def after_update(self) -> None:
        polyak(self.q_target, self.q, self.tau)
